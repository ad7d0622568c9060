#pragma once

// x = embedding(items);  h = layer_norm(x + dropout(gru(x)));  logits = h * the embedding's table transposed + bias

#include <span>
#include <trainkern/trainkern.hpp>

#include "batch.hpp"
#include "common/random.hpp"

namespace session_recommender {

namespace tk = trainkern;
using Matrix = tk::Matrix<float>;

constexpr tk::Index units = 128;

/// Some items to train against in place of all, and what corrects each item's logit for its chance to take part.
struct Sample {
  tk::VectorView<const Item> items = {};
  tk::VectorView<const float> offsets = {};
};

class Model : public tk::Module {
 public:
  Model(tk::Index items, const tk::RecurrentOptions& gru_options, tk::SeedGenerator seeds)
      : embedding_(*this, "embedding", items, units, seeds.fork("embedding")),
        gru_(*this, "gru", units, units, seeds.fork("gru"), gru_options),
        residual_(*this, "residual", 0.3, seeds.fork("residual")),
        norm_(*this, "norm", units),
        head_(*this, "head", *embedding_) {
    example::Random random(seeds.fork("table").state().seed);
    auto table = embedding_->embeddings.edit().eigen();
    for (float& weight : table.reshaped<Eigen::RowMajor>()) weight = random.normal(0.05);
  }

  /// Adds to the gradients, and returns the mean loss. Each gradient takes the place of a value that has been used.
  double learn(const Batch& batch, const Sample& sample) {
    const auto sequence = [&](Matrix& matrix) { return tk::time_major(matrix, std::ssize(batch.lengths)); };
    for (Matrix* matrix : {&x_, &y_, &h_}) matrix->resize(std::ssize(batch.inputs), units);
    embedding_->forward(batch.inputs, x_);
    gru_->forward({.x = sequence(x_), .y = sequence(y_), .lengths = batch.lengths});
    residual_->forward({.x = y_, .residual = x_, .out = h_, .norm = &*norm_, .sum = y_});

    const double loss =
        head_->loss({.x = h_, .targets = batch.targets, .d_x = h_, .sampled = sample.items, .offsets = sample.offsets});

    residual_->backward({.d_out = h_, .d_x = y_, .d_residual = h_, .norm = &*norm_, .sum = y_});
    gru_->backward({.d_y = sequence(y_), .d_x = sequence(x_)});
    embedding_->backward(batch.inputs, x_);  // through the GRU
    embedding_->backward(batch.inputs, h_);  // and around it
    return loss;
  }

  /// Fills a row of `best` for each window, with the items that are likeliest to follow its inputs.
  void recommend(const Batch& batch, tk::Matrix<Item>& best) {
    const tk::Index size = std::ssize(batch.lengths);
    x_.resize(std::ssize(batch.inputs), units);
    for (Matrix* matrix : {&y_, &h_}) matrix->resize(size, units);
    logits_.resize(size, head_->classes());
    embedding_->forward(batch.inputs, x_);
    gru_->forward({.x = tk::time_major(x_, size), .last = y_, .lengths = batch.lengths, .training = false});
    embedding_->forward(batch.last_inputs, h_);
    residual_->forward({.x = y_, .residual = h_, .out = h_, .norm = &*norm_, .training = false});
    head_->logits(h_, logits_);
    tk::top_k(logits_, best, {}, effective_context());
  }

 private:
  tk::Tracked<tk::Embedding<float>> embedding_;
  tk::Tracked<tk::Gru<float>> gru_;
  tk::Tracked<tk::ResidualDropout<float>> residual_;
  tk::Tracked<tk::LayerNorm<float>> norm_;
  tk::Tracked<tk::SoftmaxHead<float>> head_;
  Matrix x_, y_, h_, logits_;
};

/// As PyTorch's AdamW, with decay on the matrices alone.
inline void use_adamw(tk::Adam& adam) {
  adam.set_options({.epsilon = 1e-8, .weight_decay = 0.1, .epsilon_mode = tk::EpsilonMode::torch_adam});
  for (const char* vectors : {"*bias", "norm.*"}) adam.set_group(vectors, {.weight_decay = 0});
}

}  // namespace session_recommender
