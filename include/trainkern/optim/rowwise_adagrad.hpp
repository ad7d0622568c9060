#pragma once

#include "trainkern/optim/rule_optimizer.hpp"
#include "trainkern/sparse/rowwise_adagrad_rule.hpp"

namespace trainkern {
namespace detail {

inline constexpr OptimizerKind rowwise_adagrad_kind{.rule = RowwiseAdagradRule::kind,
                                                    .step = "RowwiseAdagrad::step",
                                                    .set_options = "RowwiseAdagrad::set_options",
                                                    .set_learning_rate = "RowwiseAdagrad::set_learning_rate",
                                                    .set_group = "RowwiseAdagrad::set_group"};

}  // namespace detail

/// Row-wise Adagrad over a Module, usually one that holds a model's tables. It keeps one value for each row.
///
/// It has the functions of Adam, and chooses weights as Adam does. A vector counts as one row.
class RowwiseAdagrad : public detail::RuleOptimizer<detail::RowwiseAdagradRule> {
 public:
  /// Throws Error on an option out of range.
  explicit RowwiseAdagrad(detail::AsModel<Module> module, const RowwiseAdagradOptions& options = {})
      : RuleOptimizer(module, options, detail::rowwise_adagrad_kind) {}
};

}  // namespace trainkern
