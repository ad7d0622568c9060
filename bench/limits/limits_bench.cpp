// What this machine can do at best: multiply-adds, and passes over memory with nothing to compute.

#include "support/data.hpp"
#include "trainkern/core/parallel.hpp"
#include "trainkern/simd/dispatch.hpp"

#define TRAINKERN_DETAIL_KERNEL "limits/fma_peak.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::bench {
namespace {

void fma_peak(benchmark::State& state) {
  Threads threads(state.range(0));
  float factor = 0.5F;
  benchmark::DoNotOptimize(factor);
  Index flops = 0;
  measure(state, [&] {
    detail::run_tasks(threads.context(), state.range(0), [&](Index task) {
      const Index done = detail::dispatch(best_isa(), [&](auto target) { return spin_fma(target, 2'000'000, factor); });
      if (task == 0) flops = done * state.range(0);
    });
  });
  count_flops(state, flops);
}
BENCHMARK(fma_peak)->Arg(1)->Arg(2)->UseRealTime()->Unit(benchmark::kMillisecond);

/// Times out[i] = element(x, residual, i), with the elements shared out among the threads.
template <class Element>
void plain_pass(benchmark::State& state, Element element) {
  const Index rows = state.range(0), cols = state.range(1), tasks = state.range(2);
  Array<> x(rows, cols), residual(rows, cols), out(rows, cols);
  Threads threads(tasks);
  measure(state, [&] {
    detail::run_tasks(threads.context(), tasks, [&](Index task) {
      const detail::Range mine = detail::split(rows * cols, tasks, task, cols);
      const float *first = x.view().data(), *second = residual.view().data();
      float* to = out.view().data();
      for (Index i = mine.begin; i < mine.end; ++i) to[i] = element(first, second, i);
    });
  });
}

void plain_add(benchmark::State& state) {
  plain_pass(state, [](const float* x, const float* residual, Index i) { return x[i] + residual[i]; });
}
BENCHMARK(plain_add)->Apply(dropout_shapes);

void plain_copy(benchmark::State& state) {
  plain_pass(state, [](const float* x, const float* /*residual*/, Index i) { return x[i]; });
}
BENCHMARK(plain_copy)->Apply(dropout_shapes);

/// The memory of bias_dropout_add_norm: two matrices read, and two written.
void plain_add_twice(benchmark::State& state) {
  Array<> second_out(state.range(0), state.range(1));
  plain_pass(state, [to = second_out.view().data()](const float* x, const float* residual, Index i) {
    const float sum = x[i] + residual[i];
    to[i] = sum;
    return 2 * sum;
  });
}
BENCHMARK(plain_add_twice)->Apply(dropout_shapes);

}  // namespace
}  // namespace trainkern::bench
