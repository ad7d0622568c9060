#pragma once

// How threads share the sums of scattered rows. Each reads all positions and adds to the rows that it owns, so every
// sum runs in input order on any number of threads.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "trainkern/core/parallel.hpp"

namespace trainkern::detail {

/// One task's rows. Blocks of them are dealt out evenly, since the first rows of a gradient are those of common ids.
class OwnedRows {
 public:
  /// A block has a power of two rows, above `least_rows`.
  OwnedRows(Index least_rows, Index task, Index tasks)
      : block_bits_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(least_rows)))),
        first_(first_of(task, tasks)),
        count_(first_of(task + 1, tasks) - first_) {}

  /// False for no_row.
  [[nodiscard]] TRAINKERN_DETAIL_INLINE bool has(Index row) const {
    if (count_ == circle) return row >= 0;
    const std::uint32_t spot = static_cast<std::uint32_t>(row >> block_bits_) * golden_ratio;
    return row >= 0 && spot - first_ < count_;
  }

  /// Calls visit(range) for the parts of `rows` that this task owns.
  template <class Visit>
  void for_each_block(Range rows, const Visit& visit) const {
    if (count_ == circle) return visit(rows);
    for (Index first = rows.begin; first < rows.end;) {
      const Index end = std::min(rows.end, ((first >> block_bits_) + 1) << block_bits_);
      if (has(first)) visit(Range{first, end});
      first = end;
    }
  }

 private:
  // Steps of the golden ratio spread the blocks over a circle, of which each task has an arc.
  static constexpr std::uint32_t golden_ratio = 0x9E3779B9;
  static constexpr std::uint64_t circle = std::uint64_t{1} << 32;

  static std::uint64_t first_of(Index task, Index tasks) {
    return circle * static_cast<std::uint64_t>(task) / static_cast<std::uint64_t>(tasks);
  }

  int block_bits_;
  std::uint64_t first_, count_;
};

/// Calls work(owned) on the context's threads, to add `positions` rows of `cols` elements.
template <class Work>
void for_each_owner(const Context& context, Index positions, Index cols, const Work& work) {
  // In elements: the fixed cost of a row, and the least work that is worth a thread.
  constexpr Index row_cost = 32, task_size = 8192;
  const Index work_size = positions * (cols + row_cost);
  // Every task reads all positions. With more tasks than this, that would be most of their work.
  Index tasks = std::min(task_count(context, work_size, task_size), (cols + row_cost) / 2);
  // Moving the rows between caches costs about what two or three threads gain, unless the rows outgrow the caches.
  if (tasks < 4 && work_size < 64 * task_size) tasks = 1;
  // In long blocks two tasks seldom write one cache line, or prefetch each other's.
  constexpr Index least_block_elements = 512, blocks_per_task = 64;
  const Index least_rows = std::max(least_block_elements / (cols + 1), positions / (blocks_per_task * tasks));
  run_tasks(context, tasks, [&](Index task) { work(OwnedRows(least_rows, task, tasks)); });
}

}  // namespace trainkern::detail
