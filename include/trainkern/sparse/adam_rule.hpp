#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "trainkern/sparse/adam_options.hpp"
#include "trainkern/sparse/cpu/update.hpp"

namespace trainkern::detail {

/// 1 - beta^t for any t, from a table for each hexadecimal digit of t.
///
/// std::pow would cost more than a short row's whole update. Combining complements also cancels nothing,
/// however near to 1 beta is.
class PowerComplement {
 public:
  TRAINKERN_DETAIL_NOINLINE explicit PowerComplement(double beta) {
    double unit = 1 - beta;
    for (auto& digits : places_) {
      digits[0] = 0;
      for (std::size_t digit = 1; digit < 16; ++digit) digits[digit] = combine(digits[digit - 1], unit);
      unit = combine(digits[8], digits[8]);
    }
  }

  TRAINKERN_DETAIL_HOST_DEVICE double operator()(std::uint64_t t) const {
    double result = combine(places_[0][t % 16], places_[1][t / 16 % 16]);
    for (std::size_t place = 2; place < 16 && t >> 4 * place != 0; ++place)
      result = combine(result, places_[place][(t >> 4 * place) % 16]);
    return result;
  }

 private:
  /// 1 - x y, from 1 - x and 1 - y.
  TRAINKERN_DETAIL_HOST_DEVICE static double combine(double a, double b) { return a + b * (1 - a); }

  double places_[16][16];
};

/// Adam as an update rule: its options, and the scalars of its update, worked out in double.
class AdamRule {
 public:
  using Options = AdamOptions;
  enum Slot : std::size_t { momentum, velocity };
  static constexpr RuleKind kind{
      .name = "Adam", .slot_names = {"momentum", "velocity"}, .most_slots = 2, .has_row_counts = true};

  /// 1 - beta1^t, and the square root of 1 - beta2^t.
  struct BiasFactors {
    std::int64_t t = 0;
    double first = 0, root_of_second = 0;
  };

  explicit AdamRule(const AdamOptions& options) : options_(options), first_(options.beta1), second_(options.beta2) {}

  static void check_options(const Check& check, const AdamOptions& options) { checked(check, options); }

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE const AdamOptions& options() const { return options_; }
  [[nodiscard]] static std::size_t slot_count() { return 2; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE bool counts_rows() const {
    return options_.bias_correction == BiasCorrection::per_row;
  }

  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE TRAINKERN_DETAIL_HOST_DEVICE BiasFactors bias_factors(std::int64_t t) const {
    const auto power = static_cast<std::uint64_t>(t);
    return {.t = t, .first = first_(power), .root_of_second = std::sqrt(second_(power))};
  }

  /// The size of a step does not follow that of the gradient.
  [[nodiscard]] static double gradient_limit(const RuleStep& /*step*/, double /*largest_weight*/) { return HUGE_VAL; }

  /// Calls visit(name, field) for each option that a checkpoint holds, under its name there.
  template <class SomeOptions, class Visit>
  static void for_each_option(SomeOptions& options, const Visit& visit) {
    visit("learning_rate", options.learning_rate);
    visit("beta1", options.beta1);
    visit("beta2", options.beta2);
    visit("epsilon", options.epsilon);
    visit("weight_decay", options.weight_decay);
    visit("bias_correction", options.bias_correction);
    visit("epsilon_mode", options.epsilon_mode);
    visit("rounding_seed", options.rounding_seed);
  }

 private:
  AdamOptions options_;
  PowerComplement first_, second_;
};

template <>
struct RuleWith<AdamOptions> {
  using type = AdamRule;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/adam.inl"
#include "trainkern/simd/for_each_isa.inl"
