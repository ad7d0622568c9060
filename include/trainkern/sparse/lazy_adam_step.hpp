#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "trainkern/rules/adam.hpp"
#include "trainkern/sparse/table_step.hpp"

namespace trainkern {

/// The step number, options and optional state for one call of lazy_adam_step.
struct LazyAdamStep {
  std::int64_t step = 0;  ///< t: 1 for the first step. Required.
  AdamOptions options = {};
  VectorView<std::int64_t> row_counts = {};          ///< One for each row. Required for per_row, else unused.
  VectorView<const std::int64_t> padding_rows = {};  ///< Rows to skip, in ascending order.
  /// A promise that no id but -1 comes twice, which saves the merging. It is not checked; a row that does
  /// come twice may be written by two threads at once.
  bool unique_ids = false;
};

namespace detail {

TRAINKERN_DETAIL_PRECOMPILED(void step_table(const Check&, const SlottedTable<float>&, VectorView<const std::int32_t>,
                                             MatrixView<const float>, const TableStep&, const AdamRule&, Workspace&,
                                             const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void step_table(const Check&, const SlottedTable<float>&, VectorView<const std::int64_t>,
                                             MatrixView<const float>, const TableStep&, const AdamRule&, Workspace&,
                                             const Context&));

}  // namespace detail

/// One step of lazy Adam on slots that the caller owns, for example in a memory-mapped file. See LazyAdam.
///
/// table, momentum and velocity are rows x cols, the moments in Compute<T>; they may interleave. ids are
/// int32 or int64, and grads is ids x cols. Scratch comes from the context's workspace. Throws Error on a bad
/// shape, id or option, or on arguments that overlap, and NonFiniteGradient as LazyAdam does, before anything is
/// written.
template <class Table, class Momentum, class Velocity, class Ids, class Grads>
void lazy_adam_step(Table&& table, Momentum&& momentum, Velocity&& velocity, const Ids& ids, const Grads& grads,
                    const LazyAdamStep& step, const Context& context = {}) {
  using T = detail::ScalarOf<Table>;
  using Moments = MatrixView<Compute<T>>;
  static_assert(detail::Real<T>, "a table holds float, double, Eigen::half or Eigen::bfloat16");
  const detail::Check check{"lazy_adam_step"};
  const MatrixView<T> weights = detail::write_matrix(std::forward<Table>(table));
  const detail::SlottedTable<T> slotted{.weights = weights,
                                        .slots = {detail::view_of<Moments>(std::forward<Momentum>(momentum)),
                                                  detail::view_of<Moments>(std::forward<Velocity>(velocity))},
                                        .counts = step.row_counts};
  const Index rows = weights.rows();
  check.given("table", weights);
  check.required("momentum", slotted.slots[detail::AdamRule::momentum], rows, weights.cols());
  check.required("velocity", slotted.slots[detail::AdamRule::velocity], rows, weights.cols());
  if (step.options.bias_correction == BiasCorrection::per_row) check.given("row_counts", step.row_counts);
  check.shape("row_counts", step.row_counts, rows);
  check.that(step.step >= 1, "step is ", step.step, ", but must be 1 or more");
  detail::check_padding_rows(check, step.padding_rows, rows);
  check.that(std::is_sorted(step.padding_rows.begin(), step.padding_rows.end()),
             "padding_rows must be in ascending order");
  Workspace own;
  const detail::TableStep next{.number = step.step, .padding_rows = step.padding_rows, .unique_ids = step.unique_ids};
  detail::step_table(check, slotted, detail::read_ids(ids), detail::view_of<MatrixView<const Compute<T>>>(grads), next,
                     detail::checked_rule<detail::AdamRule>(check, step.options), detail::workspace_or(context, own),
                     context);
}

}  // namespace trainkern
