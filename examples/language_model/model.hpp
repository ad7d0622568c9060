#pragma once

// The model: an embedding, two residual LSTM blocks and a linear head.
//
// There is no autograd. Each part has a forward, and a backward that does the same steps in reverse order.
// A batch is one matrix, whose row `step * batch + sample` holds that sample's features at that step.

#include <span>
#include <trainkern/dropout.hpp>
#include <trainkern/layers.hpp>
#include <trainkern/matmul.hpp>

#include "common/dense.hpp"
#include "corpus.hpp"

namespace language_model {

namespace tk = trainkern;
using Matrix = tk::Matrix<float>;

constexpr tk::Index width = 128;
constexpr int depth = 2;
constexpr double rate = 0.1;

/// x = x + dropout(lstm(x) * projection + bias)
class Block : public tk::Module {
 public:
  // A member that is given `*this` and a name is tracked: Adam steps it, and a checkpoint holds it.
  explicit Block(tk::SeedGenerator seeds)
      : lstm_(*this, "lstm", width, width, seeds.fork("lstm"),
              tk::RecurrentOptions{.dropout = rate, .recurrent_dropout = rate, .stateful = true}),
        projection_(*this, "projection", width, width),
        bias_(*this, "bias", width),
        seeds_(*this, "seeds", seeds.fork("dropout")) {
    tk::glorot_uniform(projection_, seeds.next());
  }

  void forward(Matrix& x, tk::Index batch, bool training, const tk::Context& context) {
    batch_ = batch;
    y_.resize(x.rows(), width);
    branch_.resize(x.rows(), width);
    // A mask is a function of its key, so the key is all that backward needs of it.
    dropout_ = training ? tk::Dropout{.rate = rate, .key = seeds_->next()} : tk::Dropout{.training = false};

    lstm_->forward({.x = sequence(x), .y = sequence(y_), .training = training}, context);
    tk::matmul(y_, projection_.value(), branch_, {}, context);
    tk::bias_dropout_add(branch_, bias_.value(), x, x, dropout_, context);
  }

  /// Turns the gradient of the block's output into that of its input.
  void backward(Matrix& d_x, const tk::Context& context) {
    Matrix& d_branch = branch_;  // a gradient takes the place of a value that is no longer needed
    tk::bias_dropout_add_backward(d_x, d_branch, bias_.grad(), dropout_, context);

    tk::matmul(y_, d_branch, projection_.grad(), {.transpose_a = true, .accumulate = true}, context);
    Matrix& d_y = y_;
    tk::matmul(d_branch, projection_.value(), d_y, {.transpose_b = true}, context);

    lstm_->backward({.d_y = sequence(d_y), .d_x = sequence(d_branch)}, context);
    d_x += d_branch;  // x went both through the branch and around it
  }

  void reset_state() { lstm_->reset_state(); }

 private:
  tk::SequenceView<float> sequence(Matrix& matrix) const { return tk::time_major(matrix, batch_); }

  tk::Tracked<tk::Lstm<float>> lstm_;
  tk::Parameter<float> projection_, bias_;
  tk::Saved<tk::SeedGenerator> seeds_;

  tk::Index batch_ = 0;
  tk::Dropout dropout_;
  Matrix y_, branch_;
};

class Model : public tk::Module {
 public:
  Model(tk::Index vocabulary, tk::SeedGenerator seeds)
      : embedding_(*this, "embedding", vocabulary, width, seeds.fork("embedding")),
        blocks_(*this, "blocks"),
        head_(*this, "head", width, vocabulary, seeds.next()) {
    for (int i = 0; i < depth; ++i) blocks_.emplace_back(seeds.fork(i));
  }

  /// The logits of the token after each of `tokens`. Each of the `batch` streams goes on from the last call.
  Matrix& forward(std::span<const Token> tokens, tk::Index batch, bool training, const tk::Context& context) {
    x_.resize(std::ssize(tokens), width);
    embedding_->forward(tokens, x_, context);
    for (Block& block : blocks_) block.forward(x_, batch, training, context);
    head_->forward(x_, logits_, context);
    return logits_;
  }

  void backward(std::span<const Token> tokens, const Matrix& d_logits, const tk::Context& context) {
    head_->backward(x_, d_logits, d_x_, context);
    for (std::size_t i = blocks_.size(); i-- > 0;) blocks_[i].backward(d_x_, context);
    embedding_->backward(tokens, d_x_, context);  // sparse: only the rows of these tokens will be updated
  }

  /// Forgets the text so far.
  void reset_state() {
    for (Block& block : blocks_) block.reset_state();
  }

 private:
  tk::Tracked<tk::Embedding<float>> embedding_;
  tk::TrackedVector<Block> blocks_;
  tk::Tracked<example::Dense> head_;
  Matrix x_, d_x_, logits_;
};

}  // namespace language_model
