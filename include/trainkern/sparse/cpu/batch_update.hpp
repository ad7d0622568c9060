#pragma once

// A lazy step on a batch whose ids may repeat.

#include <cstddef>

#include "trainkern/sparse/cpu/id_groups.hpp"
#include "trainkern/sparse/cpu/magnitude.hpp"
#include "trainkern/sparse/cpu/sparse_batch.hpp"
#include "trainkern/sparse/cpu/update.hpp"
#include "trainkern/sparse/finite.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/batch_update.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Whether `rows` are so small that no sum of `terms` of them can fail the check, even as it is rounded.
template <class C>
bool sums_are_safe(const FiniteCheck& check, MatrixView<const C> rows, double terms, const Context& context) {
  return all_within(rows, check.limit / (4 * (terms + 1)), context);
}

/// Throws NonFiniteGradient unless the sum for each id of a table passes. Rows that no id takes may hold anything.
template <class C>
TRAINKERN_DETAIL_COLD void check_each_sum(const FiniteCheck& check, const SparseBatch<C>& batch, Index table) {
  const auto& [ids, gradients] = batch.table(table);
  const MergeScratch<C> scratch = batch.scratch(0);
  for (Index number = 0; number < ids.parts(); ++number) {
    const IdPart part = ids.part(number);
    check_group_sums(portable::Target{}, check, part, scratch.chains_of(part, ids.unique()), gradients, scratch.sum);
  }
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
                const FiniteCheck* finite, const Context& context) {
  batch.table(0).gradients = PositionGradients<C>{.rows = grads};
  batch.deal([ids](Index /*table*/) { return ids; }, keep, context);
  if (finite != nullptr && !sums_are_safe(*finite, grads, static_cast<double>(grads.rows()), context))
    check_each_sum(*finite, batch, 0);
}

/// Updates each row that the batch names.
///
/// tables.rows_of(table, part) gives the rows of a part: touch(entry) is the TableRow<T> to update, and peek(entry)
/// what to prefetch for it. Each table rounds with a seed of its own, and table 0 with that of `step`.
template <class T, class Rule, class Tables>
void update_batch(const Rule& rule, const RuleStep& step, const SparseBatch<Compute<T>>& batch, const Tables& tables,
                  const Context& context) {
  batch.for_each_job(context, [&](auto job, Index task) {
    const FlushSubnormals flush;
    const TableBatch<Compute<T>>& table = batch.table(job.table);
    const IdPart part = table.ids.part(job.part);
    const MergeScratch<Compute<T>> scratch = batch.scratch(task);
    const IdChains chains = scratch.chains_of(part, table.ids.unique());
    const auto rows = tables.rows_of(job.table, part);
    RuleStep table_step = step;
    table_step.rounding_seed ^= hash_key(job.table);
    dispatch(context.isa, [&](auto target) {
      update_part<T>(target, rule, table_step, part, chains, table.gradients, rows, scratch.sum);
    });
  });
}

}  // namespace trainkern::detail
