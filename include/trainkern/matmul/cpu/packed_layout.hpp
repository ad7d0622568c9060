#pragma once

// A whole right operand that is packed ahead of its products, in memory that someone else owns.

#include <algorithm>

#include "trainkern/matmul/cpu/tiles.hpp"

namespace trainkern::detail {

/// The panels of each block of depth follow those of the block before, which is the order in which a product reads.
template <class T>
class PackedLayout {
 public:
  PackedLayout() = default;
  TRAINKERN_DETAIL_NOINLINE PackedLayout(Index depth, Index cols, Isa isa)
      : isa_(isa), tiling_(Tiling::of<T>(isa)), depth_(depth) {
    shape_ = Panels<T>{.depth = block_depth(depth), .count = cols, .width = tiling_.cols};
    blocks_ = ceil_div(depth, shape_.depth);
    block_size_ = shape_.size();
    block_cols_ = block_cols<T>(shape_.depth, tiling_);
    padded_cols_ = round_up(cols, tiling_.lanes);
  }

  [[nodiscard]] Isa isa() const { return isa_; }
  [[nodiscard]] const Tiling& tiling() const { return tiling_; }
  [[nodiscard]] Index depth() const { return depth_; }
  [[nodiscard]] Index cols() const { return shape_.count; }
  /// With the zeros that fill up the last vector.
  [[nodiscard]] Index padded_cols() const { return padded_cols_; }
  /// In elements.
  [[nodiscard]] Index size() const { return blocks_ * block_size_; }

  /// No layout with fewer rows or columns is larger than this. Its blocks may have more padding than this one's.
  [[nodiscard]] Index largest_size() const {
    const Index padding_rows = 1 + ceil_div(2 * cache_line, tiling_.cols * size_of<T>);
    return (depth_ + blocks_ * padding_rows) * round_up(cols(), tiling_.cols);
  }

  template <class Element>
  [[nodiscard]] Panels<Element> block(Element* packed, Index i) const {
    return {.data = packed + i * block_size_,
            .depth = std::min(shape_.depth, depth_ - i * shape_.depth),
            .count = shape_.count,
            .width = shape_.width};
  }

  /// Packs a range of columns that starts a panel.
  TRAINKERN_DETAIL_NOINLINE void pack(Rows<const T> from, bool transposed, Range cols, T* packed) const {
    for (Index i = 0; i < blocks_; ++i) {
      const Index k = i * shape_.depth;
      const T* const corner = transposed ? from[cols.begin] + k : from[k] + cols.begin;
      const Panels<T> panels = block(packed, i).part(cols);
      dispatch(isa_, [&](auto target) { pack_right(target, corner, from.stride, transposed, panels); });
    }
  }

  /// Row k, which is a piece of each panel.
  template <class Element>
  [[nodiscard]] PanelRow<Element> row(Element* packed, Index k) const {
    return block(packed, k / shape_.depth).row(k % shape_.depth);
  }

  /// Calls visit(terms, cols, panels) for the parts of a range of columns, each of which fits the cache.
  template <class Visit>
  TRAINKERN_DETAIL_INLINE void for_each_part(const T* packed, Range cols, const Visit& visit) const {
    for (Index i = 0; i < blocks_; ++i) {
      const Panels<const T> panels = block(packed, i);
      const Range terms{i * shape_.depth, i * shape_.depth + panels.depth};
      for (Index c = cols.begin; c < cols.end; c += block_cols_) {
        const Range some_cols{c, std::min(cols.end, c + block_cols_)};
        visit(terms, some_cols, panels.part(some_cols));
      }
    }
  }

  /// Computes a range of the columns of a product whose a is not packed, with `packed` as b.
  ///
  /// The product's b, out_rows and terms are ignored. Its next_b and next_size apply to the last block alone.
  TRAINKERN_DETAIL_INLINE void multiply(const BlockProduct<T>& product, const T* packed, Range cols,
                                        BlockKernel<T> kernel = block_kernel<T>) const {
    for_each_part(packed, cols, [&](Range terms, Range some_cols, const Panels<const T>& panels) {
      const bool is_last = terms.end == depth_ && some_cols.end == cols.end;
      const T* const next_block = product.rows > tiling_.rows ? panels.data + panels.size() : nullptr;
      const bool plain = product.a_layout == LeftLayout::plain;
      kernel(isa_, {.a = plain ? product.a.from(0, terms.begin) : product.a.from(terms.begin),
                    .a_layout = product.a_layout,
                    .rows = product.rows,
                    .b = panels,
                    .out = product.out.from(0, some_cols.begin),
                    .accumulate = product.accumulate || terms.begin > 0,
                    .next_b = is_last && product.next_b != nullptr ? product.next_b : next_block,
                    .next_size = is_last ? product.next_size : 0,
                    .prefetch_a = product.prefetch_a});
    });
  }

 private:
  Isa isa_ = Isa::portable;
  Tiling tiling_;
  Panels<T> shape_;  // of a whole block
  Index depth_ = 0, blocks_ = 0, block_size_ = 0, block_cols_ = 0, padded_cols_ = 0;
};

}  // namespace trainkern::detail
