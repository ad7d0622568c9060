// Arguments: rows, columns, threads. The rate is 0.1, and each call has a new key.

#include "support/data.hpp"
#include "trainkern/nn.hpp"

namespace trainkern::bench {
namespace {

void dropout_norm(benchmark::State& state) {
  const Index rows = state.range(0), cols = state.range(1);
  Array<> x(rows, cols), residual(rows, cols), sum(rows, cols), out(rows, cols);
  Array<> bias(1, cols), gamma(1, cols), beta(1, cols);
  Threads threads(state.range(2));
  SeedGenerator seeds(1);
  measure(state, [&] {
    bias_dropout_add_norm(x.view(), bias.view(), residual.view(), sum.view(), out.view(),
                          {.rate = 0.1, .key = seeds.next()}, {.gamma = gamma.view(), .beta = beta.view()},
                          threads.context());
  });
}
BENCHMARK(dropout_norm)->Name("bias_dropout_add_norm")->Apply(dropout_shapes);

void dropout_norm_backward(benchmark::State& state) {
  const Index rows = state.range(0), cols = state.range(1);
  Array<> d_out(rows, cols), sum(rows, cols), d_x(rows, cols), d_residual(rows, cols);
  Array<> gamma(1, cols), d_bias(1, cols), d_gamma(1, cols), d_beta(1, cols);
  Threads threads(state.range(2));
  SeedGenerator seeds(1);
  measure(state, [&] {
    bias_dropout_add_norm_backward(
        d_out.view(), {}, sum.view(), d_x.view(), d_bias.view(), d_residual.view(), {.rate = 0.1, .key = seeds.next()},
        {.gamma = gamma.view(), .d_gamma = d_gamma.view(), .d_beta = d_beta.view()}, threads.context());
  });
}
BENCHMARK(dropout_norm_backward)->Name("bias_dropout_add_norm_backward")->Apply(dropout_shapes);

}  // namespace
}  // namespace trainkern::bench
