#pragma once

// Loops over arrays of gradients, in standard C++. Pieces of a fixed size are what compilers vectorise under -O2.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

#include "trainkern/core/types.hpp"

namespace trainkern::detail {

/// A sum of more terms is added up in runs of this many, and then the runs are. One long sum in float would lose its
/// later terms to rounding. This one is within 0.1% for up to 200 million terms of one sign.
inline constexpr Index longest_run = 8192;

inline constexpr Index most_sum_pieces = 256, least_sum_piece = 4096;

/// The length of the pieces of a sum that threads can share. The count alone decides it.
constexpr Index sum_piece_size(Index count) {
  return std::max(least_sum_piece, round_up(ceil_div(count, most_sum_pieces), 64));
}

/// Adds up sum_of(piece) in order.
template <class SumOf>
double sum_in_pieces(Index count, const SumOf& sum_of) {
  const Index size = sum_piece_size(count);
  double sum = 0;
  for (Index first = 0; first < count; first += size) sum += sum_of(Range{first, std::min(count, first + size)});
  return sum;
}

/// The sum of term(i), in double and in a fixed order.
template <class Term>
double sum_of_terms(Index count, const Term& term) {
  std::array<double, 8> sums{};  // independent, so that the additions overlap
  Index i = 0;
  for (; i + 8 <= count; i += 8) {
    for (std::size_t lane = 0; lane < 8; ++lane) sums[lane] += term(i + static_cast<Index>(lane));
  }
  for (; i < count; ++i) sums[0] += term(i);
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

/// The sum of the squares, in double. Callers give it one piece of sum_in_pieces at a time.
template <class T>
TRAINKERN_DETAIL_NOINLINE double sum_of_squares(const T* values, Index count) {
  return sum_of_terms(count, [values](Index i) { return double{values[i]} * double{values[i]}; });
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

/// It has the signature of scale_elements and clamp_elements, so that an ElementJob can call any of the three.
template <class T>
void zero_elements(T* values, Index count, double /*unused*/) {
  if (count > 0) std::memset(values, 0, static_cast<std::size_t>(count) * sizeof(T));
}

template <class T>
TRAINKERN_DETAIL_NOINLINE void scale_elements(T* values, Index count, double factor) {
  change_elements(values, count, [scale = static_cast<T>(factor)](T value) { return value * scale; });
}

/// Clamps each value to [-limit, limit]. NaN stays.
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
