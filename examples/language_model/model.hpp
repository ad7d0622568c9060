#pragma once

// The models: an embedding, two residual blocks of an LSTM or another cell, and a head.
//
// There is no autograd. Each part has a forward, and a backward that does the same steps in reverse order.
// A batch is one matrix, whose row `step * batch + sample` holds that sample's features at that step.

#include <map>
#include <span>
#include <string>
#include <trainkern/trainkern.hpp>
#include <utility>

#include "cell_choice.hpp"
#include "corpus.hpp"

namespace language_model {

using Matrix = tk::Matrix<float>;

constexpr tk::Index width = 128;
constexpr int depth = 2;
constexpr double rate = 0.1;

/// x = x + dropout(projection(cell(x)))
class Block : public tk::Module {
 public:
  // A member that is given `*this` and a name is tracked: Adam steps it, and a checkpoint holds it.
  Block(const CellChoice& choice, tk::SeedGenerator seeds)
      : cell_(*this, choice, width, rate, seeds.fork("lstm")),
        residual_(*this, "residual", rate, seeds.fork("dropout")),
        projection_(*this, "projection", cell_.outputs(), width, std::move(seeds)) {}

  void forward(Matrix& x, tk::Index batch) {
    y_.resize(x.rows(), projection_->inputs());
    branch_.resize(x.rows(), width);
    cell_.visit([&](auto& layer) { layer.forward({.x = tk::time_major(x, batch), .y = tk::time_major(y_, batch)}); });
    projection_->forward(y_, branch_);
    residual_->forward({.x = branch_, .residual = x, .out = x});
  }

  /// Turns the gradient of the block's output into that of its input.
  void backward(Matrix& d_x, tk::Index batch) {
    Matrix &d_branch = branch_, &d_y = y_;  // a gradient takes the place of a value that is no longer needed
    residual_->backward({.d_out = d_x, .d_x = d_branch});
    projection_->backward(y_, d_branch, d_y);
    cell_.visit([&](auto& layer) {
      layer.backward({.d_y = tk::time_major(d_y, batch), .d_x = tk::time_major(d_branch, batch)});
    });
    // A plain sum: x went through the branch and around it. A kernel is no layer, so it is handed the context.
    tk::dropout_add(d_branch, d_x, d_x, {}, effective_context());
  }

  void reset_state() {
    cell_.visit([&](auto& layer) { layer.reset_state(); });
  }

 private:
  ChosenCell cell_;
  tk::Tracked<tk::ResidualDropout<float>> residual_;
  tk::Tracked<tk::Linear<float>> projection_;

  Matrix y_, branch_;
};

/// All but the head. Each stream of tokens goes on from the last call.
class Model : public tk::Module {
 public:
  /// The mean loss of a batch. In training it also adds to the gradients.
  double loss(const Batch& batch) {
    encode(batch.inputs, stream_count);
    const double mean = head_loss(x_, batch.targets);
    if (!training()) return mean;
    for (std::size_t i = blocks_.size(); i-- > 0;) blocks_[i].backward(x_, stream_count);
    embedding_->backward(batch.inputs, x_);  // sparse: it touches only the rows of these tokens
    return mean;
  }

  /// The logits of the token after this one, in a single stream.
  Matrix& predict(Token token) {
    encode({&token, 1}, 1);
    logits_.resize(1, embedding_->rows());
    head_logits(x_, logits_);
    return logits_;
  }

  /// Forgets the text so far.
  void reset_state() {
    for (Block& block : blocks_) block.reset_state();
  }

 protected:
  Model(tk::Index vocabulary, const CellChoice& choice, const tk::SeedGenerator& seeds)
      : embedding_(*this, "embedding", vocabulary, width, seeds.fork("embedding")), blocks_(*this, "blocks") {
    for (int i = 0; i < depth; ++i) blocks_.emplace_back(choice, seeds.fork(i));
  }

  tk::Embedding<float>& embedding() { return *embedding_; }

 private:
  virtual void head_logits(const Matrix& x, Matrix& logits) = 0;
  /// In training it turns x into its gradient.
  virtual double head_loss(Matrix& x, std::span<const Token> targets) = 0;

  void encode(std::span<const Token> tokens, tk::Index streams) {
    x_.resize(std::ssize(tokens), width);
    embedding_->forward(tokens, x_);
    for (Block& block : blocks_) block.forward(x_, streams);
  }

  tk::Tracked<tk::Embedding<float>> embedding_;
  tk::TrackedVector<Block> blocks_;
  Matrix x_, logits_;
};

/// With few classes, the logits of a whole batch are small.
class ByteModel final : public Model {
 public:
  ByteModel(tk::Index vocabulary, const CellChoice& choice, tk::SeedGenerator seeds)
      : Model(vocabulary, choice, seeds), head_(*this, "head", width, vocabulary, std::move(seeds)) {}

 private:
  void head_logits(const Matrix& x, Matrix& logits) override { head_->forward(x, logits); }

  double head_loss(Matrix& x, std::span<const Token> targets) override {
    batch_logits_.resize(x.rows(), head_->outputs());
    head_->forward(x, batch_logits_);
    Matrix& d_logits = batch_logits_;
    const double mean = tk::softmax_cross_entropy(batch_logits_, targets, d_logits, {}, effective_context());
    if (training()) head_->backward(x, d_logits, x);
    return mean;
  }

  tk::Tracked<tk::Linear<float>> head_;
  Matrix batch_logits_;
};

/// With many, the head shares the embedding's table, and never holds them all.
class WordModel final : public Model {
 public:
  WordModel(tk::Index vocabulary, const CellChoice& choice, const tk::SeedGenerator& seeds)
      : Model(vocabulary, choice, seeds), head_(*this, "head", embedding()) {}

 private:
  void head_logits(const Matrix& x, Matrix& logits) override { head_->logits(x, logits); }

  double head_loss(Matrix& x, std::span<const Token> targets) override {
    const tk::MatrixView<float> d_x = training() ? x : tk::MatrixView<float>();
    return head_->loss({.x = x, .targets = targets, .d_x = d_x});
  }

  tk::Tracked<tk::SoftmaxHead<float>> head_;
};

/// From the names in a checkpoint of release 1.0, whose blocks held these themselves, to today's paths.
inline std::map<std::string, std::string> renamed_since_1_0() {
  std::map<std::string, std::string> paths;
  for (int i = 0; i < depth; ++i) {
    const std::string block = "blocks." + std::to_string(i);
    paths[block + ".projection"] = block + ".projection.kernel";
    paths[block + ".bias"] = block + ".projection.bias";
    paths[block + ".seeds"] = block + ".residual.seeds";
  }
  return paths;
}

}  // namespace language_model
