#pragma once

// What the kernels that walk scattered rows share.

#include <algorithm>
#include <type_traits>

#include "trainkern/core/parallel.hpp"
#include "trainkern/simd/cache.hpp"
#include "trainkern/simd/dispatch.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/rows.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Starts to fetch a row. In a long one the CPU's own prefetcher takes over.
template <CacheLevel level = CacheLevel::first, class T>
TRAINKERN_DETAIL_INLINE void prefetch_table_row(const T* row, Index count) {
  prefetch_bytes<level>(row, std::min(count * size_of<T>, 16 * cache_line));
}

/// The first lines of this many scattered rows are prefetched back to back. A prefetch that misses the TLB holds the
/// CPU up until it has read the page tables, and such waits overlap only if few instructions lie between them. That
/// counts most in a virtual machine, where even huge pages may be small ones of the host.
inline constexpr Index row_burst = 32;

inline constexpr Index most_rows_ahead = 32;

/// How many rows ahead to prefetch: enough lines in flight to cover the latency of memory.
constexpr Index rows_ahead(Index row_bytes) {
  return std::clamp<Index>(96 * cache_line / (row_bytes + 1), 8, most_rows_ahead);
}

/// In elements: the cost of a scattered row's cache miss, and the least work that is worth a thread.
inline constexpr Index row_miss_cost = 32, row_task_size = 32768;

/// How threads share a pass over scattered rows.
inline Sharing row_sharing(const Context& context, Index rows, Index cols, Index task_size = row_task_size) {
  const Index wanted = task_count(context, rows * (cols + row_miss_cost), task_size);
  return {.size = rows, .tasks = std::clamp<Index>(rows, 1, wanted)};
}

}  // namespace trainkern::detail
