#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <random>
#include <utility>
#include <vector>

namespace example {

/// Draws for making and shuffling data. Unlike std's distributions, they are the same in every C++ library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// In [0, 1).
  double unit() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }

  /// In [-limit, limit].
  float within(double limit) { return static_cast<float>(limit * (2 * unit() - 1)); }

  /// Normal around 0, by Box and Muller's method.
  float normal(double deviation) {
    const double radius = deviation * std::sqrt(-2 * std::log(1 - unit()));
    return static_cast<float>(radius * std::cos(2 * std::numbers::pi * unit()));
  }

  /// In [0, n).
  template <class Integer>
  Integer below(Integer n) {
    return static_cast<Integer>(engine_() % static_cast<std::uint64_t>(n));
  }

  template <class T>
  void shuffle(std::vector<T>& values) {
    for (std::size_t n = values.size(); n > 1; --n) std::swap(values[n - 1], values[below(n)]);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace example
