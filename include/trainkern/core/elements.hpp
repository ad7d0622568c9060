#pragma once

// Loops over arrays of gradients, in standard C++. Pieces of a fixed size are what compilers vectorise under -O2.

#include <algorithm>
#include <array>
#include <cstddef>

#include "trainkern/core/types.hpp"

namespace trainkern::detail {

/// A sum of more terms is added up in runs of this many, and then the runs are. One long sum in float would lose its
/// later terms to rounding. This one is within 0.1% for up to 200 million terms of one sign.
inline constexpr Index longest_run = 8192;

/// The sum of the squares, in double and in a fixed order.
template <class T>
TRAINKERN_DETAIL_NOINLINE double sum_of_squares(const T* values, Index count) {
  std::array<double, 8> sums{};  // independent, so that the additions overlap
  const auto add = [&](std::size_t lane, double x) { sums[lane] += x * x; };
  const T* const end = values + count;
  for (; end - values >= 8; values += 8) {
    for (std::size_t lane = 0; lane < 8; ++lane) add(lane, values[lane]);
  }
  for (; values != end; ++values) add(0, *values);
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

/// to += factor * from. A factor of 1 gives the bits of a plain sum.
template <class T>
void add_elements(T* to, const T* from, Index count, T factor = 1) {
  constexpr Index piece = 4;
  Index i = 0;
  for (; i + piece <= count; i += piece) {
    T sums[piece];
    for (Index k = 0; k < piece; ++k) sums[k] = to[i + k] + factor * from[i + k];
    for (Index k = 0; k < piece; ++k) to[i + k] = sums[k];
  }
  for (; i < count; ++i) to[i] += factor * from[i];
}

/// As std::copy_n, also between types that convert only when asked to.
template <class From, class To>
void convert_elements(const From* from, Index count, To* to) {
  if constexpr (std::is_same_v<From, To>) {
    std::copy_n(from, count, to);
  } else {
    std::transform(from, from + count, to, [](From value) { return static_cast<To>(value); });
  }
}

/// values[i] = change(values[i])
template <class T, class Change>
void change_elements(T* values, Index count, Change change) {
  constexpr Index piece = 16;
  Index i = 0;
  for (; i + piece <= count; i += piece) {
    for (Index k = 0; k < piece; ++k) values[i + k] = change(values[i + k]);
  }
  for (; i < count; ++i) values[i] = change(values[i]);
}

template <class T>
TRAINKERN_DETAIL_NOINLINE void fill_elements(T* values, Index count, T value) {
  change_elements(values, count, [value](T /*old*/) { return value; });
}

template <class T>
TRAINKERN_DETAIL_NOINLINE void scale_elements(T* values, Index count, double factor) {
  change_elements(values, count, [scale = static_cast<T>(factor)](T value) { return value * scale; });
}

/// Holds each value within plus and minus `limit`. NaN stays.
template <class T>
TRAINKERN_DETAIL_NOINLINE void clamp_elements(T* values, Index count, double limit) {
  change_elements(values, count, [high = static_cast<T>(limit)](T value) { return std::clamp(value, -high, high); });
}

/// Whether test(value) holds for any.
template <class T, class Test>
bool any_element(const T* values, Index count, Test test) {
  constexpr Index piece = 16;
  if (count > 0 && test(values[0])) return true;
  Index i = 0;
  for (; i + piece <= count; i += piece) {
    int found = 0;
    for (Index k = 0; k < piece; ++k) found |= static_cast<int>(test(values[i + k]));
    if (found != 0) return true;
  }
  for (; i < count; ++i) {
    if (test(values[i])) return true;
  }
  return false;
}

}  // namespace trainkern::detail
