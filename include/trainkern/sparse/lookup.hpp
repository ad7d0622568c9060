#pragma once

#include <concepts>
#include <cstdint>
#include <utility>

#include "trainkern/sparse/cpu/lookup.hpp"

namespace trainkern {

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

template <class T, class Id, class Offset>
Bags<Compute<T>, Id, Offset> checked_bags(const Check& check, const NamedRows<T, Id>& rows,
                                          VectorView<const Offset> offsets, const PoolOptions<Compute<T>>& options) {
  const auto bags = bags_of(rows.ids, offsets, options);
  bags.check_offsets(check, [](Index /*offset*/) { return ""; });
  bags.check_pooling(check);
  check_padding_row(check, bags.padding_row, rows.table.rows());
  return bags;
}

template <class C, class Id, class Offset>
void check_d_weights(const Check& check, const Bags<C, Id, Offset>& bags, VectorView<C> d_weights) {
  check.that(!d_weights.given() || bags.weights.given(), "d_weights is given, but weights is absent");
  check.shape("d_weights", d_weights, bags.ids.size());
  bags.check_apart(check, {{"d_weights", d_weights}});
}

/// Checks d_out against the table, and against the values and the ids that its gradient has so far.
template <class T, class D, class C, class Id, class Offset>
void check_d_out(const Check& check, MatrixView<const T> table, const Bags<C, Id, Offset>& bags,
                 MatrixView<const D> d_out, MatrixView<C> d_table, VectorView<const std::int64_t> d_table_ids) {
  assert_lookup_types<T, D>();
  check.required("d_out", d_out, bags.size(), table.cols());
  check.that(d_table.cols() == table.cols(), "d_table has ", d_table.cols(), " columns, but table has ", table.cols());
  check.apart({{"d_table", d_table}}, {{"d_out", d_out}});
  bags.check_apart(check, {{"d_table", d_table}, {"d_table", d_table_ids}});
}

/// gather_backward, where `padding_row` gets no gradient.
template <class T, class Id, class D>
void run_gather_backward(MatrixView<const T> table, VectorView<const Id> ids, Index padding_row,
                         MatrixView<const D> d_out, SparseGradient<Compute<T>>& d_table, const Context& context) {
  const Check check{"gather_backward"};
  checked_rows(check, table, ids, context);
  const Bags<Compute<T>, Id> bags{.ids = ids, .padding_row = padding_row};
  check_d_out(check, table, bags, d_out, d_table.values(), d_table.ids());
  add_bag_gradients(bags, d_out, {}, table.rows(), d_table, context);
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
  detail::run_gather_backward(detail::read_matrix(table), detail::read_ids(ids), detail::no_row,
                              detail::read_matrix<detail::ScalarOf<Table>>(d_out), d_table, context);
}

/// out.row(b) = the sum, mean or max of the rows ids[offsets[b]], ..., ids[offsets[b + 1] - 1], in that order.
///
/// ids and offsets are int32 or int64. offsets has bags + 1 elements, ascending from 0 to the number of ids, or is {}
/// for one id in each bag. out is bags x cols. Id -1 and the padding row are skipped, and an empty bag gives zeros.
/// Throws Error on a bad shape, id or offset, on weights without a sum, or if out overlaps an input, before anything is
/// written.
template <class Table = detail::Absent, class Ids = detail::Absent, class Offsets = detail::Absent,
          class Out = detail::Absent>
void pooled_lookup(const Table& table, const Ids& ids, const Offsets& offsets, Out&& out,
                   const PoolOptions<detail::ComputeOf<Table>>& options = {}, const Context& context = {}) {
  const detail::Check check{"pooled_lookup"};
  const auto rows = detail::checked_rows(check, detail::read_matrix(table), detail::read_ids(ids), context);
  const auto bags = detail::checked_bags(check, rows, detail::read_ids(offsets), options);
  const auto to = detail::write_matrix<detail::ScalarOf<Table>>(std::forward<Out>(out));
  detail::check_out(check, rows.table, bags, to);
  if (bags.are_single_rows()) return detail::gather_all(rows, to, context);
  detail::for_all_bags(bags, to.cols(), context,
                       [&](detail::Range range) { detail::pool_range(rows.table, bags, range, to, context.isa); });
}

/// Adds the table's gradient to d_table, a row for each distinct id, and overwrites options.d_weights.
///
/// d_out is bags x cols; the rest is as in pooled_lookup. d_weights needs weights, has one element per id and
/// must overlap no input. A max needs the table as it was in the forward, and scratch from the context's workspace.
/// Throws Error as pooled_lookup does, with nothing changed.
template <class Table = detail::Absent, class Ids = detail::Absent, class Offsets = detail::Absent,
          class DOut = detail::Absent>
void pooled_lookup_backward(const Table& table, const Ids& ids, const Offsets& offsets, const DOut& d_out,
                            SparseGradient<detail::ComputeOf<Table>>& d_table,
                            const PoolOptions<detail::ComputeOf<Table>>& options = {}, const Context& context = {}) {
  const detail::Check check{"pooled_lookup_backward"};
  const auto rows = detail::checked_rows(check, detail::read_matrix(table), detail::read_ids(ids), context);
  const auto bags = detail::checked_bags(check, rows, detail::read_ids(offsets), options);
  const auto from = detail::read_matrix<detail::ScalarOf<Table>>(d_out);
  detail::check_d_weights(check, bags, options.d_weights);
  check.apart({{"d_weights", options.d_weights}},
              {{"table", rows.table}, {"d_out", from}, {"d_table", d_table.values()}});
  detail::check_d_out(check, rows.table, bags, from, d_table.values(), d_table.ids());

  MatrixView<Index> winners;
  Workspace own;
  if (bags.pooling == Pooling::max) {
    Index* memory = nullptr;
    detail::Arena::allocate(detail::workspace_or(context, own),
                            [&](detail::Arena& arena) { memory = arena.take<Index>(from.size()); });
    winners = {memory, from.rows(), from.cols()};
    detail::for_all_bags(bags, from.cols(), context,
                         [&](detail::Range range) { detail::find_winners(rows.table, bags, range, winners); });
  }
  detail::add_bag_gradients(bags, from, winners, rows.table.rows(), d_table, context);
  if (!options.d_weights.given()) return;
  detail::for_all_bags(bags, from.cols(), context, [&](detail::Range range) {
    detail::dot_range(rows.table, bags, range, from, options.d_weights.data(), context.isa);
  });
}

}  // namespace trainkern
