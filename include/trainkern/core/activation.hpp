#pragma once

#include "trainkern/core/compiler.hpp"

namespace trainkern {

/// A function of each element.
enum class Activation {
  tanh,
  sigmoid,
  relu,          ///< Its slope at 0 is 0.
  hard_sigmoid,  ///< clip(x / 6 + 1 / 2, 0, 1)
  linear,
  gelu,       ///< x (1 + erf(x / sqrt(2))) / 2
  gelu_tanh,  ///< x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2
  silu        ///< x sigmoid(x)
};

namespace detail {

/// Whether it is x times a sigmoid of some kind. The slopes of all others follow from their values.
constexpr bool is_self_gated(Activation activation) {
  return activation == Activation::gelu || activation == Activation::gelu_tanh || activation == Activation::silu;
}

/// gelu_tanh(x) is x sigmoid(x (linear + cubic x^2)).
struct GeluTanh {
  static constexpr double linear = 1.5957691216057308, cubic = 0.044715 * linear;
};

/// The slope of an activation that is not self-gated, where its value is y.
template <class T>
TRAINKERN_DETAIL_HOST_DEVICE T slope(Activation activation, T y) {
  switch (activation) {
    case Activation::tanh:
      return 1 - y * y;
    case Activation::sigmoid:
      return y * (1 - y);
    case Activation::relu:
      return y > 0 ? T{1} : T{0};
    case Activation::hard_sigmoid:
      return y > T{0} && y < T{1} ? T{1} / 6 : T{0};
    default:
      return 1;
  }
}

}  // namespace detail
}  // namespace trainkern
