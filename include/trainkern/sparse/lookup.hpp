#pragma once

#include <algorithm>
#include <concepts>
#include <utility>

#include "trainkern/sparse/cpu/lookup.hpp"

namespace trainkern {

/// C is the table's Compute type.
template <class C>
struct PoolOptions {
  Pooling pooling = Pooling::sum;
  VectorView<const C> weights = {};  ///< One an id, for a sum only.
  VectorView<C> d_weights = {};      ///< Overwritten by the backward, if given.
};

namespace detail {

template <class T, class Other>
constexpr void assert_lookup_types() {
  static_assert(Real<T> && Real<Other> && std::same_as<Compute<T>, Compute<Other>>,
                "a table and its rows must both be double, or else float, Eigen::half or Eigen::bfloat16");
}

template <class T, class Id>
NamedRows<T, Id> checked_rows(const Check& check, MatrixView<const T> table, VectorView<const Id> ids,
                              const Context& context) {
  check_context(check.function, context);
  check.given("table", table);
  check_ids(check, ids, table.rows());
  return {table, ids};
}

template <class T, class Out, class Id, class Offset>
void check_out(const Check& check, MatrixView<const T> table, const Bags<Compute<T>, Id, Offset>& bags,
               MatrixView<Out> out) {
  assert_lookup_types<T, Out>();
  check.required("out", out, bags.size(), table.cols());
  check.apart({{"out", out}}, {{"table", table}});
  bags.check_apart(check, {{"out", out}});
}

template <class C, class Id, class Offset>
Bags<C, Id, Offset> checked_bags(const Check& check, VectorView<const Id> ids, VectorView<const Offset> offsets,
                                 const PoolOptions<C>& options) {
  const Bags<C, Id, Offset> bags{
      .ids = ids, .offsets = offsets, .weights = options.weights, .pooling = options.pooling};
  bags.check_pooling(check);
  return bags;
}

/// Checks d_out against the table and the gradient, then adds it to the gradient.
template <class T, class D, class Id, class Offset>
void run_lookup_backward(const Check& check, MatrixView<const T> table, const Bags<Compute<T>, Id, Offset>& bags,
                         MatrixView<const D> d_out, SparseGradient<Compute<T>>& d_table, const Context& context) {
  assert_lookup_types<T, D>();
  check.required("d_out", d_out, bags.size(), table.cols());
  check.that(d_table.cols() == table.cols(), "d_table has ", d_table.cols(), " columns, but table has ", table.cols());
  check.apart({{"d_table", d_table.values()}}, {{"d_out", d_out}});
  bags.check_apart(check, {{"d_table", d_table.values()}, {"d_table", d_table.ids()}});
  add_bag_gradients(bags, d_out, table.rows(), d_table, context);
}

template <class Table>
using ComputeOf = Compute<ScalarOf<Table>>;

}  // namespace detail

/// out.row(i) = table.row(ids[i]), or zeros for id -1.
///
/// table is rows x cols; ids are int32 or int64; out is ids x cols, and may be float for a 16-bit table.
/// Throws Error on a bad shape or id, or if out overlaps an input, before anything is written.
template <class Table = detail::Absent, class Ids = detail::Absent, class Out = detail::Absent>
void gather(const Table& table, const Ids& ids, Out&& out, const Context& context = {}) {
  const detail::Check check{"gather"};
  const auto rows = detail::checked_rows(check, detail::read_matrix(table), detail::read_ids(ids), context);
  const auto to = detail::write_matrix<detail::ScalarOf<Table>>(std::forward<Out>(out));
  using Bags = detail::Bags<detail::ComputeOf<Table>, detail::ScalarOf<decltype(rows.ids)>>;
  detail::check_out(check, rows.table, Bags{rows.ids}, to);
  detail::gather_all(rows, to, context);
}

/// Adds d_out.row(i) to the gradient of row ids[i]. Of the table only the shape is used.
///
/// d_out is ids x cols. Throws Error on a bad shape or id, with nothing changed.
template <class Table = detail::Absent, class Ids = detail::Absent, class DOut = detail::Absent>
void gather_backward(const Table& table, const Ids& ids, const DOut& d_out,
                     SparseGradient<detail::ComputeOf<Table>>& d_table, const Context& context = {}) {
  const detail::Check check{"gather_backward"};
  const auto rows = detail::checked_rows(check, detail::read_matrix(table), detail::read_ids(ids), context);
  using Bags = detail::Bags<detail::ComputeOf<Table>, detail::ScalarOf<decltype(rows.ids)>>;
  detail::run_lookup_backward(check, rows.table, Bags{rows.ids}, detail::read_matrix<detail::ScalarOf<Table>>(d_out),
                              d_table, context);
}

/// out.row(b) = the sum or mean of the rows ids[offsets[b]], ..., ids[offsets[b + 1] - 1], in that order.
///
/// ids and offsets are int32 or int64. offsets has bags + 1 elements, ascending from 0 to the number of ids;
/// out is bags x cols. Id -1 is skipped, and an empty bag gives zeros. Throws Error on a bad shape, id or
/// offset, on weights with a mean, or if out overlaps an input, before anything is written.
template <class Table = detail::Absent, class Ids = detail::Absent, class Offsets = detail::Absent,
          class Out = detail::Absent>
void pooled_lookup(const Table& table, const Ids& ids, const Offsets& offsets, Out&& out,
                   const PoolOptions<detail::ComputeOf<Table>>& options = {}, const Context& context = {}) {
  const detail::Check check{"pooled_lookup"};
  const auto rows = detail::checked_rows(check, detail::read_matrix(table), detail::read_ids(ids), context);
  const auto bags = detail::checked_bags(check, rows.ids, detail::read_ids(offsets), options);
  const auto to = detail::write_matrix<detail::ScalarOf<Table>>(std::forward<Out>(out));
  detail::check_out(check, rows.table, bags, to);
  detail::for_all_bags(bags, to.cols(), context,
                       [&](auto target, detail::Range range) { pool_rows(target, rows, bags, range, to); });
}

/// Adds the table's gradient to d_table, a row for each distinct id, and overwrites options.d_weights.
///
/// d_out is bags x cols; the rest is as in pooled_lookup. d_weights needs weights, has an element an id and
/// must overlap no input. Throws Error as pooled_lookup does, with nothing changed.
template <class Table = detail::Absent, class Ids = detail::Absent, class Offsets = detail::Absent,
          class DOut = detail::Absent>
void pooled_lookup_backward(const Table& table, const Ids& ids, const Offsets& offsets, const DOut& d_out,
                            SparseGradient<detail::ComputeOf<Table>>& d_table,
                            const PoolOptions<detail::ComputeOf<Table>>& options = {}, const Context& context = {}) {
  const detail::Check check{"pooled_lookup_backward"};
  const auto rows = detail::checked_rows(check, detail::read_matrix(table), detail::read_ids(ids), context);
  const auto bags = detail::checked_bags(check, rows.ids, detail::read_ids(offsets), options);
  const auto from = detail::read_matrix<detail::ScalarOf<Table>>(d_out);
  const auto& d_weights = options.d_weights;
  check.that(!d_weights.given() || options.weights.given(), "d_weights is given, but weights is absent");
  check.shape("d_weights", d_weights, rows.ids.size());
  check.apart({{"d_weights", d_weights}}, {{"table", rows.table}, {"d_out", from}, {"d_table", d_table.values()}});
  bags.check_apart(check, {{"d_weights", d_weights}});
  detail::run_lookup_backward(check, rows.table, bags, from, d_table, context);
  if (!d_weights.given()) return;
  detail::for_all_bags(bags, from.cols(), context, [&](auto target, detail::Range range) {
    dot_rows(target, rows, bags, range, from, d_weights.data());
  });
}

}  // namespace trainkern
