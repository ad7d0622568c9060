#pragma once

// The host's argument structs, with views and masks of the device.

#include "trainkern/dropout/cuda/mask.hpp"
#include "trainkern/rnn/arguments.hpp"

namespace trainkern {
namespace detail::gpu {

struct DeviceMemory {
  template <class T>
  using Vector = cuda::VectorView<T>;
  template <class T>
  using Matrix = cuda::MatrixView<T>;
  template <class T>
  using Sequence = cuda::SequenceView<T>;
  using Mask = cuda::DropoutMask;
};

}  // namespace detail::gpu

namespace cuda {

using trainkern::RnnOptions;

/// trainkern::RnnWeights over device memory.
template <class T>
using RnnWeights = trainkern::RnnWeights<T, detail::gpu::DeviceMemory>;

/// trainkern::RnnForward over device memory.
template <class T>
using RnnForward = trainkern::RnnForward<T, detail::gpu::DeviceMemory>;

/// trainkern::RnnBackward over device memory. The weights' gradients are its d_weights.
template <class T>
using RnnBackward = trainkern::RnnBackward<T, detail::gpu::DeviceMemory>;

}  // namespace cuda

namespace detail::gpu {

template <class T>
RnnWeights<T> unwrap(const cuda::RnnWeights<T>& w) {
  return {.kernel = unwrap(w.kernel),
          .recurrent_kernel = unwrap(w.recurrent_kernel),
          .bias = unwrap(w.bias),
          .recurrent_bias = unwrap(w.recurrent_bias)};
}

/// Without the masks.
template <class T>
RnnForward<Element<T>> unwrap(const cuda::RnnForward<T>& a) {
  return {.x = unwrap(a.x),
          .y = unwrap(a.y),
          .h0 = unwrap(a.h0),
          .c0 = unwrap(a.c0),
          .h = unwrap(a.h),
          .c = unwrap(a.c),
          .lengths = unwrap(a.lengths),
          .valid = unwrap(a.valid),
          .reset = unwrap(a.reset),
          .last = unwrap(a.last)};
}

template <class T>
RnnBackward<Element<T>> unwrap(const cuda::RnnBackward<T>& a) {
  return {.d_y = unwrap(a.d_y),
          .d_x = unwrap(a.d_x),
          .d_h = unwrap(a.d_h),
          .d_c = unwrap(a.d_c),
          .d_h0 = unwrap(a.d_h0),
          .d_c0 = unwrap(a.d_c0),
          .d_weights = unwrap(a.d_weights),
          .d_last = unwrap(a.d_last)};
}

}  // namespace detail::gpu
}  // namespace trainkern
