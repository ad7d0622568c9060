#pragma once

#include <string_view>

#include "trainkern/sparse/lazy_adam_step.hpp"
#include "trainkern/sparse/rowwise_adagrad_rule.hpp"
#include "trainkern/sparse/table_optimizer.hpp"

namespace trainkern {

/// LazyAdam under any rule: Options is AdamOptions, RowwiseAdagradOptions or SgdOptions.
///
/// It owns the slots that the rule needs; the caller owns the table. sparse/table_optimizer.hpp documents its
/// functions.
template <class T, class Options>
class LazyOptimizer : public detail::TableOptimizer<T, detail::RuleFor<Options>> {
  using Rule = detail::RuleFor<Options>;

 public:
  /// Throws Error on a bad option, or a size that is negative, overflows or cannot be allocated.
  LazyOptimizer(Index rows, Index cols, const Options& options = {})
      : detail::TableOptimizer<T, Rule>(rows, cols, options, names) {}

  /// "momentum" or "velocity", rows x cols, or "accumulator", rows x 1. It is writable so that a run can be resumed.
  ///
  /// It is absent while the options do not need it. Throws Error if the rule has no such slot.
  [[nodiscard]] MatrixView<Compute<T>> slot(std::string_view name) {
    return this->slots().view(Rule::kind.slot_named({"LazyOptimizer::slot"}, name));
  }
  [[nodiscard]] MatrixView<const Compute<T>> slot(std::string_view name) const {
    return this->slots().view(Rule::kind.slot_named({"LazyOptimizer::slot"}, name));
  }

 private:
  static constexpr detail::TableOptimizerNames names{.name = "LazyOptimizer",
                                                     .step = "LazyOptimizer::step",
                                                     .set_padding_rows = "LazyOptimizer::set_padding_rows",
                                                     .set_options = "LazyOptimizer::set_options",
                                                     .set_learning_rate = "LazyOptimizer::set_learning_rate",
                                                     .set_step_count = "LazyOptimizer::set_step_count"};
};

}  // namespace trainkern
