// Arguments: rows, columns, threads. The rate is 0.1, and each call has a new key.

#include "trainkern/dropout.hpp"

#include "support/data.hpp"

namespace trainkern::bench {
namespace {

template <class T>
void forward(benchmark::State& state) {
  const Index rows = state.range(0), cols = state.range(1);
  Array<T> x(rows, cols), residual(rows, cols), out(rows, cols), bias(1, cols);
  Threads threads(state.range(2));
  SeedGenerator seeds(1);
  measure(state, [&] {
    bias_dropout_add(x.view(), bias.view(), residual.view(), out.view(), {.rate = 0.1, .key = seeds.next()},
                     threads.context());
  });
}
BENCHMARK(forward<float>)->Name("bias_dropout_add")->Apply(dropout_shapes);
BENCHMARK(forward<Eigen::bfloat16>)->Name("bias_dropout_add_bf16")->Apply(dropout_shapes);
BENCHMARK(forward<Eigen::half>)->Name("bias_dropout_add_f16")->Apply(dropout_shapes);

void backward(benchmark::State& state) {
  const Index rows = state.range(0), cols = state.range(1);
  Array<> d_out(rows, cols), d_x(rows, cols), d_bias(1, cols);
  Threads threads(state.range(2));
  SeedGenerator seeds(1);
  measure(state, [&] {
    bias_dropout_add_backward(d_out.view(), d_x.view(), d_bias.view(), {.rate = 0.1, .key = seeds.next()},
                              threads.context());
  });
}
BENCHMARK(backward)->Name("bias_dropout_add_backward")->Apply(dropout_shapes);

void mask_redraw(benchmark::State& state) {
  Threads threads(state.range(2));
  SeedGenerator seeds(1);
  DropoutMask mask(state.range(0), state.range(1), {.rate = 0.1, .key = seeds.next()});
  measure(state, [&] { mask.redraw(seeds.next(), threads.context()); });
}
BENCHMARK(mask_redraw)->Apply(dropout_shapes);

}  // namespace
}  // namespace trainkern::bench
