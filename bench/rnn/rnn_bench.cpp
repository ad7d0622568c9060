// Arguments: steps, batch, inputs, units, threads. A training step is set_weights, drawing the masks,
// forward, and backward with d_x and every weight's gradient.

#include "trainkern/rnn.hpp"

#include <cmath>
#include <vector>

#include "support/data.hpp"
#include "support/rnn_shapes.hpp"

namespace trainkern::bench {
namespace {

using Lstm = LstmCell<float>;
using Gru = GruCell<float>;

template <class Cell>
struct Weights {
  Array<> kernel, recurrent_kernel, bias, recurrent_bias;

  Weights(Index inputs, Index units)
      : kernel(inputs, Cell::gates * units, 1 / std::sqrt(inputs)),
        recurrent_kernel(units, Cell::gates * units, 1 / std::sqrt(units)),
        bias(1, Cell::gates * units, 0.1),
        recurrent_bias(1, Cell::gates * units, 0.1) {}

  RnnWeights<float> view() {
    return {kernel.view(), recurrent_kernel.view(), bias.view(),
            Cell::has_c ? MatrixView<float>() : recurrent_bias.view()};
  }
};

enum class Variant { plain, masked, ragged, standard };

/// Lengths spread evenly over [1, steps], in a scrambled order.
std::vector<int> even_lengths(Index steps, Index batch) {
  constexpr Index prime = 7919;
  std::vector<int> lengths;
  for (Index b = 0; b < batch; ++b)
    lengths.push_back(static_cast<int>(1 + b * prime % batch * (steps - 1) / std::max<Index>(1, batch - 1)));
  return lengths;
}

template <class Cell, Variant variant>
void train(benchmark::State& state) {
  const Index steps = state.range(0), batch = state.range(1), inputs = state.range(2), units = state.range(3);
  Array<> x(steps * batch, inputs), d_x(steps * batch, inputs), y(steps * batch, units), d_y(steps * batch, units);
  Weights<Cell> weights(inputs, units), d_weights(inputs, units);
  const std::vector<int> lengths = even_lengths(steps, batch);
  const double rate = variant == Variant::masked ? 0.2 : 0;
  RnnMaskCache masks({rate, rate, Cell::gates}, SeedGenerator(1));
  Cell cell(inputs, units, {.backend = variant == Variant::standard ? Backend::standard : Backend::fused});
  RnnTape<float> tape;
  Threads threads(state.range(4));
  const Context context = threads.context();
  measure(state, [&] {
    const auto sequence = masks.sequence();
    cell.set_weights(weights.view(), context);
    cell.forward({.x = time_major(x.view(), batch),
                  .y = time_major(y.view(), batch),
                  .lengths = variant == Variant::ragged ? VectorView<const int>(lengths) : VectorView<const int>(),
                  .input_masks = masks.input_masks(batch, inputs),
                  .recurrent_masks = masks.recurrent_masks(batch, units)},
                 tape, context);
    cell.backward(
        {.d_y = time_major(d_y.view(), batch), .d_x = time_major(d_x.view(), batch), .d_weights = d_weights.view()},
        tape, context);
  });
  if (variant != Variant::ragged) count_flops(state, 6 * steps * batch * (inputs + units) * Cell::gates * units);
  state.counters["tape_bytes"] = static_cast<double>(tape.bytes());
}

template <class Cell>
void infer(benchmark::State& state) {
  const Index steps = state.range(0), batch = state.range(1), inputs = state.range(2), units = state.range(3);
  Array<> x(steps * batch, inputs), y(steps * batch, units);
  Cell cell(inputs, units);
  cell.set_weights(Weights<Cell>(inputs, units).view());
  Threads threads(state.range(4));
  const Context context = threads.context();
  measure(state, [&] { cell.forward({.x = time_major(x.view(), batch), .y = time_major(y.view(), batch)}, context); });
  count_flops(state, 2 * steps * batch * (inputs + units) * Cell::gates * units);
  state.counters["scratch_bytes"] = static_cast<double>(context.workspace->bytes());
}

void middle_shape(benchmark::internal::Benchmark* family) { add_rnn_shapes(family, {{50, 64, 256, 256}}); }
void long_shapes(benchmark::internal::Benchmark* family) {
  add_rnn_shapes(family, {{1000, 8, 32, 32}, {10000, 8, 32, 32}});
}

BENCHMARK(train<Lstm, Variant::plain>)->Name("lstm_train")->Apply(rnn_training_shapes);
BENCHMARK(train<Gru, Variant::plain>)->Name("gru_train")->Apply(rnn_training_shapes);
BENCHMARK(train<Lstm, Variant::masked>)->Name("lstm_train_masked")->Apply(rnn_training_shapes);
BENCHMARK(train<Gru, Variant::masked>)->Name("gru_train_masked")->Apply(rnn_training_shapes);
BENCHMARK(train<Lstm, Variant::ragged>)->Name("lstm_train_ragged")->Apply(middle_shape);
BENCHMARK(train<Gru, Variant::ragged>)->Name("gru_train_ragged")->Apply(middle_shape);
BENCHMARK(train<Lstm, Variant::standard>)->Name("lstm_train_standard")->Apply(middle_shape);
BENCHMARK(train<Lstm, Variant::plain>)->Name("lstm_train_long")->Apply(long_shapes);
BENCHMARK(infer<Lstm>)->Name("lstm_infer")->Apply(rnn_inference_shapes);
BENCHMARK(infer<Gru>)->Name("gru_infer")->Apply(rnn_inference_shapes);
BENCHMARK(infer<Lstm>)->Name("lstm_infer_long")->Apply(long_shapes);

}  // namespace
}  // namespace trainkern::bench
