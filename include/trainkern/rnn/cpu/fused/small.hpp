#pragma once

// Evaluation of a small cell for a few samples, where a step takes less time than the calls of the general loop.
//
// One kernel takes a sample through all its steps, with its record and state on the stack. The sums have the order, and
// so the bits, of the general loop's.

#include <algorithm>

#include "trainkern/core/elements.hpp"
#include "trainkern/rnn/cpu/fused/gates.hpp"
#include "trainkern/rnn/cpu/fused/small_weights.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/small.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Whether the small loop is the faster one. It reads every weight again for each sample and step, while the general
/// loop reads them once for all samples, and the input weights once for many steps.
template <class T>
bool suits_small_loop(const SmallWeights<T>& cell, Index steps, Index batch) {
  constexpr Index max_weights_fetched_again = Index{1} << 13;
  const Layout& layout = cell.layout;
  if (cell.strips.size() == 0) return false;
  if (batch > 1) return cell.work_per_record() <= max_weights_fetched_again / batch;
  return steps == 1 || layout.inputs * cell.padded_columns <= max_weights_fetched_again;
}

template <class Equations, class T>
void evaluate_small(const SmallWeights<Compute<T>>& cell, const RnnForward<T>& arguments, const Context& context) {
  const auto evaluate = [&](Range samples) {
    const FlushSubnormals flush;
    for (Index b = samples.begin; b < samples.end; ++b)
      dispatch(context.isa, [&](auto target) { evaluate_sample<Equations>(target, cell, arguments, b); });
  };
  const Index batch = arguments.x.batch();
  if (batch <= 1) return evaluate({0, batch});
  const Index work = arguments.x.steps() * batch * cell.work_per_record();
  for_each_share(context, {.size = batch, .tasks = std::min(batch, task_count(context, work, product_task_size))},
                 evaluate);
}

}  // namespace trainkern::detail
