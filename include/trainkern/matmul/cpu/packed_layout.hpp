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
    shape_ = {.depth = block_depth(depth), .count = cols, .width = tiling_.cols};
    blocks_ = ceil_div(depth, shape_.depth);
    block_size_ = shape_.size();
    block_cols_ = block_cols<T>(shape_.depth, tiling_);
  }

  [[nodiscard]] Isa isa() const { return isa_; }
  [[nodiscard]] const Tiling& tiling() const { return tiling_; }
  [[nodiscard]] Index depth() const { return depth_; }
  [[nodiscard]] Index cols() const { return shape_.count; }
  /// In elements.
  [[nodiscard]] Index size() const { return blocks_ * block_size_; }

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

  /// Computes those columns of a product whose a is not packed. Its b is left to this call, and so is its next_b,
  /// but for that of the last block.
  void multiply(const BlockProduct<T>& product, const T* packed, Range cols) const {
    BlockProduct<T> job = product;
    const bool prefetches = product.rows > tiling_.rows;
    for (Index i = 0; i < blocks_; ++i) {
      const Panels<const T> panels = block(packed, i);
      const Index k = i * shape_.depth;
      job.a = product.a_layout == LeftLayout::plain ? product.a.from(0, k) : product.a.from(k);
      job.accumulate = product.accumulate || i > 0;
      for (Index c = cols.begin; c < cols.end; c += block_cols_) {
        job.b = panels.part({c, std::min(cols.end, c + block_cols_)});
        job.out = product.out.from(0, c);
        job.next_b = prefetches ? job.b.data + job.b.size() : nullptr;
        const bool is_last = i + 1 == blocks_ && c + block_cols_ >= cols.end;
        if (is_last && product.next_b != nullptr) job.next_b = product.next_b;
        dispatch(isa_, [&](auto target) { multiply_block(target, job); });
      }
    }
  }

 private:
  Isa isa_ = Isa::portable;
  Tiling tiling_;
  Panels<T> shape_;  // of a whole block
  Index depth_ = 0, blocks_ = 0, block_size_ = 0, block_cols_ = 0;
};

}  // namespace trainkern::detail
