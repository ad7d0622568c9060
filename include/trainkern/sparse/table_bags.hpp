#pragma once

// The bags of many tables in one call: their checks, and their lookup.
//
// `tables` is anything with size(), and with an operator[] that gives a MatrixView of a table's weights.

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>

#include "trainkern/sparse/lookup.hpp"

namespace trainkern {

/// The size of one table of many.
struct TableShape {
  Index rows = 0, cols = 0;
};

namespace detail {

inline void check_shapes(const Check& check, std::span<const TableShape> shapes) {
  for (std::size_t table = 0; table < shapes.size(); ++table) {
    const auto [rows, cols] = shapes[table];
    check.that(rows >= 0 && cols >= 0, "the shape ", rows, " x ", cols, " of table ", table, " is negative");
  }
}

inline std::size_t checked_table(const Check& check, Index table, Index tables) {
  check.that(table >= 0 && table < tables, "table is ", table, ", but there are ", tables, " tables");
  return static_cast<std::size_t>(table);
}

/// Each table has equally many bags. Those of table 0 come first.
template <class C, class Id, class Offset>
struct TableBags {
  Bags<C, Id, Offset> all;
  Index bags_per_table = 0;

  [[nodiscard]] Bags<C, Id, Offset> of(Index table) const { return all.slice(table * bags_per_table, bags_per_table); }
};

template <class Tables>
Index total_cols(const Tables& tables) {
  Index cols = 0;
  for (Index table = 0; table < tables.size(); ++table) cols += tables[table].cols();
  return cols;
}

/// Where an id of a call on many tables belongs, for an Error.
inline std::string place_of_id(Index table, Index position) {
  return " (table " + std::to_string(table) + ", position " + std::to_string(position) + ")";
}

/// Checks a call on many tables, except for the values of its ids and offsets. So it reads no element.
///
/// `rows` is its out or d_out, and `name` says which.
template <class Tables, class Id, class Offset, class C, class U>
TableBags<C, Id, Offset> well_shaped_bags(const Check& check, const Tables& tables, VectorView<const Id> ids,
                                          VectorView<const Offset> offsets, const char* name, MatrixView<U> rows,
                                          const PoolOptions<C>& options) {
  check.given("ids", ids);
  check.required(name, rows, rows.rows(), total_cols(tables));
  const Index bag_count = checked_product(check.function, tables.size(), rows.rows());
  if (offsets.given()) {
    check.that(offsets.size() - 1 == bag_count, "offsets has ", offsets.size(), " elements, but must have ",
               bag_count + 1, ": one for each of ", rows.rows(), " bags in ", tables.size(), " tables, and the end");
  } else {
    check.that(ids.size() == bag_count, "ids has ", ids.size(), " elements, but without offsets it must have ",
               bag_count, ": one for each of ", rows.rows(), " bags in ", tables.size(), " tables");
  }

  const TableBags<C, Id, Offset> bags{.all = bags_of(ids, offsets, options), .bags_per_table = rows.rows()};
  bags.all.check_pooling(check);
  for (Index table = 0; table < tables.size(); ++table) {
    const auto weights = tables[table];
    check_padding_row(check, options.padding_row, weights.rows());
    check.apart({{name, rows}}, {{"a table", weights}});
  }
  return bags;
}

/// The same, and then checks the values of the ids and offsets, which must be in host memory.
template <class Tables, class Id, class Offset, class C, class U>
TableBags<C, Id, Offset> checked_table_bags(const Check& check, const Tables& tables, VectorView<const Id> ids,
                                            VectorView<const Offset> offsets, const char* name, MatrixView<U> rows,
                                            const PoolOptions<C>& options, const Context& context) {
  check_context(check.function, context);
  const auto bags = well_shaped_bags(check, tables, ids, offsets, name, rows, options);
  const Index bag_count = tables.size() * rows.rows();
  bags.all.check_offsets(check, [&](Index i) -> std::string {
    if (bag_count == 0) return "";
    if (i == bag_count) return " (the end of table " + std::to_string(tables.size() - 1) + ")";
    return " (table " + std::to_string(i / rows.rows()) + ", bag " + std::to_string(i % rows.rows()) + ")";
  });
  for (Index table = 0; table < tables.size(); ++table) {
    const Index table_rows = tables[table].rows();
    const Range positions = bags.of(table).positions();
    const Index bad = find_bad_id(ids.data(), positions, table_rows);
    if (bad != no_row) refuse_id(check, bad, place_of_id(table, bad - positions.begin), ids[bad], table_rows);
  }
  return bags;
}

template <class Tables, class C, class Id, class Offset, class D>
void check_d_weights_of_tables(const Check& check, const Tables& tables, const Bags<C, Id, Offset>& bags,
                               MatrixView<const D> d_out, VectorView<C> d_weights) {
  check_d_weights(check, bags, d_weights);
  if (!d_weights.given()) return;
  for (Index table = 0; table < tables.size(); ++table)
    check.apart({{"d_weights", d_weights}}, {{"a table", tables[table]}, {"d_out", d_out}});
}

/// checked_table_bags for a backward or a step.
template <class T, class Tables, class Id, class Offset, class C, class D>
TableBags<C, Id, Offset> checked_for_gradients(const Check& check, const Tables& tables, VectorView<const Id> ids,
                                               VectorView<const Offset> offsets, MatrixView<const D> d_out,
                                               const PoolOptions<C>& options, const Context& context) {
  assert_lookup_types<T, D>();
  const auto bags = checked_table_bags(check, tables, ids, offsets, "d_out", d_out, options, context);
  check_d_weights_of_tables(check, tables, bags.all, d_out, options.d_weights);
  return bags;
}

/// Calls work(table, a range of its bags, its columns) for all bags, on the context's threads.
///
/// The tables are laid end to end, each as long as its estimated cost, and that line is cut into equal stretches. There
/// are several stretches for each thread, since a table that fits the cache costs less than the estimate.
template <class Tables, class AnyTableBags, class Work>
void for_all_table_bags(const Tables& tables, const AnyTableBags& bags, const Context& context, const Work& work) {
  const auto row_cost = [&](Index table) { return tables[table].cols() + row_miss_cost; };
  const auto cost_of = [&](Index table) { return bags.of(table).rows_before(bags.bags_per_table) * row_cost(table); };
  Index total_cost = 0;
  for (Index table = 0; table < tables.size(); ++table) total_cost += cost_of(table);
  const Index tasks = task_count(context, total_cost, row_task_size);
  const Index stretches = tasks == 1 ? 1 : 4 * tasks;

  share_jobs(context, tasks, stretches, [&](Index job, Index /*task*/) {
    const Range stretch = split(total_cost, stretches, job);
    Index start = 0;
    Range cols;
    for (Index table = 0; table < tables.size() && start < stretch.end; ++table) {
      const auto bag_at = [&](Index cost) { return bags.of(table).bag_after(ceil_div(cost - start, row_cost(table))); };
      const Index end = start + cost_of(table);
      cols = {cols.end, cols.end + tables[table].cols()};
      if (end > stretch.begin) work(table, Range{bag_at(stretch.begin), bag_at(stretch.end)}, cols);
      start = end;
    }
  });
}

/// EmbeddingBags::lookup, on tables of T.
template <class T, class Tables, class Id, class Offset, class Out>
void look_up_bags(const Check& check, const Tables& tables, VectorView<const Id> ids, VectorView<const Offset> offsets,
                  MatrixView<Out> out, const PoolOptions<Compute<T>>& options, const Context& context) {
  assert_lookup_types<T, Out>();
  const auto bags = checked_table_bags(check, tables, ids, offsets, "out", out, options, context);
  bags.all.check_apart(check, {{"out", out}});
  const bool single_rows = bags.all.are_single_rows();
  for_all_table_bags(tables, bags, context, [&](Index table, Range range, Range cols) {
    if (single_rows) {
      const NamedRows<T, Id> rows{.table = tables[table], .ids = {ids.data() + table * out.rows(), out.rows()}};
      gather_into_columns(rows, range, columns_of(out, cols), out.size() * size_of<Out>, context.isa);
    } else {
      pool_range(tables[table], bags.of(table), range, columns_of(out, cols), context.isa);
    }
  });
}

}  // namespace detail
}  // namespace trainkern
