#pragma once

// A product of any size: shared out among threads, and cut into blocks that fit the caches.

#include <algorithm>

#include "trainkern/core/views.hpp"
#include "trainkern/matmul/cpu/tiles.hpp"

namespace trainkern::detail {

template <class T>
class BlockedProduct {
 public:
  struct Operands {
    MatrixView<const T> a, b;
    MatrixView<T> out;
    bool transpose_a = false, transpose_b = false, accumulate = false;
  };

  /// No size is zero.
  BlockedProduct(const Operands& operands, const Context& context)
      : job_(operands),
        context_(context),
        tiling_(Tiling::of<T>(context.isa)),
        depth_(operands.transpose_a ? operands.a.rows() : operands.a.cols()) {
    choose_grid();
    const Index depth = block_depth(depth_);
    const Index rows = split(job_.out.rows(), row_parts_, 0, tiling_.rows).size();
    const Index cols = split(job_.out.cols(), col_parts_, 0, tiling_.cols).size();
    // Packed rows are reused for every block of columns; this many make packing b again for them negligible.
    constexpr Index most_strips = 192;
    left_ = {nullptr, depth, job_.transpose_a ? std::min(rows, most_strips * tiling_.rows) : 0, tiling_.rows};
    right_ = {nullptr, depth, std::min(cols, block_cols<T>(depth, tiling_)), tiling_.cols};
  }

  void run(Workspace& workspace) const {
    const Index tasks = row_parts_ * col_parts_, each = left_.size() + right_.size();
    T* scratch = nullptr;
    Arena::carve(workspace, [&](Arena& arena) { scratch = arena.take<T>(tasks * each); });
    run_tasks(context_, tasks, [&](Index i) {
      const Range rows = split(job_.out.rows(), row_parts_, i / col_parts_, tiling_.rows);
      const Range cols = split(job_.out.cols(), col_parts_, i % col_parts_, tiling_.cols);
      const Index height = job_.transpose_a ? left_.count : rows.size();
      for (Index r = rows.begin; r < rows.end; r += height)
        multiply({r, std::min(rows.end, r + height)}, cols, scratch + i * each);
    });
  }

 private:
  /// A task reads its rows of a and its columns of b, so the grid with the squarest parts reads least.
  void choose_grid() {
    const Index rows = job_.out.rows(), cols = job_.out.cols();
    const Index tasks = task_count(context_, rows * cols, ceil_div(product_task_size, depth_));
    for (Index parts = 1; parts <= tasks; ++parts) {
      if (tasks % parts != 0) continue;
      if (parts == 1 || rows / parts + cols / (tasks / parts) < rows / row_parts_ + cols / col_parts_) {
        row_parts_ = parts;
        col_parts_ = tasks / parts;
      }
    }
  }

  void multiply(Range rows, Range cols, T* scratch) const {
    const Rows<const T> a{job_.a.data(), job_.a.row_stride()}, b{job_.b.data(), job_.b.row_stride()};
    const Rows<T> out{job_.out.data(), job_.out.row_stride()};
    for (Index k = 0; k < depth_; k += right_.depth) {
      const Index depth = std::min(right_.depth, depth_ - k);
      const Rows<const T> left =
          job_.transpose_a ? packed(a.from(k, rows.begin), {scratch + right_.size(), depth, rows.size(), tiling_.rows})
                           : a.from(rows.begin, k);
      for (Index c = cols.begin; c < cols.end; c += right_.count) {
        const Panels<T> right{scratch, depth, std::min(right_.count, cols.end - c), tiling_.cols};
        const BlockProduct<T> block{
            left, job_.transpose_a, rows.size(), right.readable(), out.from(rows.begin, c), job_.accumulate || k > 0};
        dispatch(context_.isa, [&](auto target) {
          pack_right(target, job_.transpose_b ? b[c] + k : b[k] + c, b.stride, job_.transpose_b, right);
          multiply_block(target, block);
        });
      }
    }
  }

  [[nodiscard]] Rows<const T> packed(Rows<const T> a, const Panels<T>& panels) const {
    dispatch(context_.isa, [&](auto target) { pack_left(target, a.data, a.stride, {0, panels.depth}, panels); });
    return {panels.data, panels.stride()};
  }

  Operands job_;
  Context context_;
  Tiling tiling_;
  Index depth_, row_parts_ = 1, col_parts_ = 1;
  Panels<T> left_, right_;  // the largest blocks that a task packs
};

}  // namespace trainkern::detail
