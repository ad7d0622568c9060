#pragma once

// How a cell is described to the time loops, which know no cell by name.

#include <algorithm>
#include <array>

#include "trainkern/core/parallel.hpp"
#include "trainkern/rnn/arguments.hpp"
#include "trainkern/simd/cache.hpp"

namespace trainkern::detail {

inline constexpr int max_gates = 4;

/// Where a gate's recurrent product reads and writes.
///
/// One step of one sample has a record: some blocks of `units` values, then its input. The input product of gate g goes
/// to block g. From step to step a sample carries two such blocks, its state: h, and one for the cell's use.
struct Gate {
  int target = 0;  // the block that the product is added to
  int source = 0;  // the block that it multiplies
  int state = 0;   // the block of the state that the source's gradient is added to
  int stage = 0;   // the cell's equations run after the products of each run of gates with an equal stage
};

struct Wiring {
  int gate_count = 0, blocks = 0;
  int previous_h = 0;  // the block that holds h from before the step
  bool has_recurrent_bias = false;
  std::array<Gate, max_gates> gates{};

  [[nodiscard]] const Gate& gate(int g) const { return gates[static_cast<std::size_t>(g)]; }
  [[nodiscard]] bool ends_stage(int g) const { return g + 1 == gate_count || gate(g + 1).stage != gate(g).stage; }

  /// The gates around g whose input products see one operand, given this many input masks.
  [[nodiscard]] Range sharing_input(int g, std::size_t masks) const {
    return masks > 1 ? Range{g, g + 1} : Range{0, gate_count};
  }

  /// The same for the recurrent products.
  [[nodiscard]] Range sharing_source(int g, std::size_t masks) const {
    int first = g, last = g;
    while (masks <= 1 && first > 0 && !ends_stage(first - 1)) --first;
    while (masks <= 1 && !ends_stage(last)) ++last;
    return {first, last + 1};
  }
};

/// A cell's wiring with its sizes and options.
struct Layout : Wiring {
  Index inputs = 0, units = 0;
  Index block = 0;  // the size of a block: units, rounded up to whole vectors by the fused backend
  RnnOptions options;

  [[nodiscard]] Index input_offset() const { return blocks * block; }
  template <class T>
  [[nodiscard]] Index record_size() const {
    return spread_stride<T>(input_offset() + inputs);
  }
  template <class T>
  [[nodiscard]] Index state_size() const {
    return spread_stride<T>(2 * block);
  }

  /// The step that is processed n-th.
  [[nodiscard]] Index step_at(Index n, Index steps) const { return options.reverse ? steps - 1 - n : n; }
};

/// The biases laid out like a record's blocks, with zeros for those that are absent.
template <class T>
void combine_biases(const Layout& layout, const RnnWeights<const T>& weights, Buffer<T>& biases) {
  biases.resize_for_overwrite(layout.input_offset());
  biases.zero();
  for (int g = 0; g < layout.gate_count; ++g) {
    for (Index u = 0; u < layout.units; ++u) {
      if (weights.bias.given()) biases[g * layout.block + u] += weights.bias[g * layout.units + u];
      if (weights.recurrent_bias.given())
        biases[layout.gate(g).target * layout.block + u] += weights.recurrent_bias[g * layout.units + u];
    }
  }
}

/// Fills a sample's state, or its gradient, from two matrices that may be absent.
template <class T>
void load_state(const Layout& layout, MatrixView<const T> h, MatrixView<const T> c, Index sample, T* state) {
  std::fill_n(state, 2 * layout.block, T{0});
  if (h.given()) std::copy_n(row_data(h, sample), layout.units, state);
  if (c.given()) std::copy_n(row_data(c, sample), layout.units, state + layout.block);
}

template <class T>
void store_state(const Layout& layout, const T* state, Index sample, MatrixView<T> h, MatrixView<T> c) {
  if (h.given()) std::copy_n(state, layout.units, row_data(h, sample));
  if (c.given()) std::copy_n(state + layout.block, layout.units, row_data(c, sample));
}

}  // namespace trainkern::detail
