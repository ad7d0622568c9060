#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "trainkern/rules/cpu/update.hpp"

namespace trainkern {

/// What t is in the factors 1 - beta^t: the optimizer's step count, or the number of the row's own updates.
enum class BiasCorrection { global, per_row };

/// Where epsilon is added: to sqrt(v), as TensorFlow and torch.optim.SparseAdam do, or to the bias-corrected
/// sqrt(v), as torch.optim.Adam does.
enum class EpsilonMode { tensorflow, torch_adam };

/// The options of Adam, for dense weights and for tables.
struct AdamOptions {
  double learning_rate = 1e-3;  ///< In [0, 10].
  double beta1 = 0.9;           ///< In [0, 1).
  double beta2 = 0.999;         ///< In [0, 1).
  double epsilon = 1e-8;        ///< In (0, 1]. The default is PyTorch's. TensorFlow's and Keras's is 1e-7.
  double weight_decay = 0;      ///< Finite, 0 or more. First, touched rows get w *= 1 - learning_rate * this.
  BiasCorrection bias_correction = BiasCorrection::global;
  EpsilonMode epsilon_mode = EpsilonMode::tensorflow;
  std::uint64_t rounding_seed = 0;  ///< For the stochastic rounding of 16-bit tables.
  bool check_finite = true;         ///< False saves one read of the gradient, and lets NaN into the weights.

  bool operator==(const AdamOptions&) const = default;
};

namespace detail {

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

  TRAINKERN_DETAIL_NOINLINE static void check_options(const Check& check, const AdamOptions& options) {
    const auto& [rate, beta1, beta2, epsilon, decay, correction, epsilon_mode, seed, check_finite] = options;
    check.range("learning_rate", rate, rate >= 0 && rate <= 10, "[0, 10]");
    check.range("beta1", beta1, beta1 >= 0 && beta1 < 1, "[0, 1)");
    check.range("beta2", beta2, beta2 >= 0 && beta2 < 1, "[0, 1)");
    check.range("epsilon", epsilon, epsilon > 0 && epsilon <= 1, "(0, 1]");
    check.finite_and_not_negative("weight_decay", decay);
    check.that(correction == BiasCorrection::global || correction == BiasCorrection::per_row, "bias_correction is ",
               static_cast<int>(correction), ", but must be global or per_row");
    check.that(epsilon_mode == EpsilonMode::tensorflow || epsilon_mode == EpsilonMode::torch_adam, "epsilon_mode is ",
               static_cast<int>(epsilon_mode), ", but must be tensorflow or torch_adam");
  }

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE const AdamOptions& options() const { return options_; }
  [[nodiscard]] static std::size_t slot_count() { return 2; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE bool counts_rows() const {
    return options_.bias_correction == BiasCorrection::per_row;
  }

  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE TRAINKERN_DETAIL_HOST_DEVICE BiasFactors bias_factors(std::int64_t t) const {
    const auto power = static_cast<std::uint64_t>(t);
    return {.t = t, .first = first_(power), .root_of_second = std::sqrt(second_(power))};
  }

  /// No limit: the rule normalises the gradient, so a large one does not make a large step.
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

}  // namespace detail
}  // namespace trainkern

#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/adam.inl"
#include "trainkern/simd/for_each_isa.inl"
