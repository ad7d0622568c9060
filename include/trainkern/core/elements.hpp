#pragma once

// Loops over arrays of gradients, in standard C++.

#include <array>
#include <cstddef>

#include "trainkern/core/types.hpp"

namespace trainkern::detail {

/// The sum of the squares, in double and in a fixed order.
template <class T>
double sum_of_squares(const T* values, Index count) {
  std::array<double, 8> sums{};  // independent, so that the additions overlap
  const auto add = [&](std::size_t lane, double x) { sums[lane] += x * x; };
  const T* const end = values + count;
  for (; end - values >= 8; values += 8) {
    for (std::size_t lane = 0; lane < 8; ++lane) add(lane, values[lane]);
  }
  for (; values != end; ++values) add(0, *values);
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

/// to += from. Pieces of a fixed size are what compilers vectorise under -O2.
template <class T>
void add_elements(T* to, const T* from, Index count) {
  constexpr Index piece = 4;
  Index i = 0;
  for (; i + piece <= count; i += piece) {
    T sums[piece];
    for (Index k = 0; k < piece; ++k) sums[k] = to[i + k] + from[i + k];
    for (Index k = 0; k < piece; ++k) to[i + k] = sums[k];
  }
  for (; i < count; ++i) to[i] += from[i];
}

template <class T>
void scale_elements(T* values, Index count, double factor) {
  for (Index i = 0; i < count; ++i) values[i] *= static_cast<T>(factor);
}

}  // namespace trainkern::detail
