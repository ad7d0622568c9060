#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "trainkern/rules/cpu/update.hpp"

namespace trainkern {

/// Adagrad with an accumulator for each weight, as torch.optim.Adagrad.
struct AdagradOptions {
  double learning_rate = 0.01;      ///< In [0, 10].
  double epsilon = 1e-10;           ///< In (0, 1].
  double weight_decay = 0;          ///< Finite, 0 or more. The gradient gains this times the weight.
  double initial_accumulator = 0;   ///< Finite, 0 or more. It is added under the root, so the slot starts at 0.
  double learning_rate_decay = 0;   ///< Finite, 0 or more. Step t divides the rate by 1 + (t - 1) * this.
  std::uint64_t rounding_seed = 0;  ///< For the stochastic rounding of 16-bit weights.
  bool check_finite = true;         ///< As in AdamOptions.

  bool operator==(const AdagradOptions&) const = default;
};

namespace detail {

/// Element-wise Adagrad as an update rule.
class AdagradRule {
 public:
  using Options = AdagradOptions;
  enum Slot : std::size_t { accumulator };
  static constexpr RuleKind kind{.name = "Adagrad", .slot_names = {"accumulator"}, .most_slots = 1};

  explicit AdagradRule(const Options& options) : options_(options) {}

  static void check_options(const Check& check, const Options& options) {
    const double rate = options.learning_rate;
    check.range("learning_rate", rate, rate >= 0 && rate <= 10, "[0, 10]");
    check.range("epsilon", options.epsilon, options.epsilon > 0 && options.epsilon <= 1, "(0, 1]");
    check.finite_and_not_negative("weight_decay", options.weight_decay);
    check.finite_and_not_negative("initial_accumulator", options.initial_accumulator);
    check.finite_and_not_negative("learning_rate_decay", options.learning_rate_decay);
  }

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE const Options& options() const { return options_; }
  [[nodiscard]] static std::size_t slot_count() { return 1; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE static bool counts_rows() { return false; }

  /// No limit: the rule normalises the gradient, so a large one does not make a large step.
  [[nodiscard]] static double gradient_limit(const RuleStep& /*step*/, double /*largest_weight*/) { return HUGE_VAL; }

  /// Calls visit(name, field) for each option that a checkpoint holds, under its name there.
  template <class SomeOptions, class Visit>
  static void for_each_option(SomeOptions& options, const Visit& visit) {
    visit("learning_rate", options.learning_rate);
    visit("epsilon", options.epsilon);
    visit("weight_decay", options.weight_decay);
    visit("initial_accumulator", options.initial_accumulator);
    visit("learning_rate_decay", options.learning_rate_decay);
    visit("rounding_seed", options.rounding_seed);
  }

 private:
  Options options_;
};

template <>
struct RuleWith<AdagradOptions> {
  using type = AdagradRule;
};

}  // namespace detail
}  // namespace trainkern

#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/adagrad.inl"
#include "trainkern/simd/for_each_isa.inl"
