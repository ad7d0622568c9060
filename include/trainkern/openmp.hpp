#pragma once

// Opt-in: threads from OpenMP. Compile with -fopenmp, or link the CMake target trainkern::openmp.

#if !defined(_OPENMP)
#error "trainkern/openmp.hpp needs OpenMP: compile with -fopenmp, or link trainkern::openmp"
#endif

#include <omp.h>

#include <cstdint>

#include "trainkern/core/context.hpp"
#include "trainkern/core/forks.hpp"

namespace trainkern {

/// Runs tasks on OpenMP's threads. It changes none of OpenMP's settings.
///
/// In a child that is forked off once any such executor exists, all of them run their tasks on the calling thread.
class OpenMpExecutor final : public Executor {
 public:
  /// By default, as many threads as OpenMP would use. Throws Error if threads is below 1.
  explicit OpenMpExecutor(int threads = omp_get_max_threads()) : threads_(threads) {
    if (threads < 1) detail::fail("OpenMpExecutor", "threads is ", threads, ", but must be at least 1");
    in_forked_child();  // the first call records which process is the parent
  }

  [[nodiscard]] int concurrency() const override { return in_forked_child() ? 1 : threads_; }

  void run(Index n, TaskRef task) override {
    if (in_forked_child()) {
      for (Index i = 0; i < n; ++i) task(i);
      return;
    }
    // A team of constant size is reused without allocation, and a static schedule keeps task i near its cached data.
#pragma omp parallel for num_threads(threads_) schedule(static, 1)
    for (Index i = 0; i < n; ++i) task(i);
  }

 private:
  /// Whether this process was forked off since the first executor was made. OpenMP's threads do not survive a fork, so
  /// a parallel region would hang.
  static bool in_forked_child() {
    static const std::uint64_t first = detail::process_generation();
    return detail::process_generation() != first;
  }

  int threads_;
};

}  // namespace trainkern
