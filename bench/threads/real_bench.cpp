// Whole steps on the threads of a ThreadPool, in turn with steps on one. The last argument is their number.

#include <atomic>
#include <cstddef>
#include <thread>
#include <vector>

#include "support/steps.hpp"

#if defined(__linux__)
#include <sched.h>
#endif

#define TRAINKERN_DETAIL_KERNEL "limits/fma_peak.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::bench {
namespace {

template <class Model>
double seconds_of_steps(Model& model, Executor* executor, int steps) {
  model.set_context({.executor = executor});
  Stopwatch watch;
  for (int step = 0; step < steps; ++step) model.step(ignore_parts);
  return watch.lap();
}

/// Warms the model up, and returns how many steps outlast many of the scheduler's time slices.
template <class Model>
int steps_of_a_sample(Model& model, ThreadPool& pool) {
  constexpr double sample_seconds = 0.1;
  seconds_of_steps(model, &pool, 1);
  return 1 + static_cast<int>(sample_seconds / seconds_of_steps(model, nullptr, 1));
}

/// Of the same loop of multiply-adds on each of so many threads.
double seconds_of_bare_loops(ThreadPool& pool, Index threads) {
  float factor = 0.5F;
  benchmark::DoNotOptimize(factor);
  Stopwatch watch;
  pool.run(threads, [&](Index /*task*/) {
    detail::dispatch(best_isa(), [&](auto target) { return spin_fma(target, 20'000'000, factor); });
  });
  return watch.lap();
}

/// "share" is the step's gain over that of the bare loop, which shows what the machine has to give at that moment.
template <class Model, std::size_t threads_argument>
void real(benchmark::State& state) {
  const auto threads = static_cast<int>(state.range(threads_argument));
  ThreadPool pool(threads);
  Model model(state);
  const int steps = steps_of_a_sample(model, pool);
  std::vector<double> gains, bare_gains, shares;
  for ([[maybe_unused]] auto iteration : state) {
    const double alone = seconds_of_steps(model, nullptr, steps);
    const double bare_alone = seconds_of_bare_loops(pool, 1);
    bare_gains.push_back(threads * bare_alone / seconds_of_bare_loops(pool, threads));
    const double shared = seconds_of_steps(model, &pool, steps);
    gains.push_back(alone / shared);
    shares.push_back(gains.back() / bare_gains.back());
    state.SetIterationTime(shared / steps);
  }
  state.counters["gain"] = median(gains);
  state.counters["bare_gain"] = median(bare_gains);
  state.counters["share"] = median(shares);
}

/// While it lives, this thread and those that it starts have so many cores, and share them with one that never rests.
class BusyNeighbour {
 public:
  explicit BusyNeighbour([[maybe_unused]] int cores) {
#if defined(__linux__)
    sched_getaffinity(0, sizeof(allowed_), &allowed_);
    cpu_set_t few = allowed_;
    for (std::size_t cpu = CPU_SETSIZE; CPU_COUNT(&few) > cores;) {
      --cpu;
      CPU_CLR(cpu, &few);
    }
    sched_setaffinity(0, sizeof(few), &few);
#endif
    thread_ = std::thread([this] {
      while (!ended_.load(std::memory_order_relaxed)) {
      }
    });
  }

  ~BusyNeighbour() {
    ended_ = true;
    thread_.join();
#if defined(__linux__)
    sched_setaffinity(0, sizeof(allowed_), &allowed_);
#endif
  }

 private:
#if defined(__linux__)
  cpu_set_t allowed_{};
#endif
  alignas(detail::cache_line) std::atomic<bool> ended_ = false;
  std::thread thread_;
};

/// "ratio" is the time of the threads over that of one.
template <class Model, std::size_t threads_argument>
void beside_busy(benchmark::State& state) {
  const auto threads = static_cast<int>(state.range(threads_argument));
  const BusyNeighbour neighbour(threads);
  ThreadPool pool(threads);
  Model model(state);
  const int steps = steps_of_a_sample(model, pool);
  std::vector<double> ratios;
  for ([[maybe_unused]] auto iteration : state) {
    const double alone = seconds_of_steps(model, nullptr, steps);
    const double shared = seconds_of_steps(model, &pool, steps);
    ratios.push_back(shared / alone);
    state.SetIterationTime(shared / steps);
  }
  state.counters["ratio"] = median(ratios);
}

/// A round in which each thread takes one task, and waits there for the others.
void pool_round(benchmark::State& state) {
  ThreadPool pool(static_cast<int>(state.range(0)));
  measure(state, [&] {
    std::atomic<int> missing = pool.concurrency();
    pool.run(pool.concurrency(), [&](Index /*task*/) {
      for (--missing; missing > 0;) detail::pause_in_spin();
    });
  });
}

/// The powers of two, and all the cores.
std::vector<int> real_counts() {
  std::vector<int> counts;
  const int cores = usable_cores();
  for (int threads = 2; threads < cores; threads *= 2) counts.push_back(threads);
  counts.push_back(std::max(cores, 2));
  return counts;
}

void five_samples(benchmark::internal::Benchmark* family) {
  family->Iterations(5)->UseManualTime()->Unit(benchmark::kMillisecond);
}

void real_words(benchmark::internal::Benchmark* family) {
  for (const int threads : real_counts()) add_word_models(family, threads);
}

void real_sessions(benchmark::internal::Benchmark* family) {
  for (const int threads : real_counts()) family->Args({session_items, threads});
}

void words_on_two(benchmark::internal::Benchmark* family) { add_word_models(family, 2); }

void each_real_count(benchmark::internal::Benchmark* family) {
  for (const int threads : real_counts()) family->Arg(threads);
}

BENCHMARK(real<ClippedWordModel, 3>)->Name("real_words")->Apply(real_words)->Apply(five_samples);
BENCHMARK(real<SessionModel, 1>)->Name("real_sessions")->Apply(real_sessions)->Apply(five_samples);
BENCHMARK(beside_busy<ClippedWordModel, 3>)->Name("busy_words")->Apply(words_on_two)->Apply(five_samples);
BENCHMARK(beside_busy<SessionModel, 1>)->Name("busy_sessions")->Args({session_items, 2})->Apply(five_samples);
BENCHMARK(pool_round)->Apply(each_real_count)->UseRealTime()->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace trainkern::bench
