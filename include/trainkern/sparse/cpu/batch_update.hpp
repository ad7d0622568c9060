#pragma once

// A lazy step on a batch whose ids may repeat.

#include "trainkern/sparse/cpu/id_groups.hpp"
#include "trainkern/sparse/cpu/update.hpp"

namespace trainkern::detail {

/// The gradients of a batch, and a row of scratch for each task to sum those of equal ids in.
template <class C>
struct GroupedGradients {
  MatrixView<const C> rows;
  IdGroups groups = {};
  C* sums = nullptr;

  void allocate(Arena& arena, const Context& context) {
    groups.allocate(arena, rows.rows());
    sums = arena.take<C>(row_sharing(context, rows.rows(), rows.cols()).tasks * sum_stride());
  }
  /// The gap keeps a core's prefetcher off the next task's row.
  [[nodiscard]] Index sum_stride() const { return spread_stride<C>(rows.cols() + 256); }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/batch_update.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Updates the TableRow<T> rows.touch(g) of each group g. rows.peek(g) is what to prefetch for it, and a task
/// first calls rows.prepare(its range of groups).
template <class T, class Rule, class Rows>
void update_groups(const Rule& rule, const RuleStep& step, const GroupedGradients<Compute<T>>& gradients,
                   const Rows& rows, const Context& context) {
  for_each_share(context, row_sharing(context, gradients.groups.size(), gradients.rows.cols()), [&](Share share) {
    const FlushSubnormals flush;
    Compute<T>* const scratch = gradients.sums + share.task * gradients.sum_stride();
    rows.prepare(share);
    dispatch(context.isa,
             [&](auto target) { update_group_range<T>(target, rule, step, gradients, rows, share, scratch); });
  });
}

}  // namespace trainkern::detail
