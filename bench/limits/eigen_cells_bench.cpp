// Small cells as people write them for streaming: fixed-size Eigen types, one sample and one input.

#include <cmath>

#include "support/data.hpp"
#include "support/rnn_shapes.hpp"

namespace trainkern::bench {
namespace {

template <int size>
using Column = Eigen::Matrix<float, size, 1>;

template <int gates, int units>
struct FixedCell {
  Eigen::Matrix<float, gates * units, units> recurrent_kernel = seeded(units, 1 / std::sqrt(units));
  Column<gates*units> kernel = seeded(1, 1), bias = seeded(1, 0.1), recurrent_bias = seeded(1, 0.1);
  Column<units> h, c;

  static Matrix<float> seeded(Index cols, double scale) { return Array<>(gates * units, cols, scale).view().eigen(); }
};

template <int units>
void step(FixedCell<4, units>& lstm, float x) {
  Column<4 * units> sums = lstm.bias + lstm.kernel * x;
  sums.noalias() += lstm.recurrent_kernel * lstm.h;
  const auto gate = [&](int g) { return sums.template segment<units>(g * units).array(); };
  lstm.c = gate(1).logistic() * lstm.c.array() + gate(0).logistic() * gate(2).tanh();
  lstm.h = gate(3).logistic() * lstm.c.array().tanh();
}

template <int units>
void step(FixedCell<3, units>& gru, float x) {
  const Column<3 * units> from_x = gru.bias + gru.kernel * x;
  Column<3 * units> from_h = gru.recurrent_bias;
  from_h.noalias() += gru.recurrent_kernel * gru.h;
  const auto gate = [](const Column<3 * units>& sums, int g) {
    return sums.template segment<units>(g * units).array();
  };
  const Eigen::Array<float, units, 1> z = (gate(from_x, 0) + gate(from_h, 0)).logistic();
  const Eigen::Array<float, units, 1> r = (gate(from_x, 1) + gate(from_h, 1)).logistic();
  gru.h = z * gru.h.array() + (1 - z) * (gate(from_x, 2) + r * gate(from_h, 2)).tanh();
}

template <int gates, int units>
void run_fixed_cell(benchmark::State& state) {
  const Index steps = state.range(0);
  Array<> inputs(steps, 1), outputs(steps, units);
  const MatrixView<float> x = inputs.view(), y = outputs.view();
  FixedCell<gates, units> cell;
  measure(state, [&] {
    cell.h.setZero();
    cell.c.setZero();
    for (Index t = 0; t < steps; ++t) {
      step(cell, x(t, 0));
      Column<units>::Map(&y(t, 0)) = cell.h;
    }
  });
}

template <int gates>
void eigen_stream(benchmark::State& state) {
  const Index units = state.range(3);
  if (units == 16) return run_fixed_cell<gates, 16>(state);
  if (units == 32) return run_fixed_cell<gates, 32>(state);
  if (units == 64) return run_fixed_cell<gates, 64>(state);
  state.SkipWithError("no cell of this size is compiled");
}

BENCHMARK(eigen_stream<4>)->Name("eigen_lstm_stream")->Apply(rnn_stream_shapes);
BENCHMARK(eigen_stream<3>)->Name("eigen_gru_stream")->Apply(rnn_stream_shapes);

}  // namespace
}  // namespace trainkern::bench
