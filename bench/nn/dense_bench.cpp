// Each runs forward and backward, with all gradients. The last argument is the number of threads.

#include "support/data.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::bench {
namespace {

/// Arguments: rows, inputs, two hidden widths, outputs.
void train_mlp(benchmark::State& state, const MlpOptions& options) {
  const Index rows = state.range(0);
  const std::vector<Index> sizes{state.range(1), state.range(2), state.range(3), state.range(4)};
  Mlp<float> mlp(sizes, SeedGenerator(1), options);
  Threads threads(state.range(5));
  mlp.set_context(threads.context());
  Index weights = 0;
  for (Index i = 0; i < mlp.depth(); ++i) weights += mlp.layer(i).kernel().size();
  Array<> x(rows, mlp.inputs()), d_x(rows, mlp.inputs()), out(rows, mlp.outputs()), d_out(rows, mlp.outputs());
  measure(state, [&] {
    mlp.forward(x.view(), out.view());
    mlp.backward(d_out.view(), d_x.view());
  });
  count_flops(state, 6 * rows * weights);
}

void mlp_shapes(benchmark::internal::Benchmark* family) {
  for (const int threads : {1, 2}) {
    family->Args({2048, 13, 256, 64, 16, threads})->Args({2048, 367, 256, 128, 1, threads});
    family->Args({256, 784, 512, 512, 10, threads});
  }
  family->UseRealTime()->Unit(benchmark::kMillisecond);
}

void mlp_relu(benchmark::State& state) { train_mlp(state, {}); }
BENCHMARK(mlp_relu)->Apply(mlp_shapes);

void mlp_gelu_dropout(benchmark::State& state) { train_mlp(state, {.activation = Activation::gelu, .dropout = 0.1}); }
BENCHMARK(mlp_gelu_dropout)->Apply(mlp_shapes);

/// Arguments: rows, vectors, width.
void interaction(benchmark::State& state) {
  const Index rows = state.range(0), vectors = state.range(1), width = state.range(2);
  Array<> features(rows, vectors * width), d_features = features, out(rows, interaction_count(vectors)), d_out = out;
  Threads threads(state.range(3));
  measure(state, [&] {
    dot_interaction(features.view(), width, out.view(), threads.context());
    dot_interaction_backward(features.view(), width, d_out.view(), d_features.view(), threads.context());
  });
  count_flops(state, 6 * rows * interaction_count(vectors) * width);
}
BENCHMARK(interaction)
    ->ArgsProduct({{2048}, {9, 27}, {4, 16, 128}, {1, 2}})
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

/// Arguments: rows, columns.
void gelu(benchmark::State& state) {
  Array<> x(state.range(0), state.range(1), 4), out = x, d_out = x;
  Threads threads(state.range(2));
  measure(state, [&] {
    activate(Activation::gelu, x.view(), out.view(), threads.context());
    activate_backward(Activation::gelu, x.view(), d_out.view(), out.view(), threads.context());
  });
}
BENCHMARK(gelu)->ArgsProduct({{2048}, {256}, {1, 2}})->UseRealTime()->Unit(benchmark::kMicrosecond);

void huber(benchmark::State& state) {
  Array<> predictions(state.range(0), state.range(1), 4), targets(state.range(0), state.range(1)), gradient = targets;
  Threads threads(state.range(2));
  measure(state, [&] {
    benchmark::DoNotOptimize(huber_loss(predictions.view(), targets.view(), gradient.view(), {}, threads.context()));
  });
}
BENCHMARK(huber)->ArgsProduct({{2048}, {256}, {1, 2}})->UseRealTime()->Unit(benchmark::kMicrosecond);

/// Arguments: steps, labels, batch, classes. The blank is the last class.
void ctc(benchmark::State& state) {
  const Index steps = state.range(0), count = state.range(1), batch = state.range(2), classes = state.range(3);
  Array<> logits(steps * batch, classes, 3), d_logits = logits;
  const auto labels = random_ids(batch * count, classes - 1);
  const std::vector<Index> label_lengths(static_cast<std::size_t>(batch), count);
  const CtcLoss<float> call{.logits = time_major(logits.view(), batch),
                            .labels = labels,
                            .label_lengths = label_lengths,
                            .d_logits = time_major(d_logits.view(), batch)};
  Threads threads(state.range(4));
  measure(state, [&] { benchmark::DoNotOptimize(ctc_loss(call, {.blank = classes - 1}, threads.context())); });
}
BENCHMARK(ctc)->ArgsProduct({{500}, {100}, {32}, {80}, {1, 2}})->UseRealTime()->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace trainkern::bench
