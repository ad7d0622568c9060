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

/// Starts to fetch a row that may start anywhere in a line. In a long one the CPU's own prefetcher takes over.
template <class T>
TRAINKERN_DETAIL_INLINE void prefetch_table_row(const T* row, Index count) {
  const Index fetched = std::min(count, 16 * cache_line / size_of<T>);
  prefetch_row(row, fetched);
  prefetch(row, fetched * size_of<T> - 1);
}

/// How many rows ahead to prefetch: enough lines in flight to cover the latency of memory.
constexpr Index rows_ahead(Index row_bytes) { return std::clamp<Index>(96 * cache_line / (row_bytes + 1), 8, 32); }

/// The tasks for a pass over scattered rows. A row costs a cache miss, however short it is.
inline Index row_tasks(const Context& context, Index rows, Index cols) {
  constexpr Index miss = 32, least = 32768;  // in elements
  return std::min(task_count(context, rows * (cols + miss), least), std::max<Index>(rows, 1));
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
