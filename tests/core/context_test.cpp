#if !defined(_WIN32)
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <cfenv>
#include <cstdint>
#include <limits>
#include <vector>

#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/thread_sanitizer.hpp"
#include "trainkern/core/parallel.hpp"
#include "trainkern/simd/flush_subnormals.hpp"

#if defined(_OPENMP)
#include "trainkern/openmp.hpp"
#endif

namespace trainkern::test {
namespace {

TEST(IsaChoice, ANameIsHonouredOrRefused) {
  EXPECT_TRUE(supported(detail::choose_isa(nullptr)));
  for (const Isa isa : detail::all_isas) {
    const char* name = detail::name_of(isa).data();
    if (supported(isa)) {
      EXPECT_EQ(detail::choose_isa(name), isa);
      EXPECT_LE(isa, detail::choose_isa(""));
    } else {
      EXPECT_REFUSED("this CPU's best is", detail::choose_isa(name));
      EXPECT_REFUSED("not supported", detail::check_context("f", {.isa = isa}));
    }
  }
  EXPECT_REFUSED("\"sse9\", but must be portable, neon, avx2 or avx512", detail::choose_isa("sse9"));
}

TEST(Split, PartsCoverTheRangeAndStartAtGrains) {
  for (Index size = 0; size < 70; ++size) {
    for (const Index parts : {1, 2, 3, 7}) {
      Index covered = 0;
      for (Index part = 0; part < parts; ++part) {
        const detail::Range range = detail::split(size, parts, part, 8);
        ASSERT_EQ(range.begin, covered);
        ASSERT_TRUE(range.size() == 0 || range.begin % 8 == 0);
        covered = range.end;
      }
      ASSERT_EQ(covered, size);
    }
  }
}

TEST(Buffer, IsAlignedAndSurvivesASizeThatCannotBeHad) {
  detail::Buffer<float> buffer(5);
  buffer[4] = 3;
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % 64, 0U);
  EXPECT_REFUSED("overflows", buffer.resize_for_overwrite(std::numeric_limits<Index>::max()));
  EXPECT_REFUSED("cannot allocate", buffer.resize_for_overwrite(Index{1} << 58));
  EXPECT_EQ(buffer.size(), 5);
  EXPECT_EQ(buffer[4], 3);
}

TEST(OpenMp, RunsEachTaskOnce) {
#if defined(_OPENMP) && !defined(UNDER_THREAD_SANITIZER)
  OpenMpExecutor executor(3);
  EXPECT_EQ(executor.concurrency(), 3);
  for (const Index n : {0, 1, 2, 50}) {
    std::vector<int> calls(static_cast<std::size_t>(n));
    executor.run(n, [&](Index i) { ++calls[static_cast<std::size_t>(i)]; });
    EXPECT_EQ(std::count(calls.begin(), calls.end(), 1), n);
  }
  EXPECT_REFUSED("threads is 0", OpenMpExecutor(0));
#else
  GTEST_SKIP() << "built without OpenMP, or with ThreadSanitizer, which cannot see its barriers";
#endif
}

TEST(OpenMp, InAForkedChildRunsEachTaskOnTheCallingThread) {
#if defined(_WIN32)
  GTEST_SKIP() << "Windows has no fork";
#elif defined(_OPENMP) && !defined(UNDER_THREAD_SANITIZER)
  const auto calls_on = [](Executor& executor) {
    std::atomic<int> calls = 0;
    executor.run(5, [&](Index /*task*/) { ++calls; });
    return calls.load();
  };
  OpenMpExecutor executor(2);
  ASSERT_EQ(calls_on(executor), 5);
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(20);  // ends a hang
    OpenMpExecutor later(2);
    ::_exit(calls_on(executor) + calls_on(later) + later.concurrency());
  }
  int status = 0;
  ASSERT_EQ(::waitpid(child, &status, 0), child);
  EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == 11) << status;
  EXPECT_EQ(executor.concurrency(), 2);
#else
  GTEST_SKIP() << "built without OpenMP, or with ThreadSanitizer, which cannot see its barriers";
#endif
}

TEST(Tasks, ComputeInTheCallersFloatingPointModeAndLeaveTheThreadsTheirOwn) {
  ThreadExecutor executor(3);
  Barrier all_three(3);  // so that each thread takes one task
  using Results = std::vector<std::pair<float, float>>;
  Results results(3);
  const auto compute = [&](Index task) {
    const volatile float tiny = 1e-30F, one = 1;
    results[static_cast<std::size_t>(task)] = {tiny * 1e-10F, one + tiny};
    all_three.arrive_and_wait();
  };
  {
    const detail::FlushSubnormals flush;
    std::fesetround(FE_UPWARD);
    detail::run_tasks({.executor = &executor}, 3, compute);
    std::fesetround(FE_TONEAREST);
  }
  EXPECT_GT(results[0].second, 1);
  EXPECT_EQ(results, Results(3, results[0]));
  executor.run(3, compute);
  EXPECT_GT(results[0].first, 0);
  EXPECT_EQ(results, Results(3, {results[0].first, 1}));
}

}  // namespace
}  // namespace trainkern::test
