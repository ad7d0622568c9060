#pragma once

#include "trainkern/optim/rule_optimizer.hpp"
#include "trainkern/sparse/sgd_rule.hpp"

namespace trainkern {
namespace detail {

inline constexpr OptimizerKind sgd_kind{.rule = SgdRule::kind,
                                        .step = "Sgd::step",
                                        .set_options = "Sgd::set_options",
                                        .set_learning_rate = "Sgd::set_learning_rate",
                                        .set_group = "Sgd::set_group"};

TRAINKERN_DETAIL_PRECOMPILED(class RuleOptimizer<SgdRule>);

}  // namespace detail

/// Gradient descent over a whole Module, as torch.optim.SGD: with momentum, Nesterov's momentum and weight decay.
///
/// It has the functions of Adam, and chooses weights as Adam does. An embedding steps lazily: a row without a gradient
/// keeps its weights and its momentum. A step throws Error, with nothing changed, on a hash table with Adam's slots
/// that is not frozen.
class Sgd : public detail::RuleOptimizer<detail::SgdRule> {
 public:
  /// Throws Error on an option out of range.
  explicit Sgd(detail::AsModel<Module> module, const SgdOptions& options = {})
      : RuleOptimizer(module, options, detail::sgd_kind) {}
};

}  // namespace trainkern
