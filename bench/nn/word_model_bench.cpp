// A training step of the small and medium language models of Zaremba et al. (2014), on random words and without
// dropout. Arguments: units, steps, threads.

#include <cstdint>
#include <span>

#include "support/data.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::bench {
namespace {

struct WordModel : Module {
  static constexpr Index words = 10'000, batch = 20, layers = 2;
  Tracked<Embedding<float>> embedding;
  Tracked<Stacked<Lstm<float>>> lstm;
  Tracked<SoftmaxHead<float>> head;

  WordModel(Index units, const SeedGenerator& seeds)
      : embedding(*this, "embedding", words, units, seeds.fork("embedding")),
        lstm(*this, "lstm", layers, units, units, seeds.fork("lstm")),
        head(*this, "head", units, words, seeds.fork("head")) {}
};

void word_model(benchmark::State& state) {
  const Index units = state.range(0), rows = state.range(1) * WordModel::batch;
  WordModel model(units, SeedGenerator(1));
  Sgd sgd(model, {.learning_rate = 0.1});
  Array<> x_memory(rows, units), y_memory(rows, units);
  const MatrixView<float> x = x_memory.view(), y = y_memory.view();
  const auto sequence = [](MatrixView<float> matrix) { return time_major(matrix, WordModel::batch); };
  Threads threads(state.range(2));
  const Context context = threads.context();
  std::uint64_t step = 0;

  measure(state, [&] {
    const auto text = random_ids(rows + WordModel::batch, WordModel::words, step++);
    const VectorView<const std::int32_t> inputs(text.data(), rows), targets(text.data() + WordModel::batch, rows);
    clear_grads(model);
    model.embedding->forward(inputs, x, context);
    model.lstm->forward({.x = sequence(x), .y = sequence(y)}, context);
    model.head->loss({.x = y, .targets = targets, .d_x = y}, {}, context);
    model.lstm->backward({.d_y = sequence(y), .d_x = sequence(x)}, context);
    model.embedding->backward(inputs, x, context);
    clip_grad_norm(model, 5);
    sgd.step(context);
  });
  // Three products for each weight matrix: forward, and the gradients of both operands.
  const Index weights = WordModel::layers * 8 * units * units + units * WordModel::words;
  count_flops(state, 3 * 2 * rows * weights);
}

void word_model_shapes(benchmark::internal::Benchmark* family) {
  for (const int threads : {1, 2}) family->Args({200, 20, threads})->Args({650, 35, threads});
  family->UseRealTime()->Unit(benchmark::kMillisecond);
}
BENCHMARK(word_model)->Apply(word_model_shapes);

}  // namespace
}  // namespace trainkern::bench
