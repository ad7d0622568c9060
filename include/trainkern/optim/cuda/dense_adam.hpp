#pragma once

#include "trainkern/sparse/cuda/lazy_optimizer.hpp"

namespace trainkern::cuda {

/// Adam on every element of one matrix that the caller owns, such as a parameter, or all of them in one row.
///
/// The update is LazyAdam's, with every row named.
template <class T>
class DenseAdam : public detail::gpu::Optimizer<T, detail::AdamRule> {
 public:
  /// Throws Error on a bad option, or a size that is negative, overflows or cannot be allocated.
  DenseAdam(Index rows, Index cols, const AdamOptions& options = {})
      : detail::gpu::Optimizer<T, detail::AdamRule>(rows, cols, options, "cuda::DenseAdam") {}

  /// table and grads are rows x cols. Throws Error on another shape or an overlap. A gradient that is not finite stops
  /// the call.
  void step(MatrixView<T> table, MatrixView<const float> grads, const Context& context = {}) {
    using namespace detail::gpu;
    using Plan = StepPlan<detail::AdamRule>;
    Call call("cuda::DenseAdam::step", context);
    const DenseGradient gradient{unwrap(grads)};
    const auto weights = this->checked_table(call.check, table, this->rows(), gradient.values);
    Plan* plan = nullptr;
    call.allocate([&](detail::Arena& arena) { plan = arena.take<Plan>(1); });
    this->start_step(call, gradient, plan);
    const UpdateAll<Element<T>, detail::AdamRule> kernel{.table = weights, .gradient = gradient, .step_plan = plan};
    for_fragments(call, this->rows(), this->cols(), kernel);
  }
};

}  // namespace trainkern::cuda
