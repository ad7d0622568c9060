#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "trainkern/core/context.hpp"

namespace trainkern::test {

/// As std::barrier, which hangs with MinGW's GCC 12 under Wine.
class Barrier {
 public:
  explicit Barrier(int threads) : threads_(threads) {}

  void arrive_and_wait() {
    std::unique_lock lock(mutex_);
    const Index round = arrivals_++ / threads_;
    if (arrivals_ % threads_ == 0) all_there_.notify_all();
    all_there_.wait(lock, [&] { return arrivals_ / threads_ > round; });
  }

 private:
  Index threads_, arrivals_ = 0;
  std::mutex mutex_;
  std::condition_variable all_there_;
};

/// A pool of std::threads, which ThreadSanitizer understands. It does not allocate while it runs.
class ThreadExecutor final : public Executor {
 public:
  explicit ThreadExecutor(int threads) : threads_(threads), meeting_(threads) {
    for (int i = 1; i < threads; ++i) {
      workers_.emplace_back([this] {
        while (take_part()) {
        }
      });
    }
  }

  ~ThreadExecutor() override {
    task_ = nullptr;
    meeting_.arrive_and_wait();
    for (std::thread& worker : workers_) worker.join();
  }

  [[nodiscard]] int concurrency() const override { return threads_; }

  void run(Index n, TaskRef task) override {
    task_ = &task;
    left_ = n;
    ++runs_;
    take_part();
    task_ = nullptr;
  }

  /// Lets a test make sure that its work was large enough to be shared.
  [[nodiscard]] int runs() const { return runs_; }

 private:
  /// Tasks start from the last, so that nothing can rely on their order.
  bool take_part() {
    meeting_.arrive_and_wait();
    if (task_ == nullptr) return false;
    for (Index i = --left_; i >= 0; i = --left_) (*task_)(i);
    meeting_.arrive_and_wait();
    return true;
  }

  int threads_, runs_ = 0;
  Barrier meeting_;
  const TaskRef* task_ = nullptr;
  std::atomic<Index> left_ = 0;
  std::vector<std::thread> workers_;
};

/// Claims more threads than most work can be cut for, and runs the tasks itself.
class CrowdExecutor final : public Executor {
 public:
  [[nodiscard]] int concurrency() const override { return 250; }
  void run(Index n, TaskRef task) override {
    while (n-- > 0) task(n);
  }
};

/// The base of a suite that runs on each instruction set, and skips those that the CPU lacks.
class OnEachIsa : public testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (!supported(GetParam())) GTEST_SKIP() << "this CPU has no " << detail::name_of(GetParam());
  }

  static Context context(Executor* executor = nullptr, Workspace* workspace = nullptr) {
    return {.executor = executor, .isa = GetParam(), .workspace = workspace};
  }
};

/// Calls check(executor) for several numbers of threads, and fails the test if the work was too small to be shared.
template <class Check>
void for_several_thread_counts(const Check& check) {
  CrowdExecutor crowd;
  check(&crowd);
  for (const int threads : {2, 3, 4, 7}) {
    ThreadExecutor executor(threads);
    check(&executor);
    EXPECT_GT(executor.runs(), 0);
  }
}

/// The instruction sets that this build has kernels for.
inline std::vector<Isa> compiled_isas() {
#if defined(TRAINKERN_DETAIL_X86)
  return {Isa::portable, Isa::avx2, Isa::avx512};
#elif defined(TRAINKERN_DETAIL_NEON)
  return {Isa::portable, Isa::neon};
#else
  return {Isa::portable};
#endif
}

}  // namespace trainkern::test

namespace trainkern {
inline void PrintTo(Isa isa, std::ostream* stream) { *stream << detail::name_of(isa); }  // NOLINT: GoogleTest's name
}  // namespace trainkern

/// Declares a suite whose TEST_Ps run on each instruction set.
#define ISA_SUITE(Suite)                                                                    \
  using Suite = trainkern::test::OnEachIsa;                                                 \
  INSTANTIATE_TEST_SUITE_P(Isa, Suite, testing::ValuesIn(trainkern::test::compiled_isas()), \
                           testing::PrintToStringParamName())
