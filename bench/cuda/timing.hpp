#pragma once

// Times a call against its yardstick on the device, in turns, so that both meet the same clocks.

#include <benchmark/benchmark.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <trainkern/cuda.hpp>
#include <trainkern/trainkern.hpp>

namespace cuda_bench {

namespace tk = trainkern;
using tk::Index;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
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
    tk::detail::fill_random(tk::MatrixView<T>(values), seeds_.next(),
                            [&](auto words) { return limit * (2 * tk::detail::unit_interval(words[0]) - 1); });
    tk::cuda::Matrix<T> matrix(rows, cols);
    tk::cuda::upload(values, matrix, context);
    return matrix;
  }

  /// Runs the work once, and returns a function that replays it as a graph.
  std::function<void()> captured(const std::function<void()>& work) {
    work();
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    check(cudaStreamBeginCapture(context.stream, cudaStreamCaptureModeGlobal));
    work();
    check(cudaStreamEndCapture(context.stream, &graph));
    check(cudaGraphInstantiate(&executable, graph));
    check(cudaGraphDestroy(graph));
    const std::shared_ptr<CUgraphExec_st> owner(executable, cudaGraphExecDestroy);
    return [this, owner] { check(cudaGraphLaunch(owner.get(), context.stream)); };
  }

  /// The row gets our time, that divided by the yardstick's as `ratio`, and the largest ratio that we aim for.
  void compare(benchmark::State& state, const std::function<void()>& ours, const std::function<void()>& yardstick,
               double aim) {
    seconds_of(ours);
    seconds_of(yardstick);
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

  tk::cuda::Workspace workspace;
  tk::cuda::Context context{.workspace = &workspace};

 private:
  /// Of several in a row, so that the first launch's delay counts little.
  double seconds_of(const std::function<void()>& work) {
    constexpr int repeats = 10;
    check(cudaEventRecord(start_, context.stream));
    for (int i = 0; i < repeats; ++i) work();
    check(cudaEventRecord(end_, context.stream));
    check(cudaGetLastError());
    check(cudaEventSynchronize(end_));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_, end_));
    return milliseconds * 1e-3 / repeats;
  }

  cudaEvent_t start_ = nullptr, end_ = nullptr;
  tk::SeedGenerator seeds_{1};
};

}  // namespace cuda_bench
