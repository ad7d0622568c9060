#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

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
    case Activation::gelu:
      return x * std::erfc(-x / std::numbers::sqrt2_v<T>) / 2;
    case Activation::gelu_tanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<T>) * (x + static_cast<T>(0.044715) * x * x * x))) / 2;
    case Activation::silu:
      return x / (1 + std::exp(-x));
    case Activation::linear:
      break;
  }
  return x;
}

inline double plain_slope(Activation activation, double x) {
  const double root = std::sqrt(2 / std::numbers::pi);
  if (activation == Activation::gelu)
    return (std::erfc(-x / std::numbers::sqrt2) + x * root * std::exp(-x * x / 2)) / 2;
  if (activation == Activation::gelu_tanh) {
    const double t = std::tanh(root * (x + 0.044715 * x * x * x));
    return (1 + t + x * (1 - t * t) * root * (1 + 3 * 0.044715 * x * x)) / 2;
  }
  if (activation == Activation::silu) {
    const double s = plain_activation(Activation::sigmoid, x);
    return s * (1 + x * (1 - s));
  }
  return detail::slope(activation, plain_activation(activation, x));
}

struct NamedActivation {
  const char* name;
  Activation activation;
};

/// Those that have stored cases.
inline constexpr NamedActivation torch_activations[]{
    {"relu", Activation::relu}, {"gelu", Activation::gelu}, {"gelu_tanh", Activation::gelu_tanh},
    {"silu", Activation::silu}, {"tanh", Activation::tanh}, {"sigmoid", Activation::sigmoid}};

inline constexpr Activation all_activations[]{Activation::tanh,         Activation::sigmoid, Activation::relu,
                                              Activation::hard_sigmoid, Activation::linear,  Activation::gelu,
                                              Activation::gelu_tanh,    Activation::silu};

}  // namespace trainkern::test
