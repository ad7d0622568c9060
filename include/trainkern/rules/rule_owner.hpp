#pragma once

// The options and the step count of every class that updates weights on the host.

#include <cstdint>

#include "trainkern/rules/adagrad.hpp"
#include "trainkern/rules/adam.hpp"
#include "trainkern/rules/rowwise_adagrad.hpp"
#include "trainkern/rules/sgd.hpp"

namespace trainkern::detail {

/// The rule of an Owner, which derives from this.
///
/// Owner::name starts its messages. Owner::prepare_for(check, rule) comes before each change of the options, and may
/// refuse it or allocate for it.
template <class Owner, class Options>
class RuleOwner {
 public:
  /// Each throws Error on a value out of range, with nothing changed.
  void set_options(const Options& options) { change_rule({Owner::name, "set_options"}, options); }
  void set_learning_rate(double learning_rate) {
    Options changed = options();
    changed.learning_rate = learning_rate;
    change_rule({Owner::name, "set_learning_rate"}, changed);
  }

  [[nodiscard]] const Options& options() const { return rule_.options(); }

 protected:
  using Rule = RuleFor<Options>;

  // NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): an owner may derive through CountingRuleOwner
  explicit RuleOwner(const Options& options) : rule_(checked_rule<Rule>({Owner::name}, options)) {}

  Rule rule_;

 private:
  void change_rule(const Check& check, const Options& options) {
    const Rule rule = checked_rule<Rule>(check, options);
    static_cast<Owner&>(*this).prepare_for(check, rule);
    rule_ = rule;
  }
};

/// The same with one step count, for an owner that steps all its weights together.
template <class Owner, class Options>
class CountingRuleOwner : public RuleOwner<Owner, Options> {
 public:
  [[nodiscard]] std::int64_t step_count() const { return step_count_; }
  /// Throws Error if the count is negative.
  void set_step_count(std::int64_t count) { step_count_ = checked_step_count({Owner::name, "set_step_count"}, count); }

 protected:
  // NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): an owner may derive through a base of its own
  explicit CountingRuleOwner(const Options& options) : RuleOwner<Owner, Options>(options) {}

  std::int64_t step_count_ = 0;
};

}  // namespace trainkern::detail
