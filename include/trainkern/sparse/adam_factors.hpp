#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "trainkern/sparse/adam_options.hpp"

namespace trainkern::detail {

/// 1 - beta^t for any t, from a table for each hexadecimal digit of t.
///
/// std::pow would cost more than a short row's whole update. Combining complements also cancels nothing,
/// however near to 1 beta is.
class PowerComplement {
 public:
  explicit PowerComplement(double beta) {
    double unit = 1 - beta;
    for (auto& digits : places_) {
      digits[0] = 0;
      for (std::size_t digit = 1; digit < 16; ++digit) digits[digit] = combine(digits[digit - 1], unit);
      unit = combine(digits[8], digits[8]);
    }
  }

  double operator()(std::uint64_t t) const {
    double result = combine(places_[0][t % 16], places_[1][t / 16 % 16]);
    for (std::size_t place = 2; place < 16 && t >> 4 * place != 0; ++place)
      result = combine(result, places_[place][(t >> 4 * place) % 16]);
    return result;
  }

 private:
  /// 1 - x y, from 1 - x and 1 - y.
  static double combine(double a, double b) { return a + b * (1 - a); }

  std::array<std::array<double, 16>, 16> places_;
};

/// The scalars of Adam's update, worked out in double.
class AdamFactors {
 public:
  /// Those that depend on t: w -= step_size * m / (sqrt(v) + epsilon).
  template <class C>
  struct Corrected {
    C step_size, epsilon;
  };

  explicit AdamFactors(const AdamOptions& options) : options_(options), first_(options.beta1), second_(options.beta2) {}

  [[nodiscard]] const AdamOptions& options() const { return options_; }

  /// Epsilon stays a normal number, since a flushed one would give 0 / 0 for a zero gradient.
  template <class C>
  [[nodiscard]] Corrected<C> at(std::int64_t t) const {
    const double root = std::sqrt(second_(static_cast<std::uint64_t>(t)));
    const double epsilon = options_.epsilon * (options_.epsilon_mode == EpsilonMode::torch_adam ? root : 1);
    return {static_cast<C>(options_.learning_rate * root / first_(static_cast<std::uint64_t>(t))),
            std::max(static_cast<C>(epsilon), std::numeric_limits<C>::min())};
  }

 private:
  AdamOptions options_;
  PowerComplement first_, second_;
};

}  // namespace trainkern::detail
