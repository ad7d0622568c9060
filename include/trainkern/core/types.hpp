#pragma once

#include <concepts>
#include <limits>
#include <type_traits>

#include "trainkern/core/eigen.hpp"
#include "trainkern/core/error.hpp"

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "trainkern needs IEEE arithmetic for its exact results and NaN checks: compile this file without -ffast-math"
#endif

namespace trainkern {

/// The signed type of all sizes, positions and strides.
using Index = Eigen::Index;

/// The layout that the library works in: one sample is one row.
template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

namespace detail {

template <class T>
concept SixteenBit = std::same_as<T, Eigen::half> || std::same_as<T, Eigen::bfloat16>;

template <class T>
concept FullPrecision = std::same_as<T, float> || std::same_as<T, double>;

template <class T>
concept Real = SixteenBit<T> || FullPrecision<T>;

template <class T>
inline constexpr Index size_of = static_cast<Index>(sizeof(T));

struct Range {
  Index begin = 0, end = 0;
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index size() const { return end - begin; }
};

/// std::min, std::max and std::numeric_limits, for equations that a GPU compiles too.
template <class T>
TRAINKERN_DETAIL_HOST_DEVICE constexpr T min_of(T a, T b) {
  return b < a ? b : a;
}
template <class T>
TRAINKERN_DETAIL_HOST_DEVICE constexpr T max_of(T a, T b) {
  return a < b ? b : a;
}
template <class T>
struct Limits {
  static constexpr T smallest_normal = std::numeric_limits<T>::min(), epsilon = std::numeric_limits<T>::epsilon();
  static constexpr T lowest = std::numeric_limits<T>::lowest(), largest = std::numeric_limits<T>::max();
  static constexpr T infinity = std::numeric_limits<T>::infinity();
};

TRAINKERN_DETAIL_HOST_DEVICE constexpr Index ceil_div(Index n, Index divisor) {
  return n / divisor + (n % divisor > 0 ? 1 : 0);
}
constexpr Index round_up(Index n, Index multiple) { return ceil_div(n, multiple) * multiple; }

/// a * b for sizes that are not negative. Throws Error if that overflows.
TRAINKERN_DETAIL_NOINLINE inline Index checked_product(const FunctionName& function, Index a, Index b) {
  constexpr int half_of_bits = std::numeric_limits<Index>::digits / 2;
  const bool both_small = ((a | b) >> half_of_bits) == 0;  // spares the division
  if (!both_small && b != 0 && a > std::numeric_limits<Index>::max() / b)
    fail(function, "the size ", a, " x ", b, " overflows");
  return a * b;
}

}  // namespace detail

/// The type that arithmetic on T is done in. The 16-bit types, Eigen's or CUDA's, are storage only.
template <class T>
using Compute = std::conditional_t<sizeof(T) == 2, float, std::remove_const_t<T>>;

namespace detail {

/// The largest finite value of T.
template <Real T>
constexpr double largest_value() {
  if (std::is_same_v<T, Eigen::half>) return 0x1.FFCp15;
  if (std::is_same_v<T, Eigen::bfloat16>) return 0x1.FEp127;
  return std::numeric_limits<Compute<T>>::max();
}

}  // namespace detail
}  // namespace trainkern
