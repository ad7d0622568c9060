#pragma once

// The records that a time loop works on, and how threads share them.

#include <algorithm>
#include <cstddef>
#include <span>

#include "trainkern/matmul/cpu/tiles.hpp"
#include "trainkern/rnn/tape.hpp"
#include "trainkern/simd/flush_subnormals.hpp"

namespace trainkern::detail {

/// The step and the sample that a record belongs to.
struct Place {
  Index step = 0, sample = 0;
};

using Places = std::span<const Place>;

/// Records that lie together: those of one step, or of a few steps in a row.
template <class T>
struct Records {
  Rows<T> rows = {};
  Place* places = nullptr;
  Index count = 0;

  [[nodiscard]] Records part(Index first, Index size) const {
    return {.rows = rows.from(first), .places = places + first, .count = size};
  }
  /// What each record holds from `offset` on.
  [[nodiscard]] Rows<T> at(Index offset) const { return rows.from(0, offset); }
  [[nodiscard]] Places owners() const { return {places, static_cast<std::size_t>(count)}; }
};

/// Uninitialised rows, for an Arena's layout.
template <class T>
Rows<T> room_for(Arena& arena, Index rows, Index stride) {
  return {.data = arena.take<T>(checked_product("Workspace", rows, stride)), .stride = stride};
}

/// How many tasks to cut some work into, where `min_work` is enough to repay waking the threads. That costs the same
/// for any number of tasks, so from there on each task may be much smaller.
inline Index tasks_for_work(const Context& context, Index work, Index min_work) {
  constexpr Index tasks_in_min_work = 16;
  return work < min_work ? 1 : task_count(context, work, min_work / tasks_in_min_work);
}

/// The number of tasks for a pass over so many rows of `width` elements.
inline Index row_tasks(const Context& context, Index rows, Index width) {
  constexpr Index min_elements = Index{1} << 14;
  if (context.executor == nullptr) return 1;
  return std::clamp<Index>(rows, 1, tasks_for_work(context, rows * width, min_elements));
}

/// Splits `rows` rows of `width` elements among the threads, and calls work(share) for each part.
template <class Work>
TRAINKERN_DETAIL_INLINE void share_records(const Context& context, Index rows, Index width, const Work& work) {
  const Index tasks = row_tasks(context, rows, width);
  if (tasks == 1) return work(Share{{0, rows}, 0});
  for_each_share(context, {.size = rows, .tasks = tasks}, [&](Share share) {
    const FlushSubnormals flush;
    work(share);
  });
}

inline constexpr Index max_records_per_tile = 16;

/// As many records as fill half of the first-level cache, with their states and their scratch.
template <class T>
Index tile_rows_for(const Plan& plan) {
  const Index row_size = plan.record_size + plan.state_size + plan.gradient_sums + plan.scratch_size;
  return std::clamp<Index>(level1_bytes() / 2 / (row_size * size_of<T>), 1, max_records_per_tile);
}

/// Memory that a product starts to fetch while it computes, which is when the memory is otherwise idle.
template <class T>
struct PrefetchRange {
  const T* data = nullptr;
  Index size = 0;

  /// The i-th of `parts` equal parts.
  [[nodiscard]] PrefetchRange part(Index parts, Index i) const { return {data + size / parts * i, size / parts}; }
};

/// One stage of a cell's equations, for some records.
template <class T>
struct EquationJob {
  const Plan& plan;
  const PlanStage& stage;
  Records<T> records;
  Rows<T> states;  // by sample
  const T* constants;
  Index tile_rows;  // the records that the first-level cache holds

  // For traced cells alone.
  Range samples;    // the records of other samples are left out
  Rows<T> scratch;  // a row for each record of a tile
  const CallMasks& masks;
  Index batch;
};

enum class Pass { forward, backward };

template <class T>
using EquationKernel = void (*)(Isa, const EquationJob<T>&);

}  // namespace trainkern::detail
