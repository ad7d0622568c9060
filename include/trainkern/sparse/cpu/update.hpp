#pragma once

// The one Adam update, behind LazyAdam, HashEmbedding and the dense parameters of Adam.

#include <algorithm>
#include <cstdint>
#include <limits>

#include "trainkern/core/parallel.hpp"
#include "trainkern/simd/flush_subnormals.hpp"
#include "trainkern/simd/philox.hpp"
#include "trainkern/sparse/adam_factors.hpp"
#include "trainkern/sparse/cpu/id_groups.hpp"
#include "trainkern/sparse/cpu/rows.hpp"

namespace trainkern::detail {

/// One step of one table.
struct AdamStep {
  const AdamFactors& factors;
  std::int64_t number;  ///< From 1.
  std::uint64_t rounding_seed;
};

/// Where a row lives.
template <class T>
struct AdamRow {
  T* weights = nullptr;  ///< Null for a row to skip.
  Compute<T>* momentum = nullptr;
  Compute<T>* velocity = nullptr;
  std::int64_t* count = nullptr;  ///< Null where the row's updates are not counted.
};

/// A table and its slots.
template <class T>
struct AdamTable {
  MatrixView<T> weights;
  MatrixView<Compute<T>> momentum, velocity;
  VectorView<std::int64_t> counts;

  [[nodiscard]] TRAINKERN_DETAIL_INLINE AdamRow<T> row(Index r, bool counted = false) const {
    return {row_data(weights, r), row_data(momentum, r), row_data(velocity, r), counted ? &counts[r] : nullptr};
  }
};

/// A dense update cuts rows into pieces of this many columns, so that threads can share one long vector.
inline constexpr Index dense_piece = 1024;

/// Counts are the caller's to write, and checking them first would cost a pass of cache misses. So a negative
/// one counts as 0, and the largest stays.
constexpr std::int64_t next_count(std::int64_t count) {
  return std::clamp<std::int64_t>(count, 0, std::numeric_limits<std::int64_t>::max() - 1) + 1;
}

/// The gradients of a batch, and a row of scratch for each task to sum those of equal ids in.
template <class C>
struct GroupedGradients {
  MatrixView<const C> rows;
  IdGroups groups = {};
  C* sums = nullptr;

  void allocate(Arena& arena, const Context& context) {
    groups.allocate(arena, rows.rows());
    sums = arena.take<C>(row_tasks(context, rows.rows(), rows.cols()) * sum_stride());
  }
  /// The gap keeps a core's prefetcher off the next task's row.
  [[nodiscard]] Index sum_stride() const { return spread_stride<C>(rows.cols() + 256); }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/update.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Updates the AdamRow<T> rows.touch(g) of each group g. rows.peek(g) is what to prefetch for it, and a task
/// first calls rows.prepare(its range of groups).
template <class T, class Rows>
void update_groups(const AdamStep& step, const GroupedGradients<Compute<T>>& gradients, const Rows& rows,
                   const Context& context) {
  const Index tasks = row_tasks(context, gradients.groups.size(), gradients.rows.cols());
  run_tasks(context, tasks, [&](Index task) {
    const FlushSubnormals flush;
    const Range range = split(gradients.groups.size(), tasks, task);
    Compute<T>* const sum = gradients.sums + task * gradients.sum_stride();
    rows.prepare(range);
    dispatch(context.isa, [&](auto target) { adam_groups<T>(target, step, gradients, rows, range, sum); });
  });
}

/// Updates every row, with the step's number for t.
template <class T>
void update_dense(const AdamStep& step, const AdamTable<T>& table, MatrixView<const Compute<T>> gradient,
                  const Context& context) {
  const Index pieces = gradient.rows() * ceil_div(gradient.cols(), dense_piece);
  const Index tasks = task_count(context, gradient.size(), 32768);
  run_tasks(context, tasks, [&](Index task) {
    const FlushSubnormals flush;
    dispatch(context.isa, [&](auto target) { adam_dense(target, step, table, gradient, split(pieces, tasks, task)); });
  });
}

}  // namespace trainkern::detail
