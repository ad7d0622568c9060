#pragma once

// A product of any size: shared out among threads, and cut into blocks that fit the caches.

#include <algorithm>

#include "trainkern/matmul/cpu/grid.hpp"
#include "trainkern/matmul/cpu/multiplier.hpp"
#include "trainkern/matmul/cpu/product.hpp"

namespace trainkern::detail {

template <class T>
class BlockedProduct {
 public:
  /// No size is zero.
  BlockedProduct(const Product<T>& job, const Context& context)
      : job_(job),
        context_(context),
        multiplier_(job.packed_b != nullptr ? *job.packed_by : kernels_for<T>(context), context.isa),
        tiling_(multiplier_.tiling()),
        strip_rows_(multiplier_.strip_rows()),
        depth_(job.depth()),
        grid_(choose_grid()) {
    const Index words = block_depth(multiplier_.words(depth_));
    block_terms_ = words * multiplier_.terms_per_word();
    // Packed rows are reused for every block of columns; this many make packing b again for them negligible.
    constexpr Index most_strips = 192;
    const Index rows = grid_.rows_of(0).size(), cols = grid_.cols_of(0).size();
    const Index packed_rows = std::min(rows, round_up(most_strips * tiling_.rows, strip_rows_));
    left_room_ = multiplier_.left_room(packed_rows, block_terms_);
    right_ = Panels<T>{.depth = words, .count = choose_block_cols(words, cols), .width = tiling_.cols};
    // Packing a transposed a pays if it meets several blocks of b, or if its terms would fall into few cache sets.
    const bool crowds_sets = job_.a.row_stride() * size_of<T> % (4 * cache_line) == 0;
    packs_in_panels_ = left_room_ == 0 && job_.transpose_a && (cols > right_.count || crowds_sets);
    if (packs_in_panels_) left_room_ = Panels<T>{.depth = words, .count = packed_rows, .width = tiling_.rows}.size();
    block_rows_ = left_room_ > 0 ? packed_rows : rows;
    if (job_.packed_b != nullptr) packed_ = multiplier_.layout(depth_, job_.out.cols());
  }

  /// Makes room in the workspace, after which run() cannot fail.
  T* allocate(Workspace& workspace) const {
    T* scratch = nullptr;
    Arena::allocate(workspace, [&](Arena& arena) { scratch = arena.take<T>(grid_.parts() * scratch_per_task()); });
    return scratch;
  }

  void run(Workspace& workspace) const {
    T* const scratch = allocate(workspace);
    run_tasks(context_, grid_.parts(), [&](Index task) {
      const ProductScope scope(multiplier_);
      const Range rows = grid_.rows_of(task), cols = grid_.cols_of(task);
      for (Index r = rows.begin; r < rows.end; r += block_rows_)
        multiply({r, std::min(rows.end, r + block_rows_)}, cols, scratch + task * scratch_per_task());
    });
  }

 private:
  [[nodiscard]] Index scratch_per_task() const { return left_room_ + (job_.packed_b == nullptr ? right_.size() : 0); }

  /// The width of a block of b. The blocks are nearly equal, since each reads all of a. They may be 8 / 5 as wide as
  /// block_cols gives, since they need no room for a prefetched next block, as a recurrent cell does.
  [[nodiscard]] Index choose_block_cols(Index words, Index cols) const {
    const Index most_panels = block_cols<T>(words, tiling_) / tiling_.cols * 8 / 5;
    const Index blocks = ceil_div(cols, most_panels * tiling_.cols);
    return std::min(cols, round_up(ceil_div(cols, blocks), tiling_.cols));
  }

  /// A task that packs its own columns of b may start anywhere, as long as it shares no line of the output.
  [[nodiscard]] Grid choose_grid() const {
    const Grid whole{.rows = job_.out.rows(),
                     .cols = job_.out.cols(),
                     .row_grain = strip_rows_,
                     .col_grain = job_.packed_b != nullptr ? tiling_.cols : cache_line / size_of<T>};
    const Index tasks = task_count(context_, job_.out.size(), ceil_div(multiplier_.task_size(), depth_));
    return tasks == 1 ? whole : whole.cut_into(tasks);
  }

  void multiply(Range rows, Range cols, T* scratch) const {
    for (Index k = 0; k < depth_; k += block_terms_) {
      const Range terms{k, std::min(depth_, k + block_terms_)};
      BlockProduct<T> block = left_operand(rows, terms, scratch);
      block.accumulate = job_.accumulate || k > 0;
      block.prefetch_a = !packs_in_panels_;
      for (Index c = cols.begin; c < cols.end; c += right_.count) {
        const Range some_cols{c, std::min(cols.end, c + right_.count)};
        block.b = right_operand(terms, some_cols, scratch + left_room_);
        if (job_.b_reader != nullptr && rows.begin == 0) job_.b_reader->read(context_.isa, terms, some_cols);
        block.out = rows_in(job_.out).from(rows.begin, c);
        if (terms.end == depth_ && job_.needs_finish()) {
          multiply_and_finish(block, rows, some_cols);
        } else {
          multiplier_.multiply(block);
        }
      }
    }
  }

  /// Goes strip by strip, so that each is finished from the first-level cache.
  void multiply_and_finish(BlockProduct<T> strip, Range rows, Range cols) const {
    for (Index r = rows.begin; r < rows.end; r += strip_rows_) {
      if (r > rows.begin) strip.a = next_strip_of(strip);
      strip.rows = std::min(strip_rows_, rows.end - r);
      strip.out = rows_in(job_.out).from(r, cols.begin);
      multiplier_.multiply(strip);
      dispatch(context_.isa, [&](auto target) { finish_product(target, job_, {r, r + strip.rows}, cols); });
    }
  }

  [[nodiscard]] Rows<const T> next_strip_of(const BlockProduct<T>& strip) const {
    if (strip.a_layout == LeftLayout::transposed) return strip.a.from(0, strip_rows_);
    return strip.a.from(strip.a_layout == LeftLayout::packed ? 1 : strip_rows_);
  }

  /// A block of b: packed into `scratch`, unless all of b is packed.
  [[nodiscard]] Panels<const T> right_operand(Range terms, Range cols, T* scratch) const {
    if (job_.packed_b != nullptr) return packed_.block(job_.packed_b, terms.begin / block_terms_).part(cols);
    const Rows<const T> b = rows_in(job_.b);
    const Panels<T> panels{
        .data = scratch, .depth = multiplier_.words(terms.size()), .count = cols.size(), .width = tiling_.cols};
    multiplier_.pack_right(
        {.elements = job_.transpose_b ? b.from(cols.begin, terms.begin) : b.from(terms.begin, cols.begin),
         .count = cols.size(),
         .terms = terms.size(),
         .transposed = job_.transpose_b},
        panels);
    return panels.readable();
  }

  /// The product with a block of a, which is read in place or packed into `scratch`.
  [[nodiscard]] BlockProduct<T> left_operand(Range rows, Range terms, T* scratch) const {
    const Rows<const T> a = rows_in(job_.a);
    const Rows<const T> corner = job_.transpose_a ? a.from(terms.begin, rows.begin) : a.from(rows.begin, terms.begin);
    if (!packs_in_panels_) {
      return multiplier_.left(
          {.elements = corner, .count = rows.size(), .terms = terms.size(), .transposed = job_.transpose_a}, scratch);
    }
    const Panels<T> panels{.data = scratch, .depth = terms.size(), .count = rows.size(), .width = tiling_.rows};
    dispatch(context_.isa, [&](auto target) { pack_left(target, corner.data, a.stride, {0, panels.depth}, panels); });
    return {.a = {.data = panels.data, .stride = panels.stride()}, .a_layout = LeftLayout::packed, .rows = rows.size()};
  }

  Product<T> job_;
  Context context_;
  Multiplier<T> multiplier_;
  Tiling tiling_;
  Index strip_rows_, depth_;
  Grid grid_;
  Index block_terms_ = 0, block_rows_ = 0, left_room_ = 0;
  bool packs_in_panels_ = false;  // whether a, which is then transposed, is packed into panels
  Panels<T> right_;               // the largest block that a task packs
  PackedLayout<T> packed_;
};

}  // namespace trainkern::detail
