#pragma once

#include "trainkern/optim/rule_optimizer.hpp"
#include "trainkern/sparse/adam_rule.hpp"

namespace trainkern {
namespace detail {

inline constexpr OptimizerKind adam_kind{.rule = AdamRule::kind,
                                         .step = "Adam::step",
                                         .set_options = "Adam::set_options",
                                         .set_learning_rate = "Adam::set_learning_rate",
                                         .set_group = "Adam::set_group"};

TRAINKERN_DETAIL_PRECOMPILED(class RuleOptimizer<AdamRule>);

}  // namespace detail

/// Adam over a whole Module: dense parameters in full, embeddings and hash tables lazily.
///
/// The update is LazyAdam's, with a step count for each parameter. One that is frozen, or waits for a gradient, gets no
/// update, decay or count. One with both kinds of gradient steps densely on their sum. The module may gain and lose
/// parameters between steps, and must outlive the optimizer. Its other members are those of detail::RuleOptimizer.
class Adam : public detail::RuleOptimizer<detail::AdamRule> {
 public:
  /// Throws Error on an option out of range.
  explicit Adam(detail::AsModel<Module> module, const AdamOptions& options = {})
      : RuleOptimizer(module, options, detail::adam_kind) {}
};

}  // namespace trainkern
