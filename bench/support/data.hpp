#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>
#include <vector>

#include "trainkern/core/philox.hpp"
#include "trainkern/core/views.hpp"
#include "trainkern/threads.hpp"

namespace trainkern::bench {

/// A matrix of seeded values in [-scale, scale). Kernels and limits get the same aligned memory, with huge pages.
template <class T = float>
class Array {
 public:
  Array(Index rows, Index cols, double scale = 1) : data_(rows * cols), rows_(rows), cols_(cols) {
    constexpr Index period = 65521;  // a prime, so that rows differ
    for (Index i = 0; i < data_.size(); ++i) {
      if (i >= period) {
        data_[i] = data_[i - period];
      } else {
        const double unit = detail::unit_interval(detail::philox(1, 0, static_cast<std::uint64_t>(i))[0]);
        data_[i] = static_cast<T>(static_cast<Compute<T>>(scale * (2 * unit - 1)));
      }
    }
  }

  [[nodiscard]] MatrixView<T> view() { return {data_.data(), rows_, cols_}; }

 private:
  detail::Buffer<T> data_;
  Index rows_, cols_;
};

/// A context with a workspace and that many threads.
class Threads {
 public:
  explicit Threads(std::int64_t count) : executor_(static_cast<int>(count)) {}
  [[nodiscard]] Context context() { return {.executor = &executor_, .workspace = &workspace_}; }

 private:
  ThreadPool executor_;
  Workspace workspace_;
};

class Stopwatch {
 public:
  /// The seconds since the last lap, or since it was made.
  double lap() {
    const auto start = std::exchange(last_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(last_ - start).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Times step(), after two calls that warm up caches, pages and scratch. The peers get as many.
template <class Step>
void measure(benchmark::State& state, Step step) {
  step();
  step();
  for ([[maybe_unused]] auto iteration : state) {
    step();
    benchmark::ClobberMemory();
  }
}

/// Times step(), and runs other() in turn with it. The counter "ratio" is the median of step's time over other's,
/// which a machine's drift hardly touches.
template <class Step, class Other>
void measure_against(benchmark::State& state, Step step, Other other) {
  const auto seconds = [](auto& call) {
    Stopwatch watch;
    call();
    benchmark::ClobberMemory();
    return watch.lap();
  };
  for (int call = 0; call < 2; ++call) {
    other();
    step();
  }
  std::vector<double> ratios;
  for ([[maybe_unused]] auto iteration : state) {
    state.PauseTiming();
    const double other_time = seconds(other);
    state.ResumeTiming();
    ratios.push_back(seconds(step) / other_time);
  }
  state.counters["ratio"] = median(ratios);
}

inline void count_flops(benchmark::State& state, Index per_call) {
  state.counters["flops"] =
      benchmark::Counter(static_cast<double>(per_call), benchmark::Counter::kIsIterationInvariantRate);
}

/// Rows, columns and threads, for dropout and its limits.
inline void dropout_shapes(benchmark::internal::Benchmark* family) {
  for (const auto& [rows, cols] : {std::pair{64, 768}, {2048, 1024}, {8192, 4096}}) {
    for (const int threads : {1, 2}) family->Args({rows, cols, threads});
  }
  family->UseRealTime()->Unit(benchmark::kMicrosecond);
}

/// Rows, depth, columns and threads, for the products of few rows and their limits.
inline void few_rows_shapes(benchmark::internal::Benchmark* family) {
  for (const int rows : {1, 4, 8}) {
    for (const int threads : {1, 2}) family->Args({rows, 128, 10'000, threads})->Args({rows, 256, 256, threads});
  }
  family->UseRealTime()->Unit(benchmark::kMicrosecond);
}

/// Rows, classes and threads, for cross-entropy and its limits.
inline void loss_shapes(benchmark::internal::Benchmark* family) {
  for (const int threads : {1, 2}) family->Args({2048, 77, threads})->Args({400, 10'000, threads});
  family->UseRealTime()->Unit(benchmark::kMicrosecond);
}

/// Seeded ids below `limit`.
inline std::vector<std::int32_t> random_ids(Index count, Index limit, std::uint64_t stream = 0) {
  std::vector<std::int32_t> ids;
  for (std::uint64_t i = 0; std::ssize(ids) < count; ++i)
    ids.push_back(static_cast<std::int32_t>(detail::philox(2, stream, i)[0] % static_cast<std::uint64_t>(limit)));
  return ids;
}

}  // namespace trainkern::bench
