// A training step of the small and medium word models, at batch 20 and under SGD. Arguments: units, steps, threads.

#include "support/steps.hpp"

namespace trainkern::bench {
namespace {

template <Precision precision>
void word_model(benchmark::State& state) {
  Threads threads(state.range(2));
  WordModel<Sgd> model(state.range(0), state.range(1), 20);
  model.optimizer.set_learning_rate(0.1);
  Context context = threads.context();
  context.precision = precision;
  model.set_context(context);
  measure(state, [&] { model.step(ignore_parts); });
  count_flops(state, model.flops());
}

void word_model_shapes(benchmark::internal::Benchmark* family) {
  for (const int threads : {1, 2}) family->Args({200, 20, threads})->Args({650, 35, threads});
  family->UseRealTime()->Unit(benchmark::kMillisecond);
}
BENCHMARK(word_model<Precision::full>)->Name("word_model")->Apply(word_model_shapes);
BENCHMARK(word_model<Precision::bf16>)->Name("word_model_bf16")->Apply(word_model_shapes);

}  // namespace
}  // namespace trainkern::bench
