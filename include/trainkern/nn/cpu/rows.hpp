#pragma once

// Work that goes row by row: how threads share it, and sums along a row.

#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>

#include "trainkern/core/parallel.hpp"
#include "trainkern/simd/flush_subnormals.hpp"
#include "trainkern/simd/lanes.hpp"

namespace trainkern::detail {

/// At most this many elements of a row are summed in their Compute type before they join a sum in double.
inline constexpr Index longest_narrow_sum = 2048;

/// One task a thread, if the rows are enough to repay waking them.
inline Index tasks_for_rows(const Context& context, Index rows, Index cols) {
  constexpr Index row_overhead = 64, task_size = Index{1} << 15;  // in elements
  return std::clamp<Index>(rows, 1, task_count(context, rows * (cols + row_overhead), task_size));
}

/// Calls work(some rows) for all the rows.
template <class Work>
void share_rows(const Context& context, Index rows, Index cols, const Work& work) {
  for_each_share(context, {.size = rows, .tasks = tasks_for_rows(context, rows, cols)}, work);
}

/// The sum of work(some rows) over all the rows, with subnormals flushed to zero.
///
/// The shape alone decides the pieces, so the sum is the same for any number of threads.
template <class Work>
double sum_over_rows(const Context& context, Index rows, Index cols, const Work& work) {
  constexpr Index most_pieces = 256, least_elements = 4096;
  std::array<double, most_pieces> sums;
  const Index pieces = std::min({rows, most_pieces, 1 + rows * cols / least_elements});
  const Index tasks = std::clamp<Index>(pieces, 1, tasks_for_rows(context, rows, cols));
  for_each_share(context, {.size = pieces, .tasks = tasks}, [&](Range share) {
    const FlushSubnormals flush;
    for (Index i = share.begin; i < share.end; ++i) sums.data()[i] = work(split(rows, pieces, i));
  });
  return std::accumulate(sums.begin(), sums.begin() + pieces, 0.0);
}

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/rows.inl"
#include "trainkern/simd/for_each_isa.inl"
