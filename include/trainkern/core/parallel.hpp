#pragma once

#include <algorithm>
#include <atomic>

#include "trainkern/core/context.hpp"
#include "trainkern/core/float_mode.hpp"

namespace trainkern::detail {

/// Part `part` of [0, size) cut into `parts` nearly equal ranges, at multiples of `grain`.
TRAINKERN_DETAIL_NOINLINE inline Range split(Index size, Index parts, Index part, Index grain = 1) {
  const Index grains = ceil_div(size, grain);
  const auto edge = [&](Index i) {
    const Index longer_parts = std::min(i, grains % parts);
    return std::min(size, (grains / parts * i + longer_parts) * grain);
  };
  return {edge(part), edge(part + 1)};
}

/// How many tasks to cut `work` into: one a thread, but none below `least`, the work that repays waking a thread.
inline Index task_count(const Context& context, Index work, Index least) {
  if (context.executor == nullptr) return 1;
  return std::max<Index>(1, std::min<Index>(context.executor->concurrency(), work / least));
}

/// Calls task(i) for each i below n. A single task stays on the calling thread.
///
/// Each task computes in the caller's floating-point mode, so that no bit depends on which thread takes it.
TRAINKERN_DETAIL_NOINLINE inline void run_tasks(const Context& context, Index n, TaskRef task) {
  if (context.executor == nullptr || n <= 1) {
    for (Index i = 0; i < n; ++i) task(i);
    return;
  }
  const FloatMode callers_mode = float_mode();
  context.executor->run(n, [&](Index i) {
    const FloatMode own_mode = float_mode();
    set_float_mode(callers_mode);
    task(i);
    set_float_mode(own_mode);
  });
}

/// The range of one task. Its number serves to pick the task's scratch.
struct Share : Range {
  Index task = 0;
};

/// `size` items, to be cut into `tasks` shares at multiples of `grain`.
struct Sharing {
  Index size = 0, tasks = 1, grain = 1;
};

/// Calls work(share) for each share, on the context's threads.
template <class Work>
void for_each_share(const Context& context, const Sharing& sharing, const Work& work) {
  run_tasks(context, sharing.tasks, [&](Index task) {
    work(Share{split(sharing.size, sharing.tasks, task, sharing.grain), task});
  });
}

/// Calls work(job, task) for each job below `jobs`, for jobs of unequal cost: each task takes the next that is left.
///
/// Task i starts with job i. So with as many jobs as tasks, each job stays on the thread that has its data cached.
template <class Work>
void share_jobs(const Context& context, Index tasks, Index jobs, const Work& work) {
  std::atomic<Index> next = tasks;
  run_tasks(context, std::min(tasks, jobs), [&](Index task) {
    for (Index job = task; job < jobs; job = next.fetch_add(1, std::memory_order_relaxed)) work(job, task);
  });
}

}  // namespace trainkern::detail
