#pragma once

// Times a call against its yardstick on the device, in turns, so that both meet the same clocks.

#include <benchmark/benchmark.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <trainkern/cuda.hpp>
#include <vector>

namespace cuda_bench {

namespace tk = trainkern;
using tk::Index;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Each time is the mean of ten calls, so a few are enough. A fixed number keeps the whole run to minutes.
inline void timed_on_device(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseManualTime()->Iterations(5)->Unit(benchmark::kMicrosecond);
}

class Device {
 public:
  Device() {
    check(cudaStreamCreateWithFlags(&context.stream, cudaStreamNonBlocking));
    check(cudaEventCreate(&start_));
    check(cudaEventCreate(&end_));
  }
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() {
    cudaEventDestroy(start_);
    cudaEventDestroy(end_);
    cudaStreamDestroy(context.stream);
  }

  /// Uniform within plus and minus `limit`, since zeros draw less power than real data and so get a faster clock.
  template <class T = float>
  tk::cuda::Matrix<T> random(Index rows, Index cols, double limit = 1) {
    tk::Matrix<T> values(rows, cols);
    const tk::RandomKey key = seeds_.next();
    tk::detail::fill_uniform(values.data(), values.size(), limit, key.seed, key.stream);
    tk::cuda::Matrix<T> matrix(rows, cols);
    tk::cuda::upload(values, matrix, context);
    return matrix;
  }

  template <class T>
  tk::cuda::Vector<T> uploaded(const std::vector<T>& values) {
    tk::cuda::Vector<T> vector(std::ssize(values));
    tk::cuda::upload(values, vector, context);
    return vector;
  }

  /// Runs the work once, and returns a function that replays it as a graph. If it throws, the stream stays usable.
  std::function<void()> captured(const std::function<void()>& work) {
    work();
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(context.stream, cudaStreamCaptureModeGlobal));
    try {
      work();
    } catch (...) {
      if (cudaStreamEndCapture(context.stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    check(cudaStreamEndCapture(context.stream, &graph));
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph));
    check(cudaGraphDestroy(graph));
    const std::shared_ptr<CUgraphExec_st> owner(executable, cudaGraphExecDestroy);
    return [this, owner] { check(cudaGraphLaunch(owner.get(), context.stream)); };
  }

  /// The row gets our time, that divided by the yardstick's as `ratio`, and the largest ratio that we aim for.
  void compare(benchmark::State& state, const std::function<void()>& ours, const std::function<void()>& yardstick,
               double aim) {
    seconds_of(ours, 1);
    seconds_of(yardstick, 1);
    double our_sum = 0, yardstick_sum = 0;
    for (auto _ : state) {
      const double seconds = seconds_of(ours);
      state.SetIterationTime(seconds);
      our_sum += seconds;
      yardstick_sum += seconds_of(yardstick);
    }
    tk::cuda::synchronize(context);  // a stopped call would be fast
    state.counters["ratio"] = our_sum / yardstick_sum;
    state.counters["aim"] = aim;
  }

  /// The mean of several in a row, so that the first launch's delay counts little.
  double seconds_of(const std::function<void()>& work, int repeats = 10) {
    check(cudaEventRecord(start_, context.stream));
    for (int i = 0; i < repeats; ++i) work();
    check(cudaEventRecord(end_, context.stream));
    check(cudaGetLastError());
    check(cudaEventSynchronize(end_));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_, end_));
    return milliseconds * 1e-3 / repeats;
  }

  tk::cuda::Workspace workspace;
  tk::cuda::Context context{.workspace = &workspace};

 private:
  cudaEvent_t start_ = nullptr, end_ = nullptr;
  tk::SeedGenerator seeds_{1};
};

}  // namespace cuda_bench
