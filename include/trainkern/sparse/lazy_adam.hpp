#pragma once

#include "trainkern/sparse/lazy_adam_step.hpp"
#include "trainkern/sparse/table_optimizer.hpp"

namespace trainkern {

/// Adam for an embedding table: a step reads and writes only the rows that its ids name.
///
/// It owns the moments, in Compute<T>, and the counts; the caller owns the table. With g the sum of a row's
/// gradients in input order, and t the step count or the row's own:
///
///   m = b1 m + (1 - b1) g,  v = b2 v + (1 - b2) g^2,  w -= lr sqrt(1 - b2^t) / (1 - b1^t) m / (sqrt(v) + eps)
///
/// A 16-bit table is rounded stochastically, since rounding to nearest would lose every small update.
/// sparse/table_optimizer.hpp documents its other functions.
template <class T>
class LazyAdam : public detail::TableOptimizer<T, detail::AdamRule> {
  using C = Compute<T>;
  using Rule = detail::AdamRule;

 public:
  /// Throws Error on a bad option, or a size that is negative, overflows or cannot be allocated.
  LazyAdam(Index rows, Index cols, const AdamOptions& options = {})
      : detail::TableOptimizer<T, Rule>(rows, cols, options, names) {
    this->slots().reserve_row_counts();  // a resume may write them before it sets the options
  }

  /// rows x cols, writable so that a run can be resumed. The rows of the two interleave: mind row_stride().
  [[nodiscard]] MatrixView<C> momentum() { return this->slots().view(Rule::momentum); }
  [[nodiscard]] MatrixView<C> velocity() { return this->slots().view(Rule::velocity); }
  [[nodiscard]] MatrixView<const C> momentum() const { return this->slots().view(Rule::momentum); }
  [[nodiscard]] MatrixView<const C> velocity() const { return this->slots().view(Rule::velocity); }

 private:
  static constexpr detail::TableOptimizerNames names{.name = "LazyAdam",
                                                     .step = "LazyAdam::step",
                                                     .set_padding_rows = "LazyAdam::set_padding_rows",
                                                     .set_options = "LazyAdam::set_options",
                                                     .set_learning_rate = "LazyAdam::set_learning_rate",
                                                     .set_step_count = "LazyAdam::set_step_count"};
};

}  // namespace trainkern
