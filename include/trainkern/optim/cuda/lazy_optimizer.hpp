#pragma once

#include <string_view>

#include "trainkern/sparse/cuda/lazy_adam.hpp"
#include "trainkern/sparse/rowwise_adagrad_rule.hpp"
#include "trainkern/sparse/sgd_rule.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/rowwise_adagrad.inl"
#include "trainkern/simd/cuda/for_device.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/sgd.inl"
#include "trainkern/simd/cuda/for_device.inl"

namespace trainkern::cuda {

using trainkern::RowwiseAdagradOptions;
using trainkern::SgdOptions;

/// LazyAdam under any rule: Options is AdamOptions, RowwiseAdagradOptions or SgdOptions.
template <class T, class Options>
class LazyOptimizer : public detail::gpu::TableOptimizer<T, detail::RuleFor<Options>> {
  using Rule = detail::RuleFor<Options>;

 public:
  /// Throws Error on a bad option, or a size that is negative, overflows or cannot be allocated.
  LazyOptimizer(Index rows, Index cols, const Options& options = {})
      : detail::gpu::TableOptimizer<T, Rule>(rows, cols, options, own_names) {}

  /// As on the host.
  [[nodiscard]] MatrixView<float> slot(std::string_view name) { return named(name); }
  [[nodiscard]] MatrixView<const float> slot(std::string_view name) const { return named(name); }

 private:
  static constexpr detail::TableOptimizerNames own_names{.name = "cuda::LazyOptimizer",
                                                         .step = "cuda::LazyOptimizer::step",
                                                         .set_padding_rows = "cuda::LazyOptimizer::set_padding_rows",
                                                         .set_options = "cuda::LazyOptimizer::set_options",
                                                         .set_learning_rate = "cuda::LazyOptimizer::set_learning_rate",
                                                         .set_step_count = "cuda::LazyOptimizer::set_step_count"};

  [[nodiscard]] MatrixView<float> named(std::string_view name) const {
    return this->slot_view(Rule::kind.slot_named({"cuda::LazyOptimizer::slot"}, name));
  }
};

}  // namespace trainkern::cuda
