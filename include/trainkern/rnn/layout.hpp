#pragma once

// How a hand-fused cell is wired. The GPU and the loop for small cells use this directly. The CPU's time loops run a
// Plan that is made from it.

#include <array>
#include <cstddef>
#include <span>

#include "trainkern/core/parallel.hpp"
#include "trainkern/rnn/arguments.hpp"

namespace trainkern::detail {

inline constexpr int max_gates = 4, max_blocks = 6, max_stages = 2;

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
  int id = 0;  // the `stage` argument of the cell's step functions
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

/// How many consecutive gates share a mask: all of them, or 1 if each has its own.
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

/// A cell's wiring with its sizes and options.
struct Layout : Wiring {
  Index inputs = 0, units = 0;
  RnnOptions options = {};

  /// Where a block starts in a record or a state, and where the input starts in a record.
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index offset_of(int block_number) const { return block_number * units; }
  [[nodiscard]] Index input_offset() const { return offset_of(block_count); }

  /// The step that is processed n-th.
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index step_at(Index n, Index steps) const {
    return options.reverse ? steps - 1 - n : n;
  }
};

}  // namespace trainkern::detail
