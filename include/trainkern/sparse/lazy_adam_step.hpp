#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/sparse/adam_rule.hpp"
#include "trainkern/sparse/cpu/batch_update.hpp"

namespace trainkern {

/// The rest of what lazy_adam_step needs.
struct LazyAdamStep {
  std::int64_t step = 0;  ///< t: 1 for the first step. Required.
  AdamOptions options = {};
  VectorView<std::int64_t> row_counts = {};          ///< One a row. Required for per_row, else left alone.
  VectorView<const std::int64_t> padding_rows = {};  ///< Rows to skip, in ascending order.
  /// A promise that no id but -1 comes twice, which saves the merging. It is not checked; a row that does
  /// come twice may be written by two threads at once.
  bool unique_ids = false;
};

namespace detail {

/// A table and its slots.
template <class T>
struct AdamTable {
  MatrixView<T> weights;
  MatrixView<Compute<T>> momentum, velocity;
  VectorView<std::int64_t> counts;
};

/// The rows of a table that a batch's groups name, for update_groups.
template <class T>
struct NamedTableRows {
  AdamTable<T> table;
  const std::int64_t* ids;
  bool counted;

  void prepare(Range /*groups*/) const {}
  [[nodiscard]] TRAINKERN_DETAIL_INLINE TableRow<T> touch(Index group) const { return peek(group); }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE TableRow<T> peek(Index group) const {
    const Index r = ids[group];
    return {.weights = row_data(table.weights, r),
            .slots = {row_data(table.momentum, r), row_data(table.velocity, r)},
            .count = counted ? &table.counts[r] : nullptr};
  }
};

template <class Id>
void check_padding_rows(const Check& check, VectorView<const Id> padding_rows, Index rows) {
  for (const Id row : padding_rows)
    check.that(row >= 0 && row < rows, "a padding row is ", row, ", but the table has ", rows, " rows");
}

/// Checks the batch, then steps. The options, the padding rows and the shapes of the slots are known to be good.
template <class T, class Id>
void step_table(const Check& check, const AdamTable<T>& table, VectorView<const Id> ids,
                MatrixView<const Compute<T>> grads, const LazyAdamStep& step, const AdamRule& rule,
                Workspace& workspace, const Context& context) {
  check_context(check.function, context);
  check_ids(check, ids, table.weights.rows());
  check.required("grads", grads, ids.size(), table.weights.cols());
  check.apart({{"table", table.weights},
               {"momentum", table.momentum},
               {"velocity", table.velocity},
               {"row_counts", table.counts},
               {"grads", grads}});
  GroupedGradients<Compute<T>> gradients{grads};
  Arena::allocate(workspace, [&](Arena& arena) { gradients.allocate(arena, context); });

  const auto trained = [padding = step.padding_rows](std::int64_t id) {
    return id != no_row && (padding.size() == 0 || !std::binary_search(padding.begin(), padding.end(), id));
  };
  gradients.groups.group(ids.data(), ids.size(), trained, step.unique_ids);
  if (rule.options().check_finite) {
    check_decay(check, rule.options().learning_rate, rule.options().weight_decay);
    gradients.check_sums({.function = check.function, .limit = largest_gradient<Compute<T>>}, context);
  }

  const NamedTableRows<T> rows{.table = table, .ids = gradients.groups.ids(), .counted = rule.counts_rows()};
  update_groups<T>(rule, step_of(rule, step.step), gradients, rows, context);
}

TRAINKERN_DETAIL_PRECOMPILED(void step_table(const Check&, const AdamTable<float>&, VectorView<const std::int32_t>,
                                             MatrixView<const float>, const LazyAdamStep&, const AdamRule&, Workspace&,
                                             const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void step_table(const Check&, const AdamTable<float>&, VectorView<const std::int64_t>,
                                             MatrixView<const float>, const LazyAdamStep&, const AdamRule&, Workspace&,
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
  const detail::AdamTable<T> slots{.weights = detail::write_matrix(std::forward<Table>(table)),
                                   .momentum = detail::view_of<Moments>(std::forward<Momentum>(momentum)),
                                   .velocity = detail::view_of<Moments>(std::forward<Velocity>(velocity)),
                                   .counts = step.row_counts};
  const Index rows = slots.weights.rows();
  check.given("table", slots.weights);
  check.required("momentum", slots.momentum, rows, slots.weights.cols());
  check.required("velocity", slots.velocity, rows, slots.weights.cols());
  if (step.options.bias_correction == BiasCorrection::per_row) check.given("row_counts", step.row_counts);
  check.shape("row_counts", step.row_counts, rows);
  check.that(step.step >= 1, "step is ", step.step, ", but must be 1 or more");
  detail::check_padding_rows(check, step.padding_rows, rows);
  check.that(std::is_sorted(step.padding_rows.begin(), step.padding_rows.end()),
             "padding_rows must be in ascending order");
  Workspace own;
  detail::step_table(check, slots, detail::read_ids(ids), detail::view_of<MatrixView<const Compute<T>>>(grads), step,
                     detail::AdamRule(detail::checked(check, step.options)), detail::workspace_or(context, own),
                     context);
}

}  // namespace trainkern
