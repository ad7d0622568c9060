#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "trainkern/core/sparse_gradient.hpp"
#include "trainkern/sparse/cpu/update.hpp"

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

/// Check::apart for two matrices with equally many rows, at a cost that does not grow with their number.
///
/// Interleaved matrices have one stride, so if any rows meet then rows of the leading one meet the first row
/// of the other.
template <class A, class B>
void check_apart(const Check& check, const char* name, MatrixView<A> view, const char* other_name,
                 MatrixView<B> other) {
  if (view.rows() > 1 && view.row_stride() * size_of<A> == other.row_stride() * size_of<B>) {
    check.apart({{name, view.row(0)}}, {{other_name, other}});
    check.apart({{other_name, other.row(0)}}, {{name, view}});
  } else {
    check.apart({{name, view}}, {{other_name, other}});
  }
}

template <class T>
void check_slots_apart(const Check& check, const AdamTable<T>& table, MatrixView<const Compute<T>> grads) {
  check_apart(check, "momentum", table.momentum, "table", table.weights);
  check_apart(check, "velocity", table.velocity, "table", table.weights);
  check_apart(check, "velocity", table.velocity, "momentum", table.momentum);
  const auto apart_from_rows = [&](const char* name, const Footprint& view) {
    check.apart({{name, view}}, {{"table", table.weights}});
    check.apart({{name, view}}, {{"momentum", table.momentum}});
    check.apart({{name, view}}, {{"velocity", table.velocity}});
  };
  apart_from_rows("row_counts", table.counts);
  apart_from_rows("grads", grads);
  check.apart({{"grads", grads}}, {{"row_counts", table.counts}});
}

/// The rows of a table that a batch's groups name.
template <class T>
struct TableRows {
  AdamTable<T> table;
  const std::int64_t* ids;
  bool counted;

  void prepare(Range /*groups*/) const {}
  [[nodiscard]] TRAINKERN_DETAIL_INLINE AdamRow<T> peek(Index group) const { return table.row(ids[group], counted); }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE AdamRow<T> touch(Index group) const { return peek(group); }
};

template <class Id>
void check_padding_rows(const Check& check, VectorView<const Id> padding_rows, Index rows) {
  for (const Id row : padding_rows)
    check.that(row >= 0 && row < rows, "a padding row is ", row, ", but the table has ", rows, " rows");
}

/// Checks the batch, then steps. The options, the padding rows and the shapes of the slots are known to be good.
template <class T, class Id>
void step_table(const Check& check, const AdamTable<T>& table, VectorView<const Id> ids,
                MatrixView<const Compute<T>> grads, const LazyAdamStep& step, const AdamFactors& factors,
                Workspace& workspace, const Context& context) {
  check_context(check.function, context);
  check_ids(check, ids, table.weights.rows());
  check.given("grads", grads);
  check.shape("grads", grads, ids.size(), table.weights.cols());
  check_slots_apart(check, table, grads);
  GroupedGradients<Compute<T>> gradients{grads};
  Arena::allocate(workspace, [&](Arena& arena) { gradients.allocate(arena, context); });

  const auto trained = [padding = step.padding_rows](std::int64_t id) {
    return id != no_row && (padding.size() == 0 || !std::binary_search(padding.begin(), padding.end(), id));
  };
  gradients.groups.group(ids.data(), ids.size(), trained, step.unique_ids);

  const std::int64_t* const rows = gradients.groups.ids();
  const bool per_row = factors.options().bias_correction == BiasCorrection::per_row;
  update_groups<T>({factors, step.step, step.options.rounding_seed}, gradients, TableRows<T>{table, rows, per_row},
                   context);
}

}  // namespace detail

/// One step of lazy Adam on slots that the caller owns, for example in a memory-mapped file. See LazyAdam.
///
/// table, momentum and velocity are rows x cols, the moments in Compute<T>; they may interleave. ids are
/// int32 or int64, and grads is ids x cols. Scratch comes from the context's workspace. Throws Error on a bad
/// shape, id or option, or on arguments that overlap, before anything is written.
template <class Table, class Momentum, class Velocity, class Ids, class Grads>
void lazy_adam_step(Table&& table, Momentum&& momentum, Velocity&& velocity, const Ids& ids, const Grads& grads,
                    const LazyAdamStep& step, const Context& context = {}) {
  using T = detail::ScalarOf<Table>;
  using Moments = MatrixView<Compute<T>>;
  static_assert(detail::Real<T>, "a table holds float, double, Eigen::half or Eigen::bfloat16");
  const detail::Check check{"lazy_adam_step"};
  const detail::AdamTable<T> slots{detail::write_matrix(std::forward<Table>(table)),
                                   detail::view_of<Moments>(std::forward<Momentum>(momentum)),
                                   detail::view_of<Moments>(std::forward<Velocity>(velocity)), step.row_counts};
  const Index rows = slots.weights.rows();
  check.given("table", slots.weights);
  check.given("momentum", slots.momentum);
  check.given("velocity", slots.velocity);
  check.shape("momentum", slots.momentum, rows, slots.weights.cols());
  check.shape("velocity", slots.velocity, rows, slots.weights.cols());
  if (step.options.bias_correction == BiasCorrection::per_row) check.given("row_counts", step.row_counts);
  check.shape("row_counts", step.row_counts, rows);
  check.that(step.step >= 1, "step is ", step.step, ", but must be 1 or more");
  detail::check_padding_rows(check, step.padding_rows, rows);
  check.that(std::is_sorted(step.padding_rows.begin(), step.padding_rows.end()),
             "padding_rows must be in ascending order");
  Workspace own;
  detail::step_table(check, slots, detail::read_ids(ids), detail::view_of<MatrixView<const Compute<T>>>(grads), step,
                     detail::AdamFactors(detail::checked(check, step.options)), detail::workspace_or(context, own),
                     context);
}

}  // namespace trainkern
