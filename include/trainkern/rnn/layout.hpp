#pragma once

// How a cell is described to the time loops, which know no cell by name.

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "trainkern/core/parallel.hpp"
#include "trainkern/rnn/arguments.hpp"
#include "trainkern/simd/cache.hpp"

namespace trainkern::detail {

inline constexpr int max_gates = 4, max_stages = 2;

/// Where a gate's recurrent product reads and writes.
///
/// One step of one sample has a record: some blocks of `units` values, then its input. The input product of gate g goes
/// to block g. From step to step a sample carries two such blocks, its state: h, and one for the cell's use.
struct Gate {
  int source = 0;    // the block that the product multiplies
  int target = 0;    // the block that it is added to
  int d_source = 0;  // the block of the state that the source's gradient is added to
};

/// The gates [begin, end).
struct Gates {
  int begin = 0, end = 0;
  [[nodiscard]] constexpr int size() const { return end - begin; }
};

/// A part of a step: the recurrent products of some gates, which have one source, and then the cell's equations.
struct Stage {
  int id = 0;  // what the equations know it by
  Gates gates = {};
};

struct Wiring {
  int gate_count = 0, block_count = 0, stage_count = 1;
  int previous_h = 0;  // the block that holds h from before the step
  bool has_recurrent_bias = false;
  std::array<Gate, max_gates> gates = {};
  std::array<Stage, max_stages> stages = {};

  [[nodiscard]] constexpr const Gate& gate(int g) const { return gates[static_cast<std::size_t>(g)]; }
  [[nodiscard]] constexpr const Stage& stage(int s) const { return stages[static_cast<std::size_t>(s)]; }
  [[nodiscard]] Gates all_gates() const { return {0, gate_count}; }
};

/// None, one for all gates, or one for each.
using Masks = std::span<const DropoutMask>;

/// The mask of a gate, or null without dropout.
template <class Mask>
const Mask* mask_of(std::span<const Mask> masks, int gate) {
  if (masks.empty()) return nullptr;
  return &masks[masks.size() == 1 ? 0 : static_cast<std::size_t>(gate)];
}

/// How many of these gates, at a time, see their operand through the same mask.
template <class Mask>
int gates_per_mask(Gates gates, std::span<const Mask> masks) {
  return masks.size() > 1 ? 1 : gates.size();
}

/// Calls visit(some gates, their mask), so that an operand is masked once for all the gates that share the result.
template <class Mask, class Visit>
void for_each_mask(Gates gates, std::span<const Mask> masks, const Visit& visit) {
  const int count = gates_per_mask(gates, masks);
  for (int g = gates.begin; g < gates.end; g += count) visit(Gates{g, g + count}, mask_of(masks, g));
}

template <class Visit>
void for_each_mask_in_reverse(Gates gates, Masks masks, const Visit& visit) {
  const int count = gates_per_mask(gates, masks);
  for (int g = gates.end - count; g >= gates.begin; g -= count) visit(Gates{g, g + count}, mask_of(masks, g));
}

/// A cell's wiring with its sizes and options.
struct Layout : Wiring {
  Index inputs = 0, units = 0;
  Index block = 0;  // the size of a block: units, rounded up to whole vectors by the fused backend
  RnnOptions options = {};

  /// Where a block starts in a record or a state, and where the input starts in a record.
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index offset_of(int block_number) const { return block_number * block; }
  [[nodiscard]] Index input_offset() const { return offset_of(block_count); }
  template <class T>
  [[nodiscard]] Index record_size() const {
    return spread_stride<T>(input_offset() + inputs);
  }
  template <class T>
  [[nodiscard]] Index state_size() const {
    return spread_stride<T>(2 * block);
  }

  /// The step that is processed n-th.
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index step_at(Index n, Index steps) const {
    return options.reverse ? steps - 1 - n : n;
  }
};

/// The biases laid out like a record's blocks, with zeros for those that are absent.
template <class T>
void combine_biases(const Layout& layout, const RnnWeights<const T>& weights, Buffer<T>& biases) {
  biases.resize_for_overwrite(layout.input_offset());
  biases.zero();
  for (int g = 0; g < layout.gate_count; ++g) {
    for (Index u = 0; u < layout.units; ++u) {
      if (weights.bias.given()) biases[layout.offset_of(g) + u] += weights.bias[g * layout.units + u];
      if (weights.recurrent_bias.given())
        biases[layout.offset_of(layout.gate(g).target) + u] += weights.recurrent_bias[g * layout.units + u];
    }
  }
}

template <class T>
void clear_state(const Layout& layout, T* state) {
  std::fill_n(state, 2 * layout.block, T{0});
}

/// Fills a sample's state, or its gradient, from two matrices that may be absent.
template <class T>
void load_state(const Layout& layout, MatrixView<const T> h, MatrixView<const T> c, Index sample, T* state) {
  clear_state(layout, state);
  if (h.given()) std::copy_n(row_data(h, sample), layout.units, state);
  if (c.given()) std::copy_n(row_data(c, sample), layout.units, state + layout.block);
}

template <class T>
void store_state(const Layout& layout, const T* state, Index sample, MatrixView<T> h, MatrixView<T> c) {
  if (h.given()) std::copy_n(state, layout.units, row_data(h, sample));
  if (c.given()) std::copy_n(state + layout.block, layout.units, row_data(c, sample));
}

}  // namespace trainkern::detail
