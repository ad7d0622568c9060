#pragma once

#include <algorithm>
#include <cstdint>

#include "trainkern/core/parallel.hpp"
#include "trainkern/dropout/options.hpp"
#include "trainkern/simd/philox.hpp"

namespace trainkern::detail {

/// The number of elements that repays waking a thread.
inline constexpr Index dropout_task_size = Index{1} << 14;

/// The part of a matrix that one task works on.
struct Patch {
  Range rows, cols;
};

/// Shares out a matrix by rows, or by columns where there are too few rows. No patch is empty.
template <class Task>
void for_each_patch(const Context& context, Index rows, Index cols, Task task) {
  if (rows == 0 || cols == 0) return;
  const Index wanted = task_count(context, rows * cols, dropout_task_size);
  const bool by_rows = rows >= 4 * wanted;
  const Sharing of_rows{.size = rows, .tasks = wanted};
  const Sharing of_cols{.size = cols, .tasks = std::min(wanted, ceil_div(cols, cache_line)), .grain = cache_line};
  for_each_share(context, by_rows ? of_rows : of_cols, [&](Range share) {
    const Range all_rows{0, rows}, all_cols{0, cols};
    task(Patch{.rows = by_rows ? share : all_rows, .cols = by_rows ? all_cols : share});
  });
}

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/dropout/cpu/draws.inl"
#include "trainkern/simd/for_each_isa.inl"
