#pragma once

#include <algorithm>
#include <cmath>

#include "trainkern/rnn/layout.hpp"
#include "trainkern/simd/portable.hpp"

namespace trainkern::detail {

template <class T>
TRAINKERN_DETAIL_NOINLINE T activate(Activation activation, T x) {
  switch (activation) {
    case Activation::tanh:
      return std::tanh(x);
    case Activation::sigmoid:
      return 1 / (1 + std::exp(-x));
    case Activation::relu:
      return std::max(x, T{0});
    case Activation::hard_sigmoid:
      return std::clamp(x / 6 + T{0.5}, T{0}, T{1});
    case Activation::linear:
      break;
  }
  return x;
}

/// The slope of an activation where its value is y.
template <class T>
TRAINKERN_DETAIL_NOINLINE T slope(Activation activation, T y) {
  switch (activation) {
    case Activation::tanh:
      return 1 - y * y;
    case Activation::sigmoid:
      return y * (1 - y);
    case Activation::relu:
      return y > 0 ? T{1} : T{0};
    case Activation::hard_sigmoid:
      return y > T{0} && y < T{1} ? T{1} / 6 : T{0};
    case Activation::linear:
      break;
  }
  return 1;
}

namespace portable {

/// What a cell's equations see of one unit of one sample, in the standard backend. GateLanes is the fused twin.
template <class T>
struct PlainUnit {
  const Layout& layout;
  T* record;
  T* carried;
  const T* biases;

  [[nodiscard]] T get(int block) const { return record[layout.offset_of(block)]; }
  void set(int block, T value) const { record[layout.offset_of(block)] = value; }
  /// The products in a block, plus their biases.
  [[nodiscard]] T sum(int block) const { return get(block) + biases[layout.offset_of(block)]; }

  [[nodiscard]] T state(int block) const { return carried[layout.offset_of(block)]; }
  void set_state(int block, T value) const { carried[layout.offset_of(block)] = value; }
  void clear_state(int block) const { set_state(block, 0); }

  /// The recurrent activation and the activation, and their slopes in terms of their values.
  [[nodiscard]] T recurrent_activation(T x) const { return activate(layout.options.recurrent_activation, x); }
  [[nodiscard]] T activation(T x) const { return activate(layout.options.activation, x); }
  [[nodiscard]] T recurrent_slope(T y) const { return slope(layout.options.recurrent_activation, y); }
  [[nodiscard]] T activation_slope(T y) const { return slope(layout.options.activation, y); }
};

}  // namespace portable
}  // namespace trainkern::detail
