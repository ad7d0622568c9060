#pragma once

// A lazy step on a batch whose ids may repeat.

#include <algorithm>

#include "trainkern/core/elements.hpp"
#include "trainkern/sparse/cpu/id_groups.hpp"
#include "trainkern/sparse/cpu/magnitude.hpp"
#include "trainkern/sparse/cpu/update.hpp"
#include "trainkern/sparse/finite.hpp"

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

  /// Throws NonFiniteGradient unless each group's sum passes. Rows that are in no group may hold anything.
  void check_sums(const FiniteCheck& check, const Context& context) const {
    // No sum of elements this small can fail, even as it is rounded.
    const double harmless = check.limit / (4 * static_cast<double>(rows.rows() + 1));
    if (!all_within(rows, harmless, context)) check_each_sum(check);
  }

 private:
  TRAINKERN_DETAIL_COLD void check_each_sum(const FiniteCheck& check) const {
    for (Index group = 0; group < groups.size(); ++group) {
      std::fill_n(sums, rows.cols(), C{0});
      for (Index i = groups.first(group); i != no_row; i = groups.next(i))
        add_elements(sums, row_data(rows, i), rows.cols());
      check.row(groups.id(group), sums, rows.cols());
    }
  }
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
