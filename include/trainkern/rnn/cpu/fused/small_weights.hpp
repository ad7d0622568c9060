#pragma once

#include <array>

#include "trainkern/matmul/cpu/panels.hpp"
#include "trainkern/rnn/layout.hpp"

namespace trainkern::detail {

/// A small cell's record fits the stack, and each of its sums is one block.
inline constexpr Index most_small_units = 64;
inline bool is_small(const Layout& layout) {
  return layout.units <= most_small_units && layout.inputs <= max_block_depth;
}

/// A small cell's weights in the order in which one sample's step reads them.
///
/// Each vector's length of units has a strip: a vector for each block of biases, and then, for each row of the kernel
/// and of the recurrent kernel, one for each gate.
template <class T>
struct SmallWeights {
  Buffer<T> strips;
  Index strip_size = 0;

  void reserve(const Layout& layout, Isa isa) {
    const Index lanes = Tiling::of<T>(isa).lanes;
    strip_size = (layout.block_count + (layout.inputs + layout.units) * layout.gate_count) * lanes;
    strips.resize_for_overwrite(layout.block / lanes * strip_size);
  }

  /// `biases` are laid out like a record's blocks.
  void pack(const Layout& layout, const RnnWeights<const T>& weights, const T* biases, Isa isa) {
    dispatch(isa, [&](auto target) { pack_strips(target, layout, weights, biases, strips.data()); });
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/small_weights.inl"
#include "trainkern/simd/for_each_isa.inl"
