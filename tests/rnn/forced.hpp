#pragma once

// The fused backend, made to take paths that a cell would not choose for this shape, or on this CPU.

#include "rnn/problem.hpp"

namespace trainkern::test {

/// It skips wherever there is a mask.
template <class T = float>
Tensors solve_skipping(const Problem& problem, const Context& context,
                       const detail::OperandFormat& format = detail::operand_format<float>(Isa::portable)) {
  Arguments<T> arguments(problem);
  SkippingCall<T> call{.is_lstm = problem.is_lstm,
                       .options = problem.options,
                       .format = format,
                       .weights = arguments.weights(),
                       .forward = arguments.forward(),
                       .backward = problem.training ? arguments.backward() : RnnBackward<T>()};
  if (!problem.training) call.forward.input_masks = call.forward.recurrent_masks = {};
  call.run(context);
  return arguments.results();
}

}  // namespace trainkern::test
