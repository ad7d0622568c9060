#pragma once

// The host's argument structs, with views and masks of the device. Weights and states are float.

#include <concepts>
#include <span>

#include "trainkern/dropout/cuda/mask.hpp"
#include "trainkern/rnn/arguments.hpp"

namespace trainkern {
namespace cuda {

using trainkern::RnnOptions;

/// As trainkern::RnnWeights, over device memory.
template <class T>
struct RnnWeights {
  MatrixView<T> kernel = {}, recurrent_kernel = {};
  VectorView<T> bias = {}, recurrent_bias = {};

  template <std::same_as<const T> Const>
  operator RnnWeights<Const>() const {
    return {kernel, recurrent_kernel, bias, recurrent_bias};
  }
};

/// As trainkern::RnnForward, over device memory.
template <class T>
struct RnnForward {
  SequenceView<const T> x = {};
  SequenceView<T> y = {};
  MatrixView<const float> h0 = {}, c0 = {};
  MatrixView<float> h = {}, c = {};
  VectorView<const int> lengths = {};
  SequenceView<const bool> valid = {}, reset = {};
  std::span<const DropoutMask> input_masks = {}, recurrent_masks = {};
  bool training = true;
};

/// As trainkern::RnnBackward, over device memory.
template <class T>
struct RnnBackward {
  SequenceView<const T> d_y = {};
  SequenceView<T> d_x = {};
  MatrixView<const float> d_h = {}, d_c = {};
  MatrixView<float> d_h0 = {}, d_c0 = {};
  RnnWeights<float> d_weights = {};
};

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
          .reset = unwrap(a.reset)};
}

template <class T>
RnnBackward<Element<T>> unwrap(const cuda::RnnBackward<T>& a) {
  return {.d_y = unwrap(a.d_y),
          .d_x = unwrap(a.d_x),
          .d_h = unwrap(a.d_h),
          .d_c = unwrap(a.d_c),
          .d_h0 = unwrap(a.d_h0),
          .d_c0 = unwrap(a.d_c0),
          .d_weights = unwrap(a.d_weights)};
}

}  // namespace detail::gpu
}  // namespace trainkern
