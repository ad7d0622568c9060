#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <random>

#include "trainkern/core/views.hpp"

namespace trainkern::test {

/// Seeded draws for property tests.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t bits() { return engine_(); }
  /// In [low, high].
  Index between(Index low, Index high) {
    return low + static_cast<Index>(bits() % static_cast<std::uint64_t>(high - low + 1));
  }
  /// In [-1, 1).
  double real() { return static_cast<double>(bits() >> 11) * 0x1p-52 - 1; }
  bool chance(double probability) { return (real() + 1) / 2 < probability; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[bits() % choices.size()];
  }

  /// Uniform in [-scale, scale).
  template <class T = float>
  Matrix<T> matrix(Index rows, Index cols, double scale = 1) {
    Matrix<T> result(rows, cols);
    std::generate_n(result.data(), result.size(),
                    [&] { return static_cast<T>(static_cast<Compute<T>>(scale * real())); });
    return result;
  }

 private:
  std::mt19937_64 engine_;
};

/// For outputs and padding, so that an element that is left out, or read by mistake, shows.
template <class T = float>
Matrix<T> nans(Index rows, Index cols) {
  Matrix<T> result(rows, cols);
  std::fill_n(result.data(), result.size(), std::numeric_limits<T>::quiet_NaN());
  return result;
}

/// A copy of a matrix or matrix view, in another scalar type.
template <class To, class Source>
Matrix<To> converted(const Source& source) {
  const auto view = detail::read_matrix(source);
  Matrix<To> result(view.rows(), view.cols());
  for (Index r = 0; r < view.rows(); ++r) {
    for (Index c = 0; c < view.cols(); ++c) {
      result(r, c) =
          static_cast<To>(static_cast<Compute<To>>(static_cast<Compute<detail::ScalarOf<Source>>>(view(r, c))));
    }
  }
  return result;
}

inline testing::AssertionResult close_doubles(const Matrix<double>& actual, const Matrix<double>& expected,
                                              double tolerance) {
  if (actual.rows() != expected.rows() || actual.cols() != expected.cols()) {
    return testing::AssertionFailure() << actual.rows() << " x " << actual.cols() << " against " << expected.rows()
                                       << " x " << expected.cols();
  }
  double largest = 0;
  for (Index i = 0; i < expected.size(); ++i) largest = std::max(largest, std::abs(expected(i)));
  for (Index i = 0; i < expected.size(); ++i) {
    if (std::abs(actual(i) - expected(i)) <= tolerance * largest) continue;
    return testing::AssertionFailure() << "(" << i / actual.cols() << ", " << i % actual.cols() << ") is " << actual(i)
                                       << ", not " << expected(i) << " within " << tolerance * largest;
  }
  return testing::AssertionSuccess();
}

/// max |actual - expected| <= tolerance * max |expected|, for matrices or matrix views. NaN fails.
template <class Actual, class Expected>
testing::AssertionResult close(const Actual& actual, const Expected& expected, double tolerance) {
  return close_doubles(converted<double>(actual), converted<double>(expected), tolerance);
}

template <class Actual, class Expected>
testing::AssertionResult same_bits(const Actual& actual, const Expected& expected) {
  const auto a = detail::read_matrix(actual);
  const decltype(a) b = detail::read_matrix(expected);
  if (a.rows() != b.rows() || a.cols() != b.cols()) return testing::AssertionFailure() << "the shapes differ";
  for (Index r = 0; r < a.rows() && a.cols() > 0; ++r) {
    const auto bytes = static_cast<std::size_t>(a.cols()) * sizeof(*a.data());
    if (std::memcmp(&a(r, 0), &b(r, 0), bytes) != 0) return testing::AssertionFailure() << "row " << r << " differs";
  }
  return testing::AssertionSuccess();
}

}  // namespace trainkern::test
