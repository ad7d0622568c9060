#pragma once

#include "trainkern/rnn/cell.hpp"

namespace trainkern::detail {

struct LstmEquations {
  static constexpr CellNames names{.cell = "LstmCell",
                                   .set_weights = "LstmCell::set_weights",
                                   .forward = "LstmCell::forward",
                                   .backward = "LstmCell::backward"};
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

TRAINKERN_DETAIL_PRECOMPILED(class detail::RnnCell<float, detail::LstmEquations>);

/// An LSTM over a step or a sequence, in float, double or Eigen::bfloat16. Its members are those of detail::RnnCell.
template <class T>
class LstmCell : public detail::RnnCell<T, detail::LstmEquations> {
 public:
  using detail::RnnCell<T, detail::LstmEquations>::RnnCell;
};

}  // namespace trainkern
