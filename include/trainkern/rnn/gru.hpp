#pragma once

#include "trainkern/rnn/cell.hpp"

namespace trainkern::detail {

struct GruEquations {
  static constexpr CellNames names{"GruCell", "GruCell::set_weights", "GruCell::forward", "GruCell::backward"};
  static constexpr int gates = 3;
  static constexpr bool has_c = false;

  /// around_reset is the candidate's recurrent product, which r scales; or, without reset_after, its operand r * h.
  enum Block { update, reset, candidate, around_reset, previous_h, block_count };

  /// Without reset_after, the candidate's product has to wait for r, which splits the step in two.
  enum Stage { whole, reset_only, after_reset };

  static Wiring wiring(const RnnOptions& options) {
    if (options.reset_after) {
      return {gates,
              block_count,
              previous_h,
              true,
              {{{update, previous_h}, {reset, previous_h}, {around_reset, previous_h}}}};
    }
    return {gates,
            block_count,
            previous_h,
            false,
            {{{update, previous_h, 0, reset_only},
              {reset, previous_h, 0, reset_only},
              {candidate, around_reset, 1, after_reset}}}};
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/gru.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern {

/// A GRU over a step or a sequence, in float or double. rnn/cell.hpp documents its functions.
template <class T>
class GruCell : public detail::RnnCell<T, detail::GruEquations> {
 public:
  using detail::RnnCell<T, detail::GruEquations>::RnnCell;
};

}  // namespace trainkern
