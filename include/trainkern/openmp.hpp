#pragma once

// Opt-in: threads from OpenMP. Compile with -fopenmp, or link the CMake target trainkern::openmp.

#if !defined(_OPENMP)
#error "trainkern/openmp.hpp needs OpenMP: compile with -fopenmp, or link trainkern::openmp"
#endif

#include <omp.h>

#if __has_include(<pthread.h>) && !defined(_WIN32)
#include <pthread.h>
#endif

#include "trainkern/core/context.hpp"

namespace trainkern {
namespace detail {

/// Whether this process was forked off since the first call. It then lacks the threads that OpenMP would wait for.
inline bool forked_since_first_call() {
  static bool forked = false;
#if __has_include(<pthread.h>) && !defined(_WIN32)
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { forked = true; });
#endif
  return forked;
}

}  // namespace detail

/// Runs tasks on OpenMP's threads. It changes none of OpenMP's settings.
///
/// In a child that is forked off once any such executor exists, all of them run their tasks on the calling thread.
class OpenMpExecutor final : public Executor {
 public:
  /// By default, as many threads as OpenMP would use. Throws Error if threads is below 1.
  explicit OpenMpExecutor(int threads = omp_get_max_threads()) : threads_(threads) {
    if (threads < 1) detail::fail("OpenMpExecutor", "threads is ", threads, ", but must be at least 1");
    detail::forked_since_first_call();
  }

  [[nodiscard]] int concurrency() const override { return detail::forked_since_first_call() ? 1 : threads_; }

  void run(Index n, TaskRef task) override {
    if (detail::forked_since_first_call()) {
      for (Index i = 0; i < n; ++i) task(i);
      return;
    }
    // A team of constant size is reused without allocation, and a static schedule keeps task i near its cached data.
#pragma omp parallel for num_threads(threads_) schedule(static, 1)
    for (Index i = 0; i < n; ++i) task(i);
  }

 private:
  int threads_;
};

}  // namespace trainkern
