#pragma once

// Adam's state between the host and the device. Checkpoints hold the host's, so either side can resume the other's run.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "trainkern/optim/cuda/dense_adam.hpp"
#include "trainkern/optim/module_optimizer.hpp"

namespace trainkern {
namespace detail {

struct SlotTransfer {
  template <class Device>
  static constexpr bool is_lazy = requires(Device& device) {
    device.row_counts();
  };

  template <class Device>
  static void upload(const AnyOptimizer& host, const AnyParameter& parameter, Device& device,
                     const cuda::Context& context) {
    const gpu::Call call("cuda::upload_state", context);
    check_shape(call.check, parameter, device);
    const ParameterState* const state = host.find_state(parameter);
    const std::int64_t step_count = state != nullptr ? state->step_count : 0;
    const Slots* const slots = step_count > 0 ? &state->slots : nullptr;
    device.set_step_count(step_count, context);
    if (slots != nullptr) {
      cuda::upload(slots->view<const float>(AdamRule::momentum), device.momentum(), context);
      cuda::upload(slots->view<const float>(AdamRule::velocity), device.velocity(), context);
    } else {
      cuda::zero(device.momentum(), context);
      cuda::zero(device.velocity(), context);
    }
    if constexpr (is_lazy<Device>) upload_row_counts(slots, step_count, device, context);
    gpu::wait_for(call.check, context.stream);
  }

  template <class Device>
  static void download(const Device& device, AnyOptimizer& host, const AnyParameter& parameter,
                       const cuda::Context& context) {
    gpu::Call call("cuda::download_state", context);
    check_shape(call.check, parameter, device);
    call.synchronize();
    const std::int64_t step_count = device.step_count(context);
    ParameterState& state = host.state_of(parameter);
    if (step_count == 0) return state.start_afresh();

    constexpr bool lazy = is_lazy<Device>;
    state.identity.token.reset();
    Slots& slots = state.slots;
    slots.reserve(AdamRule::slot_count(), lazy ? SlotLayout::by_row : SlotLayout::by_slot);
    if constexpr (lazy) {
      slots.reserve_row_counts();
      cuda::download(device.row_counts(), slots.row_counts(), context);
    } else if (counts_rows(device)) {
      count_dense_steps(slots.row_counts(), state.step_count, step_count);
    }
    cuda::download(device.momentum(), slots.view<float>(AdamRule::momentum), context);
    cuda::download(device.velocity(), slots.view<float>(AdamRule::velocity), context);
    state.step_count = step_count;
    state.lazy = lazy;
    storage_of(parameter)->gradient->restore(lazy ? GradientKind::sparse : GradientKind::dense);
  }

 private:
  template <class Device>
  static bool counts_rows(const Device& device) {
    return AdamRule(device.options()).counts_rows();
  }

  /// `slots` is null before the first step.
  template <class Device>
  static void upload_row_counts(const Slots* slots, std::int64_t step_count, Device& device,
                                const cuda::Context& context) {
    if (slots != nullptr && slots->row_counts().size() > 0)
      return cuda::upload(slots->row_counts(), device.row_counts(), context);
    // The host keeps no counts before its first lazy step. Any steps so far have updated every row.
    const std::vector<std::int64_t> counts(static_cast<std::size_t>(device.rows()),
                                           counts_rows(device) ? step_count : 0);
    cuda::upload(VectorView<const std::int64_t>(counts), device.row_counts(), context);
  }

  /// The device's dense steps have updated every row, as the host's would have.
  static void count_dense_steps(VectorView<std::int64_t> counts, std::int64_t steps_before, std::int64_t steps_now) {
    for (std::int64_t& count : counts) {
      const std::int64_t missed = steps_before - std::clamp<std::int64_t>(count, 0, steps_before);
      count = std::max<std::int64_t>(steps_now - missed, 0);
    }
  }

  template <class Device>
  static void check_shape(const Check& check, const AnyParameter& parameter, const Device& device) {
    const ParameterStorage& storage = *storage_of(parameter);
    check.that(storage.dtype != Dtype::f64, "the parameter is double, which the GPU's kernels do not take");
    check.that(storage.rows == device.rows() && storage.cols == device.cols(), "the parameter is ", storage.rows, " x ",
               storage.cols, ", but the device's optimizer is for ", device.rows(), " x ", device.cols());
  }
};

}  // namespace detail

namespace cuda {

/// Gives a DenseAdam or a LazyAdam the moments and counts that the host's Adam has for a parameter, and waits.
///
/// The options and the weights are the caller's to copy. Throws Error if the shapes differ or T is double.
template <class T, class DeviceAdam>
void upload_state(const Adam& from, const Parameter<T>& parameter, DeviceAdam& to, const Context& context = {}) {
  detail::SlotTransfer::upload(from, parameter, to, context);
}

/// Gives the host's Adam the moments and counts of a DenseAdam or a LazyAdam for a parameter, and waits.
///
/// Throws Error if the shapes differ, and whatever synchronize throws. Then nothing has changed.
template <class T, class DeviceAdam>
void download_state(const DeviceAdam& from, Adam& to, const Parameter<T>& parameter, const Context& context = {}) {
  detail::SlotTransfer::download(from, to, parameter, context);
}

}  // namespace cuda
}  // namespace trainkern
