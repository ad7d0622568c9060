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
    const Index packed_rows = job_.transpose_a ? std::min(rows, most_strips * tiling_.rows) : 0;
    left_ = {.depth = depth, .count = packed_rows, .width = tiling_.rows};
    right_ = {.depth = depth, .count = std::min(cols, block_cols<T>(depth, tiling_)), .width = tiling_.cols};
  }

  void run(Workspace& workspace) const {
    const Index tasks = row_parts_ * col_parts_;
    const Index scratch_per_task = left_.size() + right_.size();
    T* scratch = nullptr;
    Arena::allocate(workspace, [&](Arena& arena) { scratch = arena.take<T>(tasks * scratch_per_task); });
    run_tasks(context_, tasks, [&](Index task) {
      const Range rows = split(job_.out.rows(), row_parts_, task / col_parts_, tiling_.rows);
      const Range cols = split(job_.out.cols(), col_parts_, task % col_parts_, tiling_.cols);
      const Index height = job_.transpose_a ? left_.count : rows.size();
      for (Index r = rows.begin; r < rows.end; r += height)
        multiply({r, std::min(rows.end, r + height)}, cols, scratch + task * scratch_per_task);
    });
  }

 private:
  /// A task reads its rows of a and its columns of b, so the grid with the squarest parts reads least.
  void choose_grid() {
    const Index rows = job_.out.rows(), cols = job_.out.cols();
    const Index tasks = task_count(context_, rows * cols, ceil_div(product_task_size, depth_));
    const auto lines_read = [&](Index row_parts) { return rows / row_parts + cols / (tasks / row_parts); };
    for (Index parts = 2; parts <= tasks; ++parts) {
      if (tasks % parts == 0 && lines_read(parts) < lines_read(row_parts_)) row_parts_ = parts;
    }
    col_parts_ = tasks / row_parts_;
  }

  void multiply(Range rows, Range cols, T* scratch) const {
    const Rows<const T> b{job_.b.data(), job_.b.row_stride()};
    const Rows<T> out{job_.out.data(), job_.out.row_stride()};
    for (Index k = 0; k < depth_; k += right_.depth) {
      const Range terms{k, std::min(depth_, k + right_.depth)};
      const Rows<const T> left = left_operand(rows, terms, scratch + right_.size());
      for (Index c = cols.begin; c < cols.end; c += right_.count) {
        const Panels<T> right{.data = scratch,
                              .depth = terms.size(),
                              .count = std::min(right_.count, cols.end - c),
                              .width = tiling_.cols};
        const T* const corner = job_.transpose_b ? b[c] + k : b[k] + c;
        const BlockProduct<T> block{.a = left,
                                    .a_is_packed = job_.transpose_a,
                                    .rows = rows.size(),
                                    .b = right.readable(),
                                    .out = out.from(rows.begin, c),
                                    .accumulate = job_.accumulate || k > 0};
        dispatch(context_.isa, [&](auto target) {
          pack_right(target, corner, b.stride, job_.transpose_b, right);
          multiply_block(target, block);
        });
      }
    }
  }

  /// A block of a: where it lies, or packed into `scratch` if a is transposed.
  [[nodiscard]] Rows<const T> left_operand(Range rows, Range terms, T* scratch) const {
    const Rows<const T> a{job_.a.data(), job_.a.row_stride()};
    if (!job_.transpose_a) return a.from(rows.begin, terms.begin);
    const Panels<T> panels{.data = scratch, .depth = terms.size(), .count = rows.size(), .width = tiling_.rows};
    const T* const corner = a[terms.begin] + rows.begin;
    dispatch(context_.isa, [&](auto target) { pack_left(target, corner, a.stride, {0, panels.depth}, panels); });
    return {panels.data, panels.stride()};
  }

  Operands job_;
  Context context_;
  Tiling tiling_;
  Index depth_, row_parts_ = 1, col_parts_ = 1;
  Panels<T> left_, right_;  // the largest blocks that a task packs
};

}  // namespace trainkern::detail
