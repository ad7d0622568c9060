#pragma once

#include <array>

#include "trainkern/matmul/cpu/panels.hpp"
#include "trainkern/rnn/layout.hpp"

namespace trainkern::detail {

/// A small cell's record fits on the stack, and each of its products has at most one block of terms.
inline constexpr Index max_small_units = 64;
inline bool is_small(const Layout& layout) {
  return layout.units <= max_small_units && layout.inputs <= max_block_depth;
}

/// A small cell's weights in the order in which one sample's step reads them.
///
/// The units are cut into SIMD vectors, and each has a strip: a vector for each block of biases, and then, for each row
/// of the kernel and of the recurrent kernel, one for each gate.
template <class T>
struct SmallWeights {
  Layout layout;
  Buffer<T> strips;  // empty unless the cell is small
  Index strip_size = 0;
  Index padded_columns = 0;  // of all gates

  void reserve(const Layout& its_layout, Isa isa) {
    const Index lanes = Tiling::of<T>(isa).lanes;
    layout = its_layout;
    strip_size = (layout.block_count + (layout.inputs + layout.units) * layout.gate_count) * lanes;
    padded_columns = layout.gate_count * round_up(layout.units, lanes);
    strips.resize_for_overwrite(ceil_div(layout.units, lanes) * strip_size);
  }

  /// The multiply-adds of one step of one sample.
  [[nodiscard]] Index work_per_record() const { return (layout.inputs + layout.units) * padded_columns; }

  /// `biases` has a row of whole vectors for each block of a record.
  void pack(const std::array<MatrixView<const T>, 2>& kernels, Rows<const T> biases, Isa isa) {
    dispatch(isa, [&](auto target) { pack_strips(target, layout, kernels, biases, strips.data()); });
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/small_weights.inl"
#include "trainkern/simd/for_each_isa.inl"
