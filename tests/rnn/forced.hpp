#pragma once

// The time loops, made to take paths that a cell would not choose for this shape.

#include "rnn/problem.hpp"

namespace trainkern::test {

/// It skips wherever there is a mask. An LSTM or a GRU in float is hand-fused.
template <class T = float>
Tensors solve_skipping(const Problem& problem, const Context& context) {
  using Equations = typename ForcedCall<T>::Equations;
  const Equations built_in = problem.is_lstm ? Equations::lstm : Equations::gru;
  const auto graph = problem.graph();
  Arguments<T> arguments(problem);
  const ForcedCall<T> call{.equations = problem.definition ? Equations::traced : built_in,
                           .graph = *graph,
                           .options = problem.options,
                           .weights = arguments.named_weights(),
                           .forward = arguments.forward(),
                           .backward = problem.training ? arguments.backward() : RnnBackward<T>()};
  call.run(context);
  return arguments.results();
}

}  // namespace trainkern::test
