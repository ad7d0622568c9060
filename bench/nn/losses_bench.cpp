// Each computes the loss and all its gradients. The last argument is the number of threads.

#include "support/against_float.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::bench {
namespace {

void cross_entropy(benchmark::State& state) {
  const Index rows = state.range(0), classes = state.range(1);
  Array<> logits(rows, classes, 5), d_logits(rows, classes);
  const auto targets = random_ids(rows, classes);
  Threads threads(state.range(2));
  measure(state, [&] {
    benchmark::DoNotOptimize(softmax_cross_entropy(logits.view(), targets, d_logits.view(), {}, threads.context()));
  });
}
BENCHMARK(cross_entropy)->Apply(loss_shapes);

enum class Weights { table, kernel };

/// Arguments: rows, inputs, classes.
template <Weights layout>
struct Head {
  static constexpr bool is_table = layout == Weights::table;
  Index rows, inputs, classes;
  Array<> x{rows, inputs}, d_x{rows, inputs}, bias{1, classes}, d_bias{1, classes};
  Array<> weights{is_table ? classes : inputs, is_table ? inputs : classes, 0.05}, d_weights = weights;
  std::vector<std::int32_t> targets = random_ids(rows, classes);

  explicit Head(const benchmark::State& state)
      : rows(state.range(0)), inputs(state.range(1)), classes(state.range(2)) {}
  [[nodiscard]] Index flops() const { return 6 * rows * inputs * classes; }

  [[nodiscard]] LinearCrossEntropy<float> arguments() {
    LinearCrossEntropy<float> call{
        .x = x.view(), .targets = targets, .bias = bias.view(), .d_x = d_x.view(), .d_bias = d_bias.view()};
    (is_table ? call.table : call.kernel) = weights.view();
    (is_table ? call.d_table : call.d_kernel) = d_weights.view();
    return call;
  }
};

template <Weights layout>
void fused(benchmark::State& state) {
  Head<layout> head(state);
  const LinearCrossEntropy<float> call = head.arguments();
  Threads threads(state.range(3));
  measure(state, [&] { benchmark::DoNotOptimize(linear_cross_entropy(call, {}, threads.context())); });
  count_flops(state, head.flops());
  state.counters["scratch_mb"] = static_cast<double>(threads.context().workspace->bytes()) / 1e6;
}

template <Weights layout>
void fused_in_bf16(benchmark::State& state) {
  Head<layout> head(state);
  const LinearCrossEntropy<float> call = head.arguments();
  Threads threads(state.range(3));
  measure_bf16(state, threads.context(),
               [&](const Context& context) { benchmark::DoNotOptimize(linear_cross_entropy(call, {}, context)); });
  count_flops(state, head.flops());
}

template <Weights layout>
void separate(benchmark::State& state) {
  Head<layout> head(state);
  Array<> all_logits(head.rows, head.classes);
  Threads threads(state.range(3));
  const Context context = threads.context();
  const MatrixView<float> x = head.x.view(), weights = head.weights.view(), logits = all_logits.view();
  measure(state, [&] {
    matmul(x, weights, logits, {.transpose_b = head.is_table, .bias = head.bias.view()}, context);
    benchmark::DoNotOptimize(softmax_cross_entropy(logits, head.targets, logits, {}, context));
    add_column_sums(logits, head.d_bias.view(), context);
    matmul(head.is_table ? logits : x, head.is_table ? x : logits, head.d_weights.view(),
           {.transpose_a = true, .accumulate = true}, context);
    matmul(logits, weights, head.d_x.view(), {.transpose_b = !head.is_table}, context);
  });
  count_flops(state, head.flops());
}

void head_shapes(benchmark::internal::Benchmark* family) {
  for (const int threads : {1, 2}) {
    family->Args({4096, 512, 50'000, threads})->Args({400, 200, 10'000, threads})->Args({700, 650, 10'000, threads});
    family->Args({2752, 128, 9724, threads})->Args({2048, 128, 77, threads});
  }
  family->UseRealTime()->Unit(benchmark::kMillisecond);
}
BENCHMARK(fused<Weights::table>)->Name("fused_table")->Apply(head_shapes);
BENCHMARK(fused<Weights::kernel>)->Name("fused_kernel")->Apply(head_shapes);
BENCHMARK(fused_in_bf16<Weights::table>)->Name("fused_table_bf16")->Apply(head_shapes);
BENCHMARK(fused_in_bf16<Weights::kernel>)->Name("fused_kernel_bf16")->Apply(head_shapes);
BENCHMARK(separate<Weights::table>)->Name("separate_table")->Apply(head_shapes);
BENCHMARK(separate<Weights::kernel>)->Name("separate_kernel")->Apply(head_shapes);

}  // namespace
}  // namespace trainkern::bench
