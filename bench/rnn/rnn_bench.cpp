// Arguments: steps, batch, inputs, units, threads. A training step is set_weights, drawing the masks,
// forward, and backward with d_x and every weight's gradient.

#include "trainkern/rnn.hpp"

#include <cmath>
#include <string>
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

/// A cell of T with all that a training step needs.
template <template <class> class Cell, class T = float>
class Training {
 public:
  explicit Training(const benchmark::State& state, Backend backend = Backend::fused)
      : steps_(state.range(0)),
        batch_(state.range(1)),
        cell_(state.range(2), state.range(3), {.backend = backend}),
        threads_(state.range(4)) {}

  void step(RnnMaskCache& masks, VectorView<const int> lengths = {}) {
    const Context context = threads_.context();
    const auto sequence = masks.sequence();
    cell_.set_weights(weights_.view(), context);
    cell_.forward({.x = time_major(x_.view(), batch_),
                   .y = time_major(y_.view(), batch_),
                   .lengths = lengths,
                   .input_masks = masks.input_masks(batch_, cell_.inputs()),
                   .recurrent_masks = masks.recurrent_masks(batch_, cell_.units())},
                  tape_, context);
    cell_.backward({.d_y = time_major(d_y_.view(), batch_),
                    .d_x = time_major(d_x_.view(), batch_),
                    .d_weights = d_weights_.view()},
                   tape_, context);
  }

  void step_without_dropout() { step(no_masks_); }

  [[nodiscard]] Index flops() const {
    return 6 * steps_ * batch_ * (cell_.inputs() + cell_.units()) * Cell<T>::gates * cell_.units();
  }
  [[nodiscard]] Index tape_bytes() const { return tape_.bytes(); }

 private:
  Index steps_, batch_;
  Cell<T> cell_;
  Threads threads_;
  Array<T> x_{steps_ * batch_, cell_.inputs()}, d_x_{steps_ * batch_, cell_.inputs()};
  Array<T> y_{steps_ * batch_, cell_.units()}, d_y_{steps_ * batch_, cell_.units()};
  Weights<Cell<T>> weights_{cell_.inputs(), cell_.units()}, d_weights_{cell_.inputs(), cell_.units()};
  RnnTape<T> tape_;
  RnnMaskCache no_masks_{{}, SeedGenerator(1)};
};

template <template <class> class Cell, Variant variant>
void train(benchmark::State& state) {
  Training<Cell> training(state, variant == Variant::standard ? Backend::standard : Backend::fused);
  const std::vector<int> lengths = even_lengths(state.range(0), state.range(1));
  const double rate = variant == Variant::masked ? 0.2 : 0;
  RnnMaskCache masks({rate, rate, Cell<float>::gates}, SeedGenerator(1));
  measure(state, [&] { training.step(masks, variant == Variant::ragged ? lengths : VectorView<const int>()); });
  if (variant != Variant::ragged) count_flops(state, training.flops());
  state.counters["tape_bytes"] = static_cast<double>(training.tape_bytes());
}

template <template <class> class Cell>
void train_against_no_dropout(benchmark::State& state, const RnnDropout& dropout) {
  Training<Cell> training(state);
  RnnMaskCache masks(dropout, SeedGenerator(1));
  measure_against(
      state, [&] { training.step(masks); }, [&] { training.step_without_dropout(); });
}

template <template <class> class Cell>
void train_bf16_against_float(benchmark::State& state) {
  Training<Cell, Eigen::bfloat16> narrow(state);
  Training<Cell> wide(state);
  measure_against(
      state, [&] { narrow.step_without_dropout(); }, [&] { wide.step_without_dropout(); });
}

/// Named as in lstm_train_by_sample_25 and gru_train_by_batch_50_per_gate.
template <template <class> class Cell>
bool add_dropout_benchmarks(const std::string& cell) {
  for (const bool shared : {false, true}) {
    const auto add = [&](int percent, int mask_count) {
      const std::string name = cell + (shared ? "_train_by_batch_" : "_train_by_sample_") + std::to_string(percent) +
                               (mask_count > 1 ? "_per_gate" : "");
      const double rate = percent / 100.0;
      const RnnDropout dropout{
          .dropout = rate, .recurrent_dropout = rate, .mask_count = mask_count, .shared_by_batch = shared};
      benchmark::RegisterBenchmark(name.c_str(), train_against_no_dropout<Cell>, dropout)->Apply(rnn_dropout_shapes);
    };
    for (const int percent : {10, 25, 50, 75}) add(percent, 1);
    add(50, Cell<float>::gates);
  }
  return true;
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

/// A call for each step, with the state carried in place.
template <class Cell>
void infer_by_step(benchmark::State& state) {
  const Index steps = state.range(0), inputs = state.range(2), units = state.range(3);
  Array<> all_x(steps, inputs), all_y(steps, units), h(1, units), c(1, units);
  const MatrixView<float> x = all_x.view(), y = all_y.view(), h_view = h.view();
  const MatrixView<float> c_view = Cell::has_c ? c.view() : MatrixView<float>();
  Cell cell(inputs, units);
  cell.set_weights(Weights<Cell>(inputs, units).view());
  measure(state, [&] {
    for (Index t = 0; t < steps; ++t) {
      cell.forward({.x = {&x(t, 0), 1, 1, inputs, inputs, inputs},
                    .y = {&y(t, 0), 1, 1, units, units, units},
                    .h0 = h_view,
                    .c0 = c_view,
                    .h = h_view,
                    .c = c_view});
    }
  });
}

void middle_shape(benchmark::internal::Benchmark* family) { add_rnn_shapes(family, {{50, 64, 256, 256}}); }
void long_shapes(benchmark::internal::Benchmark* family) {
  add_rnn_shapes(family, {{1000, 8, 32, 32}, {10000, 8, 32, 32}});
}

BENCHMARK(train<LstmCell, Variant::plain>)->Name("lstm_train")->Apply(rnn_dropout_shapes);
BENCHMARK(train<GruCell, Variant::plain>)->Name("gru_train")->Apply(rnn_dropout_shapes);
BENCHMARK(train<LstmCell, Variant::masked>)->Name("lstm_train_masked")->Apply(rnn_training_shapes);
BENCHMARK(train<GruCell, Variant::masked>)->Name("gru_train_masked")->Apply(rnn_training_shapes);
BENCHMARK(train<LstmCell, Variant::ragged>)->Name("lstm_train_ragged")->Apply(middle_shape);
BENCHMARK(train<GruCell, Variant::ragged>)->Name("gru_train_ragged")->Apply(middle_shape);
BENCHMARK(train<LstmCell, Variant::standard>)->Name("lstm_train_standard")->Apply(middle_shape);
BENCHMARK(train<LstmCell, Variant::plain>)->Name("lstm_train_long")->Apply(long_shapes);
BENCHMARK(train_bf16_against_float<LstmCell>)->Name("lstm_train_bf16")->Apply(rnn_dropout_shapes);
BENCHMARK(train_bf16_against_float<GruCell>)->Name("gru_train_bf16")->Apply(rnn_dropout_shapes);
[[maybe_unused]] const bool added = add_dropout_benchmarks<LstmCell>("lstm") && add_dropout_benchmarks<GruCell>("gru");
BENCHMARK(infer<Lstm>)->Name("lstm_infer")->Apply(rnn_inference_shapes);
BENCHMARK(infer<Gru>)->Name("gru_infer")->Apply(rnn_inference_shapes);
BENCHMARK(infer<Lstm>)->Name("lstm_infer_long")->Apply(long_shapes);
BENCHMARK(infer<Lstm>)->Name("lstm_stream")->Apply(rnn_stream_shapes);
BENCHMARK(infer<Gru>)->Name("gru_stream")->Apply(rnn_stream_shapes);
BENCHMARK(infer_by_step<Lstm>)->Name("lstm_stream_by_step")->Apply(rnn_stream_shapes);
BENCHMARK(infer_by_step<Gru>)->Name("gru_stream_by_step")->Apply(rnn_stream_shapes);

}  // namespace
}  // namespace trainkern::bench
