#pragma once

// A lazy step on a batch whose ids may repeat.

#include <algorithm>
#include <cstddef>

#include "trainkern/core/owned_rows.hpp"
#include "trainkern/rules/cpu/magnitude.hpp"
#include "trainkern/rules/cpu/update.hpp"
#include "trainkern/rules/finite.hpp"
#include "trainkern/sparse/cpu/id_groups.hpp"
#include "trainkern/sparse/cpu/sparse_batch.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/group_sums.inl"
#include "trainkern/simd/for_each_isa.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/batch_update.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Whether no sum of that many terms, none of them above `largest`, can fail the check, even as it is rounded.
inline bool sums_are_safe(const FiniteCheck& check, double largest, Index terms) {
  return largest <= check.limit / (4 * (static_cast<double>(terms) + 1));
}

/// Throws NonFiniteGradient unless the sum for each id of a table passes. Rows that no id takes may hold anything.
template <class C>
TRAINKERN_DETAIL_COLD void check_each_sum(const FiniteCheck& check, const SparseBatch<C>& batch, Index table) {
  const auto& [ids, gradients, step] = batch.table(table);
  const MergeScratch<C> scratch = batch.scratch(0);
  for (Index number = 0; number < ids.parts(); ++number) {
    const IdPart part = ids.part(number);
    check_group_sums(portable::Target{}, check, part, scratch.chains_of(part, ids.unique()), gradients, scratch.sum);
  }
}

template <class C>
void sum_groups_on(Isa isa, MatrixView<const C> rows, IdGroups groups, Range range, const Index* places,
                   MatrixView<C> sums, C* scratch) {
  dispatch(isa, [&](auto target) { sum_groups(target, rows, groups, range, places, sums, scratch); });
}

/// The batch of one table with a row of `grads` for each id. It lives in the arena.
template <class C>
SparseBatch<C> allocate_batch(Arena& arena, MatrixView<const C> grads, bool unique_ids, const Context& context) {
  const auto shape_of = [&](Index /*table*/) { return BatchShape{.ids = grads.rows(), .cols = grads.cols()}; };
  SparseBatch<C> batch;
  batch.allocate(arena, 1, shape_of, unique_ids, context);
  return batch;
}

/// Fills such a batch with the ids for which keep(id) holds. Throws NonFiniteGradient if `finite` is given and fails.
template <class C, class Id, class Keep>
void fill_batch(const SparseBatch<C>& batch, const Id* ids, const Keep& keep, MatrixView<const C> grads,
                const RuleStep& step, const FiniteCheck* finite, const Context& context) {
  batch.table(0).step = step;
  batch.table(0).gradients = PositionGradients<C>{.rows = grads, .in_id_order = true};
  batch.partition([ids](Index /*table*/) { return ids; }, keep, context);
  if (finite != nullptr && !sums_are_safe(*finite, largest_magnitude_in(grads, context), grads.rows()))
    check_each_sum(*finite, batch, 0);
}

/// Updates each row that the batch names.
///
/// tables.rows_of(table, part) gives the rows of a part: touch(entry) is the TableRow<T> to update, and peek(entry)
/// what to prefetch for it.
template <class T, class Rule, class Tables>
void update_batch(const Rule& rule, const SparseBatch<Compute<T>>& batch, const Tables& tables,
                  const Context& context) {
  batch.for_each_job(context, [&](auto job, Index task) {
    const FlushSubnormals flush;
    const TableBatch<Compute<T>>& table = batch.table(job.table);
    const IdPart part = table.ids.part(job.part);
    const MergeScratch<Compute<T>> scratch = batch.scratch(task);
    const IdChains chains = scratch.chains_of(part, table.ids.unique());
    const auto rows = tables.rows_of(job.table, part);
    dispatch(context.isa, [&](auto target) {
      update_part<T>(target, rule, table.step, part, chains, table.gradients, rows, scratch.sum);
    });
  });
}

}  // namespace trainkern::detail
