#pragma once

// One step that reads PyTorch's weights once, where they lie. Even to find that a packed copy is still current would
// read twice as much. So matmul does the products, and a cell without weights does the gates.

#include <map>
#include <memory>
#include <trainkern/matmul.hpp>
#include <trainkern/rnn.hpp>
#include <utility>
#include <vector>

#include "call.hpp"
#include "torch_weights.hpp"

namespace trainkern_torch {

/// The input is x W + h U + b. The one state is c, and the output is h.
inline void lstm_gates(tk::CellBuilder& cell) {
  const auto c = cell.state("c", cell.units());
  const auto [i, f, g, o] = tk::split<4>(cell.input());
  const auto new_c = sigmoid(f) * c + sigmoid(i) * tanh(g);
  cell.update(c, new_c);
  cell.output(sigmoid(o) * tanh(new_c));
}

/// The input is x W + b beside h U + d.
inline void gru_gates(tk::CellBuilder& cell) {
  const auto h = cell.state("h", cell.units());
  const auto [x_r, x_z, x_n, h_r, h_z, h_n] = tk::split<6>(cell.input());
  const auto z = sigmoid(x_z + h_z);
  const auto new_h = z * h + (1 - z) * tanh(x_n + sigmoid(x_r + h_r) * h_n);
  cell.update(h, new_h);
  cell.output(new_h);
}

using Gates = std::shared_ptr<const tk::RecurrentCell<float>>;

/// Each thread traces a definition once for each size.
inline Gates gates_for(bool is_gru, tk::Index units) {
  thread_local std::map<std::pair<bool, tk::Index>, Gates> traced;
  Gates& gates = traced[{is_gru, units}];
  if (gates == nullptr) {
    tk::RecurrentCell<float> cell(is_gru ? gru_gates : lstm_gates, (is_gru ? 6 : 4) * units, units);
    cell.set_weights(std::span<const tk::NamedWeight<const float>>());
    gates = std::make_shared<const tk::RecurrentCell<float>>(std::move(cell));
  }
  return gates;
}

class SingleStep final : public Tape {
 public:
  /// Runs the step.
  SingleStep(const CellOptions& options, Tensors weights, const ForwardTensors& tensors, bool keeps_tape)
      : options_(options), has_biases_(weight_names(options.kind, weights.size()).size() > bias_hh) {
    const auto x = tensors.x.first<const float>();
    const auto kernel = weights[weight_ih].matrix<const float>(), recurrent = weights[weight_hh].matrix<const float>();
    const tk::Index batch = x.rows(), units = kernel.rows() / (is_gru() ? 3 : 4);
    const Call call(options.permits_bf16);
    gates_ = gates_for(is_gru(), units);
    x_ = x.eigen();
    note_resets(tensors.resets.first<const bool>());
    h0_ = initial_state(tensors.h0, recurrent.cols());
    const Matrix c0 = is_gru() ? Matrix() : initial_state(tensors.c0, units);

    Matrix sums(batch, gates_->inputs());
    tk::matmul(x_, kernel, from_x(sums), {.transpose_b = true, .bias = bias(weights, bias_ih)}, call.context());
    tk::matmul(h0_, recurrent, from_h(sums),
               {.transpose_b = true, .accumulate = !is_gru(), .bias = bias(weights, bias_hh)}, call.context());
    output_.resize(batch, units);
    gates_->forward({.x = as_step(sums),
                     .y = as_step(output_),
                     .h0 = is_gru() ? h0_ : c0,
                     .h = tensors.c.first<float>(),
                     .training = keeps_tape},
                    tape_, Call().context());

    Matrix projected;
    if (is_projected()) {
      projected.resize(batch, recurrent.cols());
      tk::matmul(output_, weights.back().matrix<const float>(), projected, {.transpose_b = true}, call.context());
    }
    for (const Tensor& result : {tensors.y, tensors.h}) write(is_projected() ? projected : output_, result);
  }

  void backward(const BackwardTensors& tensors) override {
    const Tensors weights = tensors.weights, d_weights = tensors.d_weights;
    const std::size_t count = (has_biases_ ? 4U : 2U) + (is_projected() ? 1U : 0U);
    if (weights.size() != count || (!d_weights.empty() && d_weights.size() != count))
      throw tk::Error("trainkern_torch: backward needs the weights of forward, and a gradient for each or for none");
    const Call call(options_.permits_bf16);
    const tk::Index batch = x_.rows();

    const Matrix d_h = or_zeros(tensors.d_y, h0_.cols()) + or_zeros(tensors.d_h, h0_.cols());
    Matrix d_output = d_h;
    if (is_projected()) {
      d_output.resizeLike(output_);
      tk::matmul(d_h, weights.back().matrix<const float>(), d_output, {}, call.context());
    }
    Matrix d_sums(batch, gates_->inputs()), d_state(batch, gates_->units());
    gates_->backward(
        {.d_y = as_step(d_output), .d_x = as_step(d_sums), .d_h = tensors.d_c.first<const float>(), .d_h0 = d_state},
        tape_, Call().context());

    if (tensors.d_x.given()) {
      tk::matmul(from_x(d_sums), weights[weight_ih].matrix<const float>(), tensors.d_x.first<float>(), {},
                 call.context());
    }
    if (tensors.d_h0.given()) {
      Matrix d_h0 = is_gru() ? d_state : Matrix(batch, h0_.cols());
      tk::matmul(from_h(d_sums), weights[weight_hh].matrix<const float>(), d_h0, {.accumulate = is_gru()},
                 call.context());
      write(after_resets(std::move(d_h0)), tensors.d_h0);
    }
    write(after_resets(std::move(d_state)), tensors.d_c0);

    if (d_weights.empty()) return;
    const auto write_product = [&](tk::MatrixView<const float> d_product, const Matrix& operand, const Tensor& to) {
      tk::matmul(d_product, operand, as_matrix<float>(to), {.transpose_a = true}, call.context());
    };
    write_product(from_x(d_sums), x_, d_weights[weight_ih]);
    write_product(from_h(d_sums), h0_, d_weights[weight_hh]);
    if (is_projected()) write_product(d_h, output_, d_weights.back());
    if (!has_biases_) return;
    const Matrix ones = Matrix::Ones(batch, 1);
    write_product(from_x(d_sums), ones, d_weights[bias_ih]);
    write_product(from_h(d_sums), ones, d_weights[bias_hh]);
  }

 private:
  using Matrix = tk::Matrix<float>;
  enum Weight : std::size_t { weight_ih, weight_hh, bias_ih, bias_hh };

  [[nodiscard]] bool is_gru() const { return options_.kind == CellKind::gru; }
  [[nodiscard]] bool is_projected() const { return options_.kind == CellKind::projected_lstm; }

  [[nodiscard]] tk::VectorView<const float> bias(Tensors weights, Weight which) const {
    return has_biases_ ? weights[which].vector<const float>() : tk::VectorView<const float>();
  }

  /// The two products' parts of the gates' input. An LSTM's share all of it.
  /// @{
  [[nodiscard]] tk::MatrixView<float> from_x(Matrix& sums) const { return sums.leftCols(product_width()); }
  [[nodiscard]] tk::MatrixView<float> from_h(Matrix& sums) const { return sums.rightCols(product_width()); }
  /// @}
  [[nodiscard]] tk::Index product_width() const { return gates_->inputs() / (is_gru() ? 2 : 1); }

  void note_resets(tk::MatrixView<const bool> resets) {
    if (resets.given()) check_shape(resets, x_.rows(), 1);
    for (tk::Index sample = 0; sample < resets.rows(); ++sample) {
      if (resets(sample, 0)) reset_samples_.push_back(sample);
    }
  }

  [[nodiscard]] Matrix after_resets(Matrix state) const {
    for (const tk::Index sample : reset_samples_) state.row(sample).setZero();
    return state;
  }

  [[nodiscard]] Matrix initial_state(const Tensor& state, tk::Index cols) const {
    return after_resets(or_zeros(state, cols));
  }

  [[nodiscard]] Matrix or_zeros(const Tensor& tensor, tk::Index cols) const {
    if (!tensor.given()) return Matrix::Zero(x_.rows(), cols);
    const auto rows = tensor.first<const float>();
    check_shape(rows, x_.rows(), cols);
    return rows.eigen();
  }

  static void write(const Matrix& from, const Tensor& tensor) {
    if (!tensor.given()) return;
    const auto to = tensor.first<float>();
    check_shape(to, from.rows(), from.cols());
    to.eigen() = from;
  }

  static tk::SequenceView<float> as_step(Matrix& rows) {
    return {rows.data(), 1, rows.rows(), rows.cols(), rows.size(), rows.cols()};
  }

  CellOptions options_;
  bool has_biases_;
  Gates gates_;
  std::vector<tk::Index> reset_samples_;
  Matrix x_, h0_, output_;
  tk::RnnTape<float> tape_;
};

}  // namespace trainkern_torch
