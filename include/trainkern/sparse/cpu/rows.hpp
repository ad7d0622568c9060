#pragma once

// What the kernels that walk scattered rows share.

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "trainkern/core/check.hpp"
#include "trainkern/core/key_index.hpp"
#include "trainkern/core/parallel.hpp"
#include "trainkern/simd/cache.hpp"
#include "trainkern/simd/dispatch.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/rows.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Starts to fetch a row. In a long one the CPU's own prefetcher takes over.
template <CacheLevel level = CacheLevel::first, class T>
TRAINKERN_DETAIL_INLINE void prefetch_table_row(const T* row, Index count) {
  prefetch_bytes<level>(row, std::min(count * size_of<T>, 16 * cache_line));
}

inline constexpr Index most_rows_ahead = 32;

/// How many rows ahead to prefetch: enough lines in flight to cover the latency of memory.
constexpr Index rows_ahead(Index row_bytes) {
  return std::clamp<Index>(96 * cache_line / (row_bytes + 1), 8, most_rows_ahead);
}

/// to += the elements of `from` that `position` has won in a max pooling.
template <class C, class From>
TRAINKERN_DETAIL_NOINLINE void add_won_elements(C* to, const From* from, const Index* winners, Index position,
                                                Index cols) {
  for (Index c = 0; c < cols; ++c) to[c] += winners[c] == position ? static_cast<C>(from[c]) : C{0};
}

/// In elements: what a scattered row costs beyond its own, for its cache miss; and the work that repays a thread.
inline constexpr Index row_miss_cost = 32, row_task_size = 32768;

/// How threads share a pass over scattered rows.
inline Sharing row_sharing(const Context& context, Index rows, Index cols) {
  const Index wanted = task_count(context, rows * (cols + row_miss_cost), row_task_size);
  return {.size = rows, .tasks = std::clamp<Index>(rows, 1, wanted)};
}

/// Whether bits_of(i) lacks the sign bit for each i below count. Without a branch or a comparison, compilers vectorise
/// it.
template <class BitsOf>
bool none_negative(Index count, const BitsOf& bits_of) {
  constexpr Index piece = 16;
  std::uint64_t bits = 0;
  Index i = 0;
  for (; i + piece <= count; i += piece) {
    for (Index k = 0; k < piece; ++k) bits |= bits_of(i + k);
  }
  for (; i < count; ++i) bits |= bits_of(i);
  return bits >> 63 == 0;
}

/// The first of `positions` whose id is neither -1 nor a row, or no_row.
template <class Id>
TRAINKERN_DETAIL_NOINLINE Index find_bad_id(const Id* ids, Range positions, Index rows) {
  const auto outside = [first = ids + positions.begin, rows](Index i) {
    const std::uint64_t above_no_row = static_cast<std::uint64_t>(first[i]) + 1;
    return above_no_row | (static_cast<std::uint64_t>(rows) - above_no_row);
  };
  if (none_negative(positions.size(), outside)) return no_row;
  const auto bad = [rows](Id id) { return id < no_row || id >= rows; };
  return std::find_if(ids + positions.begin, ids + positions.end, bad) - ids;
}

/// `place` says which table it is, if there are several.
[[noreturn]] TRAINKERN_DETAIL_COLD inline void refuse_id(const Check& check, Index position, std::string_view place,
                                                         std::int64_t id, Index rows) {
  fail(check.function, "ids[", position, "]", place, " is ", id, ", but must be -1 or a row of a table with ", rows,
       " rows");
}

template <class Id>
void check_ids(const Check& check, VectorView<const Id> ids, Index rows) {
  check.given("ids", ids);
  const Index bad = find_bad_id(ids.data(), {0, ids.size()}, rows);
  if (bad != no_row) refuse_id(check, bad, "", ids[bad], rows);
}

}  // namespace trainkern::detail
