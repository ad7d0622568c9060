#if defined(__linux__)
#include <sched.h>
#endif
#if !defined(_WIN32)
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#endif

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/scratch_path.hpp"
#include "support/thread_sanitizer.hpp"
#include "trainkern/threads.hpp"

namespace trainkern::test {
namespace {

using namespace std::chrono_literals;

/// The counts are plain, so ThreadSanitizer sees whether run orders the tasks' writes with the caller's.
bool runs_each_task_once(Executor& executor, Index n) {
  std::vector<int> calls(static_cast<std::size_t>(n));
  executor.run(n, [&](Index i) { ++calls[static_cast<std::size_t>(i)]; });
  return std::count(calls.begin(), calls.end(), 1) == n;
}

/// The thread of each task, in a round that ends only if every thread of the pool takes one.
std::vector<std::thread::id> threads_of_a_full_round(ThreadPool& pool) {
  std::vector<std::thread::id> threads(static_cast<std::size_t>(pool.concurrency()));
  Barrier all(pool.concurrency());
  pool.run(pool.concurrency(), [&](Index i) {
    threads[static_cast<std::size_t>(i)] = std::this_thread::get_id();
    all.arrive_and_wait();
  });
  return threads;
}

bool uses_all_its_threads(ThreadPool& pool) {
  const auto threads = threads_of_a_full_round(pool);
  return std::ssize(std::set(threads.begin(), threads.end())) == pool.concurrency();
}

TEST(Pool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 3, 8}) {
    ThreadPool pool(threads);
    EXPECT_EQ(pool.concurrency(), threads);
    for (const Index n : {0, 1, 2, 7, 8, 9, 65535, 65536, 140'000}) EXPECT_TRUE(runs_each_task_once(pool, n)) << n;
    for (Index round = 0; round < 3000; ++round) ASSERT_TRUE(runs_each_task_once(pool, round * 7 % 19));
    pool.run(-1, [](Index /*task*/) { ADD_FAILURE(); });
  }
  EXPECT_REFUSED("threads is 0, but must be at least 1", ThreadPool(0));
}

TEST(Pool, WorkersSleepWhenIdleAndWakeForTheNextRound) {
  ThreadPool pool(4);
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(uses_all_its_threads(pool));
    std::this_thread::sleep_for(20ms);
  }
#if defined(__linux__)  // elsewhere the clock may be the wall's
  // A busy machine may be slow to give the workers the moment that they need to fall asleep.
  bool slept = false;
  for (int attempt = 0; attempt < 100 && !slept; ++attempt) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(50ms);
    slept = std::clock() - before < CLOCKS_PER_SEC / 500;
  }
  EXPECT_TRUE(slept);
#endif
}

TEST(Pool, ATaskKeepsItsThreadWhileThatIsFree) {
  ThreadPool pool(2);
  for (int round = 0; round < 20; ++round) EXPECT_EQ(threads_of_a_full_round(pool)[0], std::this_thread::get_id());
}

TEST(Pool, AWarmRunAllocatesNothing) {
  ThreadPool pool(3);
  std::atomic<Index> sum = 0;
  EXPECT_EQ(allocations_when_warm([&] { pool.run(10, [&](Index i) { sum += i; }); }), 0);
  EXPECT_EQ(sum, 3 * 45);
}

TEST(Pool, AnExceptionReachesTheCallerAndLeavesItUsable) {
  ThreadPool pool(3);
  for (const Index thrower : {0, 1, 2, -1}) {
    Barrier all(3);
    std::atomic<int> ended = 0;
    const auto task = [&](Index i) {
      all.arrive_and_wait();
      if (i == thrower || thrower == -1) throw Error("from a task");
      std::this_thread::sleep_for(1ms);
      ++ended;
    };
    EXPECT_REFUSED("from a task", pool.run(3, task));
    EXPECT_EQ(ended, thrower == -1 ? 0 : 2);
    EXPECT_TRUE(runs_each_task_once(pool, 10));
    EXPECT_TRUE(uses_all_its_threads(pool));
  }
}

/// Starting a thread allocates. The first allocation is the pool's own.
TEST(Pool, MakesDoWithTheThreadsThatItGets) {
  std::set<int> sizes;
  for (std::int64_t allocation = 1; !sizes.contains(4); ++allocation) {
    std::optional<ThreadPool> pool;
    {
      const FailingAllocation refusal(allocation, /*all_later_too=*/true);
      pool.emplace(4);
    }
    sizes.insert(pool->concurrency());
    EXPECT_TRUE(runs_each_task_once(*pool, 10));
    EXPECT_TRUE(uses_all_its_threads(*pool));
  }
  EXPECT_GT(sizes.size(), 1U);
}

TEST(Pool, TakesCallsFromItsTasksAndFromSeveralThreads) {
  ThreadPool pool(3);
  std::atomic<int> wrong = 0;
  const auto call = [&] {
    for (int round = 0; round < 300; ++round)
      pool.run(5, [&](Index i) { wrong += runs_each_task_once(pool, i + 2) ? 0 : 1; });
    for (int round = 0; round < 300; ++round) wrong += runs_each_task_once(pool, 6) ? 0 : 1;
  };
  std::thread second(call), third(call);
  call();
  second.join();
  third.join();
  EXPECT_EQ(wrong, 0);
  EXPECT_TRUE(uses_all_its_threads(pool));
}

#if !defined(_WIN32)

std::atomic<bool> worker_is_held = false, worker_may_go = false;

TEST(Pool, DoesNotWaitForAWorkerThatIsPutAside) {
  ThreadPool pool(2);
  pthread_t worker{};
  Barrier both(2);
  pool.run(2, [&](Index i) {
    if (i == 1) worker = pthread_self();
    both.arrive_and_wait();
  });
  std::this_thread::sleep_for(50ms);
  worker_is_held = worker_may_go = false;
  const auto earlier = std::signal(SIGUSR1, [](int /*signal*/) {
    worker_is_held = true;
    while (!worker_may_go) ::usleep(1000);
  });
  ASSERT_EQ(pthread_kill(worker, SIGUSR1), 0);
  while (!worker_is_held) std::this_thread::yield();
  for (int round = 0; round < 100; ++round) EXPECT_TRUE(runs_each_task_once(pool, 2 + round % 3));
  worker_may_go = true;
  EXPECT_TRUE(uses_all_its_threads(pool));
  static_cast<void>(std::signal(SIGUSR1, earlier));
}

#if !defined(UNDER_THREAD_SANITIZER)  // it allows no new threads after a fork

template <class Check>
bool holds_in_a_child(const Check& check) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);  // ends a hang
    ::_exit(check() ? 0 : 1);
  }
  int status = 0;
  return ::waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

TEST(Pool, AForkedChildGetsThreadsOfItsOwn) {
  std::optional<ThreadPool> pool(3);
  const auto works = [&] { return runs_each_task_once(*pool, 50) && uses_all_its_threads(*pool); };
  const auto ends = [&] {
    pool.reset();
    return true;
  };
  ASSERT_TRUE(works());
  EXPECT_TRUE(holds_in_a_child(ends));
  EXPECT_TRUE(holds_in_a_child([&] { return works() && holds_in_a_child(works) && ends(); }));

  Barrier meeting(4);
  std::thread caller([&] {
    pool->run(3, [&](Index /*task*/) {
      meeting.arrive_and_wait();
      meeting.arrive_and_wait();
    });
  });
  meeting.arrive_and_wait();
  EXPECT_TRUE(holds_in_a_child(works)) << "forked in the middle of another thread's round";
  meeting.arrive_and_wait();
  caller.join();
  EXPECT_TRUE(works());
}

TEST(Pool, AForkedChildThatIsRefusedThreadsRunsTheTasksItself) {
  ThreadPool pool(3);
  EXPECT_TRUE(holds_in_a_child([&] {
    int calls = 0;
    const FailingAllocation refusal(0, /*all_later_too=*/true);
    pool.run(7, [&](Index /*task*/) { ++calls; });
    return refusal.struck() && calls == 7 && pool.concurrency() == 3;
  }));
}

#endif
#endif

#if defined(__linux__)
TEST(UsableCores, AreThoseOfTheAffinity) {
  EXPECT_EQ(ThreadPool().concurrency(), usable_cores());
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(ThreadPool().concurrency(), 1);
  }).join();
}
#endif

/// The quota of a system that has these files.
int quota_among(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = scratch_path();
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name, std::ios::binary) << text;
  }
  const int cores = detail::cores_of_quota(root.string());
  std::filesystem::remove_all(root);
  return cores;
}

TEST(UsableCores, ObeyTheLeastQuotaAboveAGroupOfVersion2) {
  const auto quota = [](const char* top, const char* parent, const char* own, const char* group = "0::/jobs/a b\n") {
    return quota_among({{"proc/self/cgroup", group},
                        {"proc/self/mountinfo",
                         "22 1 8:1 / / rw - ext4 /dev/sda rw\n"
                         "30 22 0:26 / /sys/my\\040groups rw,nosuid shared:4 master:1 - cgroup2 cgroup2 rw\n"},
                        {"sys/my groups/cpu.max", top},
                        {"sys/my groups/jobs/cpu.max", parent},
                        {"sys/my groups/jobs/a b/cpu.max", own},
                        {"sys/my groups/jobs/other/cpu.max", "100000 100000\n"}});
  };
  const char* const none = "max 100000\n";
  EXPECT_EQ(quota(none, none, none), detail::no_quota);
  EXPECT_EQ(quota("", none, "400000 100000\n"), 4);
  EXPECT_EQ(quota("", "150000 50000\n", "400000 100000\n"), 3);
  EXPECT_EQ(quota("250000 100000\n", none, none), 3);
  EXPECT_EQ(quota(none, none, "1000 100000\n"), 1);
  EXPECT_EQ(quota("200000 100000\n", "100000 100000\n", none, "0::/\n"), 2);
  EXPECT_EQ(quota("200000 100000\n", none, none, "0::/../elsewhere\n"), detail::no_quota);
  EXPECT_EQ(quota("nonsense", "5 0", "9223372036854775807 1"), detail::no_quota);
  EXPECT_EQ(quota_among({}), detail::no_quota);
}

TEST(UsableCores, ObeyAQuotaOfVersion1InAContainer) {
  const auto quota = [](const std::string& group) {
    return quota_among({{"proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:" + group + "\n0::/\n"},
                        {"proc/self/mountinfo",
                         "35 30 0:31 /docker/1 /cg/cpuset ro - cgroup cgroup rw,cpuset\n"
                         "36 30 0:32 /docker/1 /cg/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
                         "37 30 0:33 / /cg/unified ro - cgroup2 cgroup2 rw\n"},
                        {"cg/cpuset/cpu.cfs_quota_us", "100000\n"},
                        {"cg/cpuset/cpu.cfs_period_us", "100000\n"},
                        {"cg/cpu,cpuacct/cpu.cfs_quota_us", "600000\n"},
                        {"cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                        {"cg/cpu,cpuacct/free/cpu.cfs_quota_us", "-1\n"},
                        {"cg/cpu,cpuacct/free/cpu.cfs_period_us", "100000\n"},
                        {"cg/cpu,cpuacct/free/held/cpu.cfs_quota_us", "100000\n"},
                        {"cg/cpu,cpuacct/free/held/cpu.cfs_period_us", "50000\n"}});
  };
  EXPECT_EQ(quota("/docker/1"), 6);
  EXPECT_EQ(quota("/docker/1/free"), 6);
  EXPECT_EQ(quota("/docker/1/free/held"), 2);
  EXPECT_EQ(quota("/docker/12"), detail::no_quota);
}

}  // namespace
}  // namespace trainkern::test
