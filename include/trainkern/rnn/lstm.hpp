#pragma once

#include "trainkern/rnn/cell.hpp"

namespace trainkern::detail {

struct LstmEquations {
  static constexpr const char* name = "LstmCell";
  static constexpr int gates = 4;
  static constexpr bool has_c = true;

  enum Block { input, forget, candidate, output, previous_h, previous_c, block_count };
  enum State { h, c };

  static constexpr Wiring wiring(const RnnOptions& /*options*/) {
    return {.gate_count = gates,
            .block_count = block_count,
            .previous_h = previous_h,
            .gates = {Gate{.source = previous_h, .target = input, .d_source = h},
                      Gate{.source = previous_h, .target = forget, .d_source = h},
                      Gate{.source = previous_h, .target = candidate, .d_source = h},
                      Gate{.source = previous_h, .target = output, .d_source = h}},
            .stages = {Stage{.gates = {0, gates}}}};
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/lstm.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern {

/// An LSTM over a step or a sequence, in float, double or Eigen::bfloat16.
template <class T>
using LstmCell = RnnCell<T, detail::LstmEquations>;

TRAINKERN_DETAIL_PRECOMPILED(class RnnCell<float, detail::LstmEquations>);

}  // namespace trainkern
