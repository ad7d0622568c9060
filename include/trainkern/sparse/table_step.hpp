#pragma once

// A lazy step on tables whose ids are row numbers, under any rule.

#include <algorithm>
#include <cstdint>

#include "trainkern/rules/rule_owner.hpp"
#include "trainkern/rules/slots.hpp"
#include "trainkern/sparse/cpu/batch_update.hpp"

namespace trainkern::detail {

/// The rows of a table that the ids of an IdPart name. update_batch describes touch() and peek().
template <class T>
struct NamedTableRows {
  SlottedTable<T> table;
  const std::int64_t* ids;
  bool counted;

  [[nodiscard]] TRAINKERN_DETAIL_INLINE TableRow<T> touch(Index entry) const { return peek(entry); }
  [[nodiscard]] TRAINKERN_DETAIL_INLINE TableRow<T> peek(Index entry) const {
    const Index r = ids[entry];
    return {.weights = row_data(table.weights, r),
            .slots = {row_data(table.slots[0], r), row_data(table.slots[1], r)},
            .count = counted ? &table.counts[r] : nullptr};
  }
};

/// The `tables` argument of update_batch, for ids that are row numbers.
template <class T>
struct SlottedTables {
  const SlottedTable<T>* tables;
  bool counted;

  [[nodiscard]] NamedTableRows<T> rows_of(Index table, const IdPart& part) const {
    return {.table = tables[table], .ids = part.ids, .counted = counted};
  }
};

TRAINKERN_DETAIL_PRECOMPILED(void update_batch<float>(const AdamRule&, const SparseBatch<float>&,
                                                      const SlottedTables<float>&, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void update_batch<float>(const AdagradRule&, const SparseBatch<float>&,
                                                      const SlottedTables<float>&, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void update_batch<float>(const RowwiseAdagradRule&, const SparseBatch<float>&,
                                                      const SlottedTables<float>&, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void update_batch<float>(const SgdRule&, const SparseBatch<float>&,
                                                      const SlottedTables<float>&, const Context&));

template <class Id>
void check_padding_rows(const Check& check, VectorView<const Id> padding_rows, Index rows) {
  for (const Id row : padding_rows)
    check.that(row >= 0 && row < rows, "a padding row is ", row, ", but the table has ", rows, " rows");
}

/// What a step on one table needs beyond its ids and gradients.
struct TableStep {
  std::int64_t number = 0;
  VectorView<const std::int64_t> padding_rows = {};  ///< In ascending order.
  bool unique_ids = false;
};

/// grads must have `count` rows, one for each id, and none of the arrays may overlap.
template <class T>
void check_grads(const Check& check, const RuleKind& kind, const SlottedTable<T>& table, Index count,
                 MatrixView<const Compute<T>> grads) {
  check.required("grads", grads, count, table.weights.cols());
  check.apart({{"table", table.weights},
               {kind.slot_names[0], table.slots[0]},
               {kind.slot_names[1], table.slots[1]},
               {"row_counts", table.counts},
               {"grads", grads}});
}

/// Checks the batch, then steps. The options, the padding rows and the shapes of the slots are known to be good.
template <class T, class Id, class Rule>
void step_table(const Check& check, const SlottedTable<T>& table, VectorView<const Id> ids,
                MatrixView<const Compute<T>> grads, const TableStep& step, const Rule& rule, Workspace& workspace,
                const Context& context) {
  check_context(check.function, context);
  check_ids(check, ids, table.weights.rows());
  check_grads(check, Rule::kind, table, ids.size(), grads);
  const RuleStep rule_step = step_of(rule, step.number);
  const bool check_finite = rule.options().check_finite;
  if (check_finite) check_decay(check, rule_step.learning_rate, rule_step.weight_decay);

  SparseBatch<Compute<T>> batch;
  Arena::allocate(workspace, [&](Arena& arena) { batch = allocate_batch(arena, grads, step.unique_ids, context); });
  const auto trained = [padding = step.padding_rows](std::int64_t id) {
    return id != no_row && (padding.size() == 0 || !std::binary_search(padding.begin(), padding.end(), id));
  };
  const FiniteCheck finite{.function = check.function, .limit = gradient_limit<Rule, T>(rule_step)};
  fill_batch(batch, ids.data(), trained, grads, rule_step, check_finite ? &finite : nullptr, context);
  update_batch<T>(rule, batch, SlottedTables<T>{.tables = &table, .counted = rule.counts_rows()}, context);
}

}  // namespace trainkern::detail
