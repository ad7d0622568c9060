#pragma once

#include <algorithm>

#include "trainkern/core/context.hpp"

namespace trainkern::detail {

struct Range {
  Index begin = 0, end = 0;
  [[nodiscard]] Index size() const { return end - begin; }
};

/// Part `part` of [0, size) cut into `parts` nearly equal ranges, at multiples of `grain`.
inline Range split(Index size, Index parts, Index part, Index grain = 1) {
  const Index grains = ceil_div(size, grain);
  const auto edge = [&](Index i) { return std::min(size, (grains / parts * i + std::min(i, grains % parts)) * grain); };
  return {edge(part), edge(part + 1)};
}

/// How many tasks to cut `work` into: one a thread, but none below `least`, the work that repays waking a thread.
inline Index task_count(const Context& context, Index work, Index least) {
  if (context.executor == nullptr) return 1;
  return std::max<Index>(1, std::min<Index>(context.executor->concurrency(), work / least));
}

/// Calls task(i) for each i below n. A single task stays on the calling thread.
inline void run_tasks(const Context& context, Index n, TaskRef task) {
  if (context.executor != nullptr && n > 1) {
    context.executor->run(n, task);
  } else {
    for (Index i = 0; i < n; ++i) task(i);
  }
}

}  // namespace trainkern::detail
