#pragma once

// A product of any size: shared out among threads, and cut into blocks that fit the caches.

#include <algorithm>

#include "trainkern/matmul/cpu/packed_layout.hpp"
#include "trainkern/matmul/cpu/product.hpp"

namespace trainkern::detail {

template <class T>
class BlockedProduct {
 public:
  /// No size is zero.
  BlockedProduct(const Product<T>& job, const Context& context)
      : job_(job), context_(context), tiling_(Tiling::of<T>(context.isa)), depth_(job.depth()) {
    choose_grid();
    const Index depth = block_depth(depth_);
    const Index rows = split(job_.out.rows(), row_parts_, 0, tiling_.rows).size();
    const Index cols = split(job_.out.cols(), col_parts_, 0, tiling_.cols).size();
    // Packed rows are reused for every block of columns; this many make packing b again for them negligible.
    constexpr Index most_strips = 192;
    const Index packed_rows = job_.transpose_a ? std::min(rows, most_strips * tiling_.rows) : 0;
    left_ = Panels<T>{.depth = depth, .count = packed_rows, .width = tiling_.rows};
    right_ = Panels<T>{.depth = depth, .count = std::min(cols, block_cols<T>(depth, tiling_)), .width = tiling_.cols};
    if (job_.packed_b != nullptr) packed_ = PackedLayout<T>(depth_, job_.out.cols(), context.isa);
  }

  /// Makes room in the workspace, after which run() cannot fail.
  T* allocate(Workspace& workspace) const {
    T* scratch = nullptr;
    Arena::allocate(workspace, [&](Arena& arena) { scratch = arena.take<T>(tasks() * scratch_per_task()); });
    return scratch;
  }

  void run(Workspace& workspace) const {
    T* const scratch = allocate(workspace);
    run_tasks(context_, tasks(), [&](Index task) {
      const Range rows = split(job_.out.rows(), row_parts_, task / col_parts_, tiling_.rows);
      const Range cols = split(job_.out.cols(), col_parts_, task % col_parts_, tiling_.cols);
      const Index height = job_.transpose_a ? left_.count : rows.size();
      for (Index r = rows.begin; r < rows.end; r += height)
        multiply({r, std::min(rows.end, r + height)}, cols, scratch + task * scratch_per_task());
    });
  }

 private:
  [[nodiscard]] Index tasks() const { return row_parts_ * col_parts_; }
  [[nodiscard]] Index scratch_per_task() const { return left_.size() + (job_.packed_b == nullptr ? right_.size() : 0); }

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
    for (Index k = 0; k < depth_; k += right_.depth) {
      const Range terms{k, std::min(depth_, k + right_.depth)};
      const Rows<const T> left = left_operand(rows, terms, scratch);
      for (Index c = cols.begin; c < cols.end; c += right_.count) {
        const Range some_cols{c, std::min(cols.end, c + right_.count)};
        const BlockProduct<T> block{.a = left,
                                    .a_layout = job_.transpose_a ? LeftLayout::packed : LeftLayout::plain,
                                    .rows = rows.size(),
                                    .b = right_operand(terms, some_cols, scratch + left_.size()),
                                    .out = rows_in(job_.out).from(rows.begin, c),
                                    .accumulate = job_.accumulate || k > 0,
                                    .prefetch_a = !job_.transpose_a};
        if (terms.end == depth_ && job_.needs_finish()) {
          multiply_and_finish(block, rows, some_cols);
        } else {
          block_kernel(context_.isa, block);
        }
      }
    }
  }

  /// Goes strip by strip, so that each is finished from the first-level cache.
  void multiply_and_finish(BlockProduct<T> strip, Range rows, Range cols) const {
    for (Index r = rows.begin; r < rows.end; r += tiling_.rows) {
      if (r > rows.begin) strip.a = strip.a.from(job_.transpose_a ? 1 : tiling_.rows);
      strip.rows = std::min(tiling_.rows, rows.end - r);
      strip.out = rows_in(job_.out).from(r, cols.begin);
      block_kernel(context_.isa, strip);
      dispatch(context_.isa, [&](auto target) { finish_product(target, job_, {r, r + strip.rows}, cols); });
    }
  }

  /// A block of b: packed into `scratch`, unless all of b is packed.
  [[nodiscard]] Panels<const T> right_operand(Range terms, Range cols, T* scratch) const {
    if (job_.packed_b != nullptr) return packed_.block(job_.packed_b, terms.begin / right_.depth).part(cols);
    const Rows<const T> b = rows_in(job_.b);
    const Panels<T> panels{.data = scratch, .depth = terms.size(), .count = cols.size(), .width = tiling_.cols};
    const T* const corner = job_.transpose_b ? b[cols.begin] + terms.begin : b[terms.begin] + cols.begin;
    dispatch(context_.isa, [&](auto target) { pack_right(target, corner, b.stride, job_.transpose_b, panels); });
    return panels.readable();
  }

  /// A block of a: where it lies, or packed into `scratch` if a is transposed.
  [[nodiscard]] Rows<const T> left_operand(Range rows, Range terms, T* scratch) const {
    const Rows<const T> a = rows_in(job_.a);
    if (!job_.transpose_a) return a.from(rows.begin, terms.begin);
    const Panels<T> panels{.data = scratch, .depth = terms.size(), .count = rows.size(), .width = tiling_.rows};
    const T* const corner = a[terms.begin] + rows.begin;
    dispatch(context_.isa, [&](auto target) { pack_left(target, corner, a.stride, {0, panels.depth}, panels); });
    return {panels.data, panels.stride()};
  }

  Product<T> job_;
  Context context_;
  Tiling tiling_;
  Index depth_, row_parts_ = 1, col_parts_ = 1;
  Panels<T> left_, right_;  // the largest blocks that a task packs
  PackedLayout<T> packed_;
};

}  // namespace trainkern::detail
