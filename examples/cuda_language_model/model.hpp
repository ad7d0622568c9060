#pragma once

// The model of ../language_model on bytes, call for call, with the same masks.

#include <string>
#include <vector>

#include "language_model/model.hpp"
#include "twins.hpp"

namespace cuda_language_model {

using language_model::Token;
using language_model::width;
using View = tk::cuda::MatrixView<float>;
using Tokens = tk::cuda::VectorView<const Token>;

constexpr tk::Index batch = language_model::stream_count, most_rows = batch * tk::Index{language_model::batch_steps};

/// The last batch of an epoch is shorter than the others.
inline View first_rows(const View& matrix, tk::Index rows) { return {matrix.data(), rows, matrix.cols()}; }

class Linear {
 public:
  Linear(Twins& twins, const std::string& path)
      : kernel_(twins.dense(path + ".kernel")), bias_(twins.dense(path + ".bias")) {}

  [[nodiscard]] tk::Index outputs() const { return kernel_.value.cols(); }

  void forward(View x, View out, const Context& context) const {
    tk::cuda::matmul(x, kernel_.value, out, {.bias = bias_.value.row(0)}, context);
  }

  /// Turns x into its gradient.
  void backward(View x, View d_out, const Context& context) const {
    tk::cuda::matmul(x, d_out, kernel_.grad, {.transpose_a = true, .accumulate = true}, context);
    tk::cuda::matmul(d_out, kernel_.value, x, {.transpose_b = true}, context);
    tk::cuda::bias_dropout_add_backward(d_out, {}, bias_.grad.row(0), {}, context);
  }

 private:
  Dense &kernel_, &bias_;
};

/// x = x + dropout(projection(lstm(x)))
class Block {
 public:
  Block(Twins& twins, const std::string& path, bool shared_by_batch, const Context& context)
      : kernel_(twins.dense(path + ".lstm.kernel")),
        recurrent_kernel_(twins.dense(path + ".lstm.recurrent_kernel")),
        bias_(twins.dense(path + ".lstm.bias")),
        projection_(twins, path + ".projection"),
        lstm_keys_(twins.keys<tk::Lstm<float>>(path + ".lstm", 2)),
        residual_keys_(twins.keys<tk::ResidualDropout<float>>(path + ".residual", 1)),
        input_mask_(shared_by_batch ? 1 : batch, width, {.rate = language_model::rate, .key = lstm_keys_.key()},
                    context),
        recurrent_mask_(input_mask_.rows(), width, {.rate = language_model::rate, .key = lstm_keys_.key()}, context) {}

  void forward(View x, const Context& context) {
    const View y = first_rows(y_, x.rows()), branch = first_rows(branch_, x.rows());
    input_mask_.redraw(lstm_keys_.key(0), lstm_keys_.context(context));
    recurrent_mask_.redraw(lstm_keys_.key(1), lstm_keys_.context(context));
    cell_.set_weights(
        {.kernel = kernel_.value, .recurrent_kernel = recurrent_kernel_.value, .bias = bias_.value.row(0)}, context);
    cell_.forward({.x = tk::cuda::time_major(x, batch),
                   .y = tk::cuda::time_major(y, batch),
                   .h0 = h_,
                   .c0 = c_,
                   .h = h_,
                   .c = c_,
                   .input_masks = {&input_mask_, 1},
                   .recurrent_masks = {&recurrent_mask_, 1}},
                  tape_, context);
    projection_.forward(y, branch, context);
    tk::cuda::dropout_add(branch, x, x, residual_dropout(), residual_keys_.context(context));
  }

  /// Turns the gradient of the block's output into that of its input.
  void backward(View d_x, const Context& context) {
    const View y = first_rows(y_, d_x.rows()), d_branch = first_rows(branch_, d_x.rows());
    tk::cuda::dropout(d_x, d_branch, residual_dropout(), residual_keys_.context(context));
    projection_.backward(y, d_branch, context);
    cell_.backward(
        {.d_y = tk::cuda::time_major(y, batch),
         .d_x = tk::cuda::time_major(d_branch, batch),
         .d_weights = {.kernel = kernel_.grad, .recurrent_kernel = recurrent_kernel_.grad, .bias = bias_.grad.row(0)}},
        tape_, context);
    tk::cuda::dropout_add(d_branch, d_x, d_x, {}, context);
  }

  void reset_state(const Context& context) {
    tk::cuda::zero(h_, context);
    tk::cuda::zero(c_, context);
  }

 private:
  [[nodiscard]] tk::Dropout residual_dropout() const {
    return {.rate = language_model::rate, .key = residual_keys_.key()};
  }

  Dense &kernel_, &recurrent_kernel_, &bias_;
  Linear projection_;
  const Keys &lstm_keys_, &residual_keys_;
  tk::cuda::DropoutMask input_mask_, recurrent_mask_;
  tk::cuda::LstmCell<float> cell_{width, width};
  tk::cuda::RnnTape<float> tape_;
  tk::cuda::Matrix<float> h_{batch, width}, c_{batch, width}, y_{most_rows, width}, branch_{most_rows, width};
};

class Model {
 public:
  Model(Twins& twins, bool shared_by_batch, const Context& context)
      : embedding_(twins.table("embedding.embeddings")), head_(twins, "head"), logits_(most_rows, head_.outputs()) {
    for (int i = 0; i < language_model::depth; ++i)
      blocks_.emplace_back(twins, "blocks." + std::to_string(i), shared_by_batch, context);
  }

  /// Writes the mean loss of a batch, and adds to the gradients.
  void loss(Tokens inputs, Tokens targets, tk::cuda::VectorView<double> mean, const Context& context) {
    const View x = first_rows(x_, inputs.size()), logits = first_rows(logits_, inputs.size());
    tk::cuda::gather(embedding_.value, inputs, x, context);
    for (Block& block : blocks_) block.forward(x, context);
    head_.forward(x, logits, context);
    tk::cuda::softmax_cross_entropy(logits, targets, logits, mean, {}, context);

    head_.backward(x, logits, context);
    for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) block->backward(x, context);
    tk::cuda::gather_backward(embedding_.value, inputs, x, embedding_.grad, context);
  }

  void reset_state(const Context& context) {
    for (Block& block : blocks_) block.reset_state(context);
  }

 private:
  Table& embedding_;
  Linear head_;
  std::vector<Block> blocks_;
  tk::cuda::Matrix<float> x_{most_rows, width}, logits_;
};

}  // namespace cuda_language_model
