#pragma once

// Opt-in: threads from OpenMP. Compile with -fopenmp, or link the CMake target trainkern::openmp.

#if !defined(_OPENMP)
#error "trainkern/openmp.hpp needs OpenMP: compile with -fopenmp, or link trainkern::openmp"
#endif

#include <omp.h>

#include "trainkern/core/context.hpp"

namespace trainkern {

/// Runs tasks on OpenMP's threads. It changes none of OpenMP's settings.
class OpenMpExecutor final : public Executor {
 public:
  /// By default, as many threads as OpenMP would use. Throws Error if threads is below 1.
  explicit OpenMpExecutor(int threads = omp_get_max_threads()) : threads_(threads) {
    if (threads < 1) detail::fail("OpenMpExecutor", "threads is ", threads, ", but must be at least 1");
  }

  [[nodiscard]] int concurrency() const override { return threads_; }

  void run(Index n, TaskRef task) override {
    // A team of constant size is reused without allocation, and a static schedule keeps task i near its cached data.
#pragma omp parallel for num_threads(threads_) schedule(static, 1)
    for (Index i = 0; i < n; ++i) task(i);
  }

 private:
  int threads_;
};

}  // namespace trainkern
