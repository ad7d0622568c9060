#pragma once

#include "trainkern/sparse/adam_rule.hpp"
#include "trainkern/sparse/cuda/table_optimizer.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/adam.inl"
#include "trainkern/simd/cuda/for_device.inl"

namespace trainkern {
namespace detail::gpu {

/// Gives an Optimizer under AdamRule the names of its slots.
template <class Base>
class WithMoments : public Base {
 public:
  /// rows x cols, writable so that a run can be resumed.
  [[nodiscard]] cuda::MatrixView<float> momentum() { return this->slot_view(AdamRule::momentum); }
  [[nodiscard]] cuda::MatrixView<float> velocity() { return this->slot_view(AdamRule::velocity); }
  [[nodiscard]] cuda::MatrixView<const float> momentum() const { return this->slot_view(AdamRule::momentum); }
  [[nodiscard]] cuda::MatrixView<const float> velocity() const { return this->slot_view(AdamRule::velocity); }

 protected:
  using Base::Base;
};

}  // namespace detail::gpu

namespace cuda {

using trainkern::AdamOptions;

/// The host's LazyAdam, for a table of float or a 16-bit type. It moves but does not copy.
///
/// sparse/cuda/optimizer.hpp and table_optimizer.hpp document its functions.
template <class T>
class LazyAdam : public detail::gpu::WithMoments<detail::gpu::TableOptimizer<T, detail::AdamRule>> {
 public:
  /// Throws Error on a bad option, or a size that is negative, overflows or cannot be allocated.
  LazyAdam(Index rows, Index cols, const AdamOptions& options = {})
      : LazyAdam::WithMoments(rows, cols, options, own_names) {}

 private:
  static constexpr detail::TableOptimizerNames own_names{.name = "cuda::LazyAdam",
                                                         .step = "cuda::LazyAdam::step",
                                                         .set_padding_rows = "cuda::LazyAdam::set_padding_rows",
                                                         .set_options = "cuda::LazyAdam::set_options",
                                                         .set_learning_rate = "cuda::LazyAdam::set_learning_rate",
                                                         .set_step_count = "cuda::LazyAdam::set_step_count"};
};

}  // namespace cuda
}  // namespace trainkern
