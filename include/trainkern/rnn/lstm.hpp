#pragma once

#include "trainkern/rnn/cell.hpp"

namespace trainkern::detail {

struct LstmEquations {
  static constexpr CellNames names{"LstmCell", "LstmCell::set_weights", "LstmCell::forward", "LstmCell::backward"};
  static constexpr int gates = 4;
  static constexpr bool has_c = true;

  enum Block { input, forget, candidate, output, previous_h, previous_c, block_count };

  static Wiring wiring(const RnnOptions& /*options*/) {
    return {gates,
            block_count,
            previous_h,
            false,
            {{{input, previous_h}, {forget, previous_h}, {candidate, previous_h}, {output, previous_h}}}};
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/lstm.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern {

/// An LSTM over a step or a sequence, in float or double. rnn/cell.hpp documents its functions.
template <class T>
class LstmCell : public detail::RnnCell<T, detail::LstmEquations> {
 public:
  using detail::RnnCell<T, detail::LstmEquations>::RnnCell;
};

}  // namespace trainkern
