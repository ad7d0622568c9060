#pragma once

#include "trainkern/rnn/cell.hpp"

namespace trainkern::detail {

struct GruEquations {
  static constexpr const char* name = "GruCell";
  static constexpr int gates = 3;
  static constexpr bool has_c = false;

  /// around_reset is the candidate's recurrent product, which r scales; or, without reset_after, its operand r * h.
  enum Block { update, reset, candidate, around_reset, previous_h, block_count };

  /// Only backward uses the second: it holds the gradient of r * h between the two stages.
  enum State { h, reset_h };

  /// Without reset_after, the candidate's product has to wait for r, which splits the step in two.
  enum StageId { whole, reset_only, after_reset };

  static constexpr Wiring wiring(const RnnOptions& options) {
    const Gate z{.source = previous_h, .target = update, .d_source = h};
    const Gate r{.source = previous_h, .target = reset, .d_source = h};
    if (options.reset_after) {
      return {.gate_count = gates,
              .block_count = block_count,
              .previous_h = previous_h,
              .has_recurrent_bias = true,
              .gates = {z, r, Gate{.source = previous_h, .target = around_reset, .d_source = h}},
              .stages = {Stage{.id = whole, .gates = {0, gates}}}};
    }
    return {.gate_count = gates,
            .block_count = block_count,
            .stage_count = 2,
            .previous_h = previous_h,
            .gates = {z, r, Gate{.source = around_reset, .target = candidate, .d_source = reset_h}},
            .stages = {Stage{.id = reset_only, .gates = {0, 2}}, Stage{.id = after_reset, .gates = {2, gates}}}};
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/gru.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern {

/// A GRU over a step or a sequence, in float, double or Eigen::bfloat16.
template <class T>
using GruCell = RnnCell<T, detail::GruEquations>;

TRAINKERN_DETAIL_PRECOMPILED(class RnnCell<float, detail::GruEquations>);

}  // namespace trainkern
