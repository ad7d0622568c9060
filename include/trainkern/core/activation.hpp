#pragma once

#include "trainkern/core/compiler.hpp"

namespace trainkern {

/// hard_sigmoid is clip(x / 6 + 1 / 2, 0, 1). The slope of relu at 0 is 0.
enum class Activation { tanh, sigmoid, relu, hard_sigmoid, linear };

namespace detail {

/// The slope of an activation where its value is y.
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
    case Activation::linear:
      break;
  }
  return 1;
}

}  // namespace detail
}  // namespace trainkern
