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
  const Index tasks = by_rows ? wanted : std::min(wanted, ceil_div(cols, cache_line));
  run_tasks(context, tasks, [&](Index i) {
    task(by_rows ? Patch{split(rows, tasks, i), {0, cols}} : Patch{{0, rows}, split(cols, tasks, i, cache_line)});
  });
}

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/dropout/cpu/draws.inl"
#include "trainkern/simd/for_each_isa.inl"
