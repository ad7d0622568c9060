#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "trainkern/rules/cpu/update.hpp"

namespace trainkern {

/// The options of gradient descent, as in torch.optim.SGD without dampening.
///
/// In a lazy step, a row without a gradient does not move: unlike in PyTorch, its momentum does not carry it on.
struct SgdOptions {
  double learning_rate = 1e-3;      ///< Finite, 0 or more.
  double momentum = 0;              ///< In [0, 1). At 0 there is no slot to keep.
  bool nesterov = false;            ///< Needs a momentum above 0.
  double weight_decay = 0;          ///< Finite, 0 or more. The gradient gains this times the weight.
  std::uint64_t rounding_seed = 0;  ///< For the stochastic rounding of 16-bit weights.
  bool check_finite = true;         ///< As in AdamOptions.

  bool operator==(const SgdOptions&) const = default;
};

namespace detail {

/// Gradient descent as an update rule.
class SgdRule {
 public:
  using Options = SgdOptions;
  enum Slot : std::size_t { momentum };
  static constexpr RuleKind kind{
      .name = "Sgd", .slot_names = {"momentum"}, .most_slots = 1, .slots_are_optional = true};

  explicit SgdRule(const SgdOptions& options) : options_(options) {}

  static void check_options(const Check& check, const SgdOptions& options) {
    check.finite_and_not_negative("learning_rate", options.learning_rate);
    check.range("momentum", options.momentum, options.momentum >= 0 && options.momentum < 1, "[0, 1)");
    check.that(!options.nesterov || options.momentum > 0, "nesterov is set, but momentum is 0");
    check.finite_and_not_negative("weight_decay", options.weight_decay);
  }

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE const SgdOptions& options() const { return options_; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE std::size_t slot_count() const { return options_.momentum > 0 ? 1 : 0; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE static bool counts_rows() { return false; }

  /// Beyond this gradient a step alone overflows weights whose type ends at `largest_weight`.
  [[nodiscard]] static double gradient_limit(const RuleStep& step, double largest_weight) {
    return largest_weight / std::max(step.learning_rate, std::numeric_limits<double>::min());
  }

  /// Calls visit(name, field) for each option that a checkpoint holds, under its name there.
  template <class SomeOptions, class Visit>
  static void for_each_option(SomeOptions& options, const Visit& visit) {
    visit("learning_rate", options.learning_rate);
    visit("momentum", options.momentum);
    visit("nesterov", options.nesterov);
    visit("weight_decay", options.weight_decay);
    visit("rounding_seed", options.rounding_seed);
  }

 private:
  SgdOptions options_;
};

template <>
struct RuleWith<SgdOptions> {
  using type = SgdRule;
};

}  // namespace detail
}  // namespace trainkern

#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/sgd.inl"
#include "trainkern/simd/for_each_isa.inl"
