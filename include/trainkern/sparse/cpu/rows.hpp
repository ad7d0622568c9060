#pragma once

// What the kernels that walk scattered rows share.

#include <algorithm>

#include "trainkern/core/check.hpp"
#include "trainkern/core/key_index.hpp"
#include "trainkern/core/parallel.hpp"
#include "trainkern/simd/cache.hpp"
#include "trainkern/simd/dispatch.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/rows.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Starts to fetch a row. In a long one the CPU's own prefetcher takes over.
template <class T>
TRAINKERN_DETAIL_INLINE void prefetch_table_row(const T* row, Index count) {
  prefetch_bytes(row, std::min(count * size_of<T>, 16 * cache_line));
}

/// How many rows ahead to prefetch: enough lines in flight to cover the latency of memory.
constexpr Index rows_ahead(Index row_bytes) { return std::clamp<Index>(96 * cache_line / (row_bytes + 1), 8, 32); }

/// In elements: what a scattered row costs beyond its own, for its cache miss; and the work that repays a thread.
inline constexpr Index row_miss_cost = 32, row_task_size = 32768;

/// How threads share a pass over scattered rows.
inline Sharing row_sharing(const Context& context, Index rows, Index cols) {
  const Index wanted = task_count(context, rows * (cols + row_miss_cost), row_task_size);
  return {.size = rows, .tasks = std::clamp<Index>(rows, 1, wanted)};
}

template <class Id>
void check_ids(const Check& check, VectorView<const Id> ids, Index rows) {
  check.given("ids", ids);
  for (Index i = 0; i < ids.size(); ++i) {
    if (ids[i] >= no_row && ids[i] < rows) continue;
    fail(check.function, "ids[", i, "] is ", ids[i], ", but must be -1 or a row of a table with ", rows, " rows");
  }
}

}  // namespace trainkern::detail
