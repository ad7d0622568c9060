// Layers of cells from their equations. Arguments: steps, batch, inputs, units, threads. A training step packs the
// weights, draws the masks, and runs forward and backward with d_x and every weight's gradient.

#include <cstdint>
#include <string>

#include "support/data.hpp"
#include "support/rnn_shapes.hpp"
#include "trainkern/layers.hpp"
#include "trainkern/optim.hpp"

namespace trainkern::bench {
namespace {

void lstm_equations(CellBuilder& cell) {
  const Index n = cell.units();
  const auto h = cell.state("h", n), c = cell.state("c", n);
  const auto [i, f, g, o] =
      split<4>(cell.product("kernel", cell.dropout(cell.input()), 4 * n) +
               cell.product("recurrent_kernel", cell.recurrent_dropout(h), 4 * n) + cell.bias("bias", 4 * n));
  const auto new_c = sigmoid(f) * c + sigmoid(i) * tanh(g);
  const auto new_h = sigmoid(o) * tanh(new_c);
  cell.update(c, new_c);
  cell.update(h, new_h);
  cell.output(new_h);
}

void gru_equations(CellBuilder& cell) {
  const Index n = cell.units();
  const auto h = cell.state("h", n);
  const auto [x_z, x_r, x_g] =
      split<3>(cell.product("kernel", cell.dropout(cell.input()), 3 * n) + cell.bias("bias", 3 * n));
  const auto [h_z, h_r, h_g] =
      split<3>(cell.product("recurrent_kernel", cell.recurrent_dropout(h), 3 * n) + cell.bias("recurrent_bias", 3 * n));
  const auto z = sigmoid(x_z + h_z);
  const auto new_h = z * h + (1 - z) * tanh(x_g + sigmoid(x_r + h_r) * h_g);
  cell.update(h, new_h);
  cell.output(new_h);
}

template <class Layer>
class LayerTraining {
 public:
  template <class... Definition>
  LayerTraining(const benchmark::State& state, const RecurrentOptions& options, const Definition&... definition)
      : steps_(state.range(0)),
        batch_(state.range(1)),
        layer_(definition..., state.range(2), state.range(3), SeedGenerator(1), options) {}

  void step(const Context& context) {
    static_cast<void>(layer_.kernel().edit());  // as after an optimizer's step, the weights are packed again
    layer_.forward({.x = time_major(x_.view(), batch_), .y = time_major(y_.view(), batch_)}, context);
    layer_.backward({.d_y = time_major(d_y_.view(), batch_), .d_x = time_major(d_x_.view(), batch_)}, context);
  }

 private:
  Index steps_, batch_;
  Layer layer_;
  Array<> x_{steps_ * batch_, layer_.inputs()}, d_x_{steps_ * batch_, layer_.inputs()};
  Array<> y_{steps_ * batch_, layer_.outputs()}, d_y_{steps_ * batch_, layer_.outputs()};
};

/// The counter "ratio" is the traced layer's time over that of the hand-fused one.
template <class Fused>
void train_against(benchmark::State& state, const CellDefinition& definition, const RecurrentOptions& options) {
  Threads threads(state.range(4));
  LayerTraining<Recurrent<float>> traced(state, options, definition);
  LayerTraining<Fused> fused(state, {.dropout = options.dropout, .recurrent_dropout = options.dropout});
  measure_against(
      state, [&] { traced.step(threads.context()); }, [&] { fused.step(threads.context()); });
}

void traced_shapes(benchmark::internal::Benchmark* family) {
  add_rnn_shapes(family,
                 {{100, 32, 32, 32}, {1000, 40, 1, 32}, {100, 32, 64, 128}, {100, 32, 128, 128}, {100, 32, 256, 256}});
}

bool add_cell_benchmarks() {
  const RecurrentOptions none, dropout{.dropout = 0.1, .recurrent_dropout = 0.1};
  benchmark::RegisterBenchmark("traced_lstm_train", train_against<Lstm<float>>, lstm_equations, none)
      ->Apply(traced_shapes);
  benchmark::RegisterBenchmark("traced_gru_train", train_against<Gru<float>>, gru_equations, none)
      ->Apply(traced_shapes);

  const auto add = [](const std::string& name, const CellDefinition& definition, const RecurrentOptions& options) {
    add_rnn_shapes(
        benchmark::RegisterBenchmark((name + "_train").c_str(), train_against<Lstm<float>>, definition, options),
        {{100, 32, 256, 256}});
  };
  add("simple_rnn", cells::simple_rnn, dropout);
  add("layer_norm_lstm", cells::layer_norm_lstm, dropout);
  add("layer_norm_gru", cells::layer_norm_gru, dropout);
  add("projected_lstm", cells::projected_lstm(128), dropout);
  add("min_gru", cells::min_gru, {.dropout = 0.1});
  add("slstm", cells::slstm(4), dropout);
  add("augru", cells::augru, dropout);
  return true;
}

/// A model of a guitar amplifier: a small LSTM of one input, and a Linear of one output.
struct Amplifier : Module {
  Tracked<Lstm<float>> lstm;
  Tracked<Linear<float>> head;

  explicit Amplifier(Index units)
      : lstm(*this, "lstm", 1, units, SeedGenerator(1)), head(*this, "head", units, 1, SeedGenerator(2)) {}
};

/// A whole step, with the mean squared error and Adam. Arguments: units, threads.
void amplifier_step(benchmark::State& state) {
  constexpr Index steps = 1000, batch = 40, rows = steps * batch;
  const Index units = state.range(0);
  Threads threads(state.range(1));
  Amplifier model(units);
  model.set_context(threads.context());
  Adam adam(model);
  Array<> x(rows, 1, 0.5), target(rows, 1, 0.25), y(rows, units), out(rows, 1);
  measure(state, [&] {
    model.lstm->forward({.x = time_major(x.view(), batch), .y = time_major(y.view(), batch)});
    model.head->forward(y.view(), out.view());
    auto error = VectorView<float>(out.view()).eigen();
    error -= VectorView<float>(target.view()).eigen();
    benchmark::DoNotOptimize(error.squaredNorm() / rows);
    error *= 2.0F / rows;
    clear_grads(model);
    model.head->backward(y.view(), out.view(), y.view());
    model.lstm->backward({.d_y = time_major(y.view(), batch)});
    adam.step();
  });
}

[[maybe_unused]] const bool added = add_cell_benchmarks();
BENCHMARK(amplifier_step)->ArgsProduct({{20, 32, 40}, {1, 2}})->UseRealTime()->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace trainkern::bench
