#pragma once

// All that the binding sees of the kernels. Nothing here is a template or knows Python.
//
// Each function throws trainkern::Error on a tensor of the wrong type or shape.

#include <cstdint>
#include <memory>

#include "tensor.hpp"

namespace trainkern_torch {

/// Each kind takes its weights in PyTorch's layout and order. Either all biases are there, or none.
enum class CellKind {
  lstm,            ///< weight_ih, weight_hh, bias_ih, bias_hh
  gru,             ///< The same
  projected_lstm,  ///< Those, and weight_hr
  layer_norm_lstm  ///< Those of an LSTM, and input_gain, recurrent_gain, c_gain, c_bias
};

struct CellOptions {
  CellKind kind = CellKind::lstm;
  bool reverse = false;
  bool permits_bf16 = false;
};

/// As in trainkern::RnnForward, but lengths are int64, and a state is 1 x batch x its width.
struct ForwardTensors {
  Tensor x, h0, c0, lengths, resets;
  Tensor y, h, c;  ///< Written.
};

/// As in trainkern::RnnBackward.
struct BackwardTensors {
  Tensor d_y, d_h, d_c;
  Tensor d_x, d_h0, d_c0;  ///< Overwritten.
  Tensors weights;         ///< Those of the forward pass.
  Tensors d_weights;       ///< Overwritten. None, or one for each weight.
};

/// Describes a dropout mask.
struct Mask {
  double rate = 0;
  std::uint64_t seed = 0;
};

struct CellMasks {
  Mask input, recurrent;
  bool shared_by_batch = false;
};

/// What a forward pass leaves for one backward.
class Tape {
 public:
  virtual ~Tape() = default;
  virtual void backward(const BackwardTensors& tensors) = 0;
};

/// One direction of one layer, with a packed copy of its weights. It never changes, so threads may share it.
class Cell {
 public:
  virtual ~Cell() = default;

  /// Whether it was made from weights with exactly these bits.
  [[nodiscard]] virtual bool has_weights(Tensors weights) const = 0;

  virtual void evaluate(const ForwardTensors& tensors) const = 0;
  /// The tape refers to this cell.
  [[nodiscard]] virtual std::unique_ptr<Tape> record(const ForwardTensors& tensors, const CellMasks& masks) const = 0;
};

std::unique_ptr<Cell> make_float_cell(const CellOptions& options, Tensors weights);
std::unique_ptr<Cell> make_double_cell(const CellOptions& options, Tensors weights);

/// One step in float without a Cell, which takes no lengths and no layer_norm_lstm. The result is null unless
/// `keeps_tape`.
std::unique_ptr<Tape> run_step(const CellOptions& options, Tensors weights, const ForwardTensors& tensors,
                               bool keeps_tape);

/// out = residual + dropout(x + bias). out and residual have the type of x, or its Compute type, as bias has.
void bias_dropout_add(Tensor x, Tensor bias, Tensor residual, Tensor out, const Mask& mask);

/// d_x = dropout(d_out), and d_bias += its column sums. The types are those of the forward call.
void bias_dropout_add_backward(Tensor d_out, Tensor d_x, Tensor d_bias, const Mask& mask);

/// The options of torch.optim.SparseAdam, a decoupled weight decay, and the number of the step.
struct AdamStep {
  std::int64_t number = 0;
  double learning_rate = 0, beta1 = 0, beta2 = 0, epsilon = 0, weight_decay = 0;
};

/// Asks for huge pages for a vector of bytes that has not been written yet, as trainkern does for its own arrays.
void advise_huge_pages(Tensor bytes);

/// As trainkern::lazy_adam_step, for int64 ids.
void lazy_adam_step(Tensor table, Tensor momentum, Tensor velocity, Tensor ids, Tensor grads, const AdamStep& step);

}  // namespace trainkern_torch
