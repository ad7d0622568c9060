#pragma once

#include <algorithm>
#include <cmath>

#include "trainkern/core/activation.hpp"

namespace trainkern::test {

template <class T>
T plain_activation(Activation activation, T x) {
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

}  // namespace trainkern::test
