#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "trainkern/rules/cpu/update.hpp"

namespace trainkern {

/// Adagrad with one accumulator for each row. It equals FBGEMM's EXACT_ROWWISE_ADAGRAD only if weight_decay is 0.
struct RowwiseAdagradOptions {
  double learning_rate = 0.01;      ///< In [0, 10].
  double epsilon = 1e-8;            ///< In (0, 1].
  double weight_decay = 0;          ///< Finite, 0 or more. First, touched rows get w *= 1 - learning_rate * this.
  std::uint64_t rounding_seed = 0;  ///< For the stochastic rounding of 16-bit weights.
  bool check_finite = true;         ///< As in AdamOptions.

  bool operator==(const RowwiseAdagradOptions&) const = default;
};

namespace detail {

/// Row-wise Adagrad as an update rule.
class RowwiseAdagradRule {
 public:
  using Options = RowwiseAdagradOptions;
  static constexpr RuleKind kind{
      .name = "RowwiseAdagrad", .slot_names = {"accumulator"}, .most_slots = 1, .slots_are_per_row = true};

  explicit RowwiseAdagradRule(const Options& options) : options_(options) {}

  static void check_options(const Check& check, const Options& options) {
    const double rate = options.learning_rate;
    check.range("learning_rate", rate, rate >= 0 && rate <= 10, "[0, 10]");
    check.range("epsilon", options.epsilon, options.epsilon > 0 && options.epsilon <= 1, "(0, 1]");
    check.finite_and_not_negative("weight_decay", options.weight_decay);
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
    visit("rounding_seed", options.rounding_seed);
  }

 private:
  Options options_;
};

template <>
struct RuleWith<RowwiseAdagradOptions> {
  using type = RowwiseAdagradRule;
};

}  // namespace detail
}  // namespace trainkern

#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/rowwise_adagrad.inl"
#include "trainkern/simd/for_each_isa.inl"
