#pragma once

// The fused backend, made to take paths that a cell would not choose for this shape, or on this CPU.

#include "rnn/problem.hpp"

namespace trainkern::test {

/// It skips wherever there is a mask.
template <class T = float>
Tensors solve_skipping(const Problem& problem, const Context& context,
                       const detail::OperandFormat& format = detail::operand_format<float>(Isa::portable)) {
  using namespace detail;
  Arguments<T> arguments(problem);
  FusedCell<float> cell;
  cell.always_skips = true;
  const auto set_weights = [&]<class Equations>(Equations /*cell*/) {
    const Layout layout{Equations::wiring(problem.options), problem.inputs, problem.units, 0, problem.options};
    cell.set_weights<Equations>(layout, arguments.weights(), format, context);
  };
  problem.is_lstm ? set_weights(LstmEquations{}) : set_weights(GruEquations{});

  Recording<float> tape;
  Workspace workspace;
  RnnForward<T> forward = arguments.forward();
  if (!problem.training) forward.input_masks = forward.recurrent_masks = {};
  FusedForward<T>(cell, forward, problem.training ? &tape : nullptr, context).run(workspace);
  if (problem.training) FusedBackward<T>(cell, arguments.backward(), tape, context).run(workspace);
  return arguments.results();
}

}  // namespace trainkern::test
