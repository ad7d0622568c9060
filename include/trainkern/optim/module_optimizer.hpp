#pragma once

#include <string_view>

#include "trainkern/module/state/settings.hpp"
#include "trainkern/optim/step.hpp"

namespace trainkern {

/// An update rule over a whole Module. Adam, Sgd, Adagrad and RowwiseAdagrad name it for each type of Options.
///
/// It owns the rate, the decay, the groups and the counts of all the module's weights. One with a dense gradient is
/// updated in full, one with only a sparse gradient lazily, and one that is frozen or has no gradient not at all. The
/// module may gain and lose weights between steps, and must outlive the optimizer.
template <class Options>
class ModuleOptimizer : public detail::AnyOptimizer, public detail::RuleOwner<ModuleOptimizer<Options>, Options> {
  using Rule = detail::RuleFor<Options>;

 public:
  /// Throws Error on an option out of range.
  explicit ModuleOptimizer(detail::AsModel<Module> module, const Options& options = {})
      : AnyOptimizer(module, Rule::kind), ModuleOptimizer::RuleOwner(options) {}

  /// Updates each weight that is not frozen and has a gradient. The gradients can still be read, but must be cleared
  /// before the next backward.
  ///
  /// Throws NonFiniteGradient if a gradient or its square is not finite. Throws Error if the module has no weights, if
  /// another optimizer steps one of them, if a hash table has another rule, or if a sparse gradient names a row that
  /// its parameter lacks. Then nothing has changed.
  void step(const Context& context = {});

  /// Gives other options to the weights whose paths match a glob, such as "*bias", and to those that come later.
  ///
  /// For each option, the last matching group that gives it wins. Setting a pattern again replaces its group. Throws
  /// Error, with nothing changed, if the pattern matches no weight or an option is out of range.
  void set_group(std::string_view pattern, const GroupOptions& group);

 private:
  friend class detail::RuleOwner<ModuleOptimizer, Options>;
  static constexpr std::string_view name = Rule::kind.name;

  void prepare_for(const detail::Check& check, const Rule& rule) const {
    check_groups(check, rule.options(), groups());
  }

  static void check_groups(const detail::Check& check, const Options& options, const detail::Groups& groups) {
    for (const detail::Group& group : groups) detail::check_group<Rule>(check, options, group.pattern, group.options);
  }

  void save_options(const StateWriter& writer) const override;
  void load_options(const StateReader& reader, const detail::Groups& groups) override;
};

template <class Options>
void ModuleOptimizer<Options>::step(const Context& context) {
  detail::OptimizerStep<Rule> planned(*this, this->rule_, module().effective_context(context));
  planned.prepare();
  planned.run();
}

template <class Options>
void ModuleOptimizer<Options>::set_group(std::string_view pattern, const GroupOptions& group) {
  const detail::Check check{name, "set_group"};
  detail::check_group<Rule>(check, this->options(), pattern, group);
  put_group(check, pattern, group);
}

template <class Options>
TRAINKERN_DETAIL_COLD void ModuleOptimizer<Options>::save_options(const StateWriter& writer) const {
  detail::write_options<Rule>(writer, this->options());
}

template <class Options>
TRAINKERN_DETAIL_COLD void ModuleOptimizer<Options>::load_options(const StateReader& reader,
                                                                  const detail::Groups& groups) {
  const Options loaded = detail::read_options<Rule>(reader, this->options());
  const auto checks = [&](const detail::Check& check) {
    Rule::check_options(check, loaded);
    check_groups(check, loaded, groups);
  };
  if (detail::passes(reader, "", checks)) reader.on_commit([this, loaded] { this->rule_ = Rule(loaded); });
}

/// Adam, with LazyAdam's update and a step count for each parameter.
using Adam = ModuleOptimizer<AdamOptions>;

/// Gradient descent as torch.optim.SGD: with momentum, Nesterov's momentum and weight decay. In a lazy step, a row
/// without a gradient keeps its weights and its momentum.
using Sgd = ModuleOptimizer<SgdOptions>;

/// Adagrad as torch.optim.Adagrad, with an accumulator for each weight. In a lazy step, a row without a gradient does
/// not decay.
using Adagrad = ModuleOptimizer<AdagradOptions>;

/// Row-wise Adagrad, usually for a module that holds a model's tables. It keeps one value for each row, and a vector
/// counts as one row.
using RowwiseAdagrad = ModuleOptimizer<RowwiseAdagradOptions>;

TRAINKERN_DETAIL_PRECOMPILED(class ModuleOptimizer<AdamOptions>);
TRAINKERN_DETAIL_PRECOMPILED(class ModuleOptimizer<SgdOptions>);
TRAINKERN_DETAIL_PRECOMPILED(class ModuleOptimizer<AdagradOptions>);
TRAINKERN_DETAIL_PRECOMPILED(class ModuleOptimizer<RowwiseAdagradOptions>);

}  // namespace trainkern
