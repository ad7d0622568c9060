#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "trainkern/trainkern.hpp"

namespace trainkern::test {

/// A model with every kind of thing that a checkpoint holds. version_1.safetensors was saved from it, with
/// seed 1 after three steps, so its members must stay as they are.
struct Everything : Module {
  static constexpr Index steps = 3, batch = 2, tokens = steps * batch, width = 3, words = 5;
  static constexpr RecurrentOptions noisy{.dropout = 0.2, .recurrent_dropout = 0.3, .stateful = true};

  explicit Everything(std::uint64_t seed)
      : embedding(*this, "embedding", words, width, SeedGenerator(seed)),
        positions(*this, "positions", 8, width, SeedGenerator(seed + 100)),
        users(*this, "users", width, HashEmbeddingOptions{.seed = seed}),
        lstm(*this, "lstm", width, width, SeedGenerator(seed + 200), noisy),
        gru(*this, "gru", width, width, SeedGenerator(seed + 300), noisy),
        unused(*this, "unused", 1, 1, 1, SeedGenerator(seed + 400)),
        seeds(*this, "seeds", seed + 500) {
    output.tie(embedding->embeddings);
  }

  /// One step on data that depends on the step's number alone. The loss is half the sum of squared logits.
  void train(Adam& adam) {
    std::array<std::int64_t, tokens> word{}, position{}, user{};
    for (std::size_t i = 0; i < word.size(); ++i) {
      const auto n = *step * tokens + static_cast<std::int64_t>(i);
      word[i] = n * n % words;
      position[i] = n / 4 % 8;
      user[i] = n * 7 % 40 - 20;
    }
    Matrix<float> x(tokens, width), part(tokens, width), h(tokens, width), y(tokens, width);
    embedding->forward(word, x);
    positions->forward(position, part);
    x += part;
    users->forward(user, part);
    x += part;
    lstm->forward({.x = time_major(x, batch), .y = time_major(h, batch)});
    gru->forward({.x = time_major(h, batch), .y = time_major(y, batch)});
    const Dropout mask{.rate = 0.1, .key = seeds->next()};
    dropout(y, y, mask);

    zero_grads(*this);
    Matrix<float> d_y = Matrix<float>::Zero(tokens, width), d_h(tokens, width), d_x(tokens, width);
    float loss = 0;
    for (Index t = 0; t < tokens; ++t) {
      for (Index w = 0; w < words; ++w) {
        float logit = -1;
        for (Index c = 0; c < width; ++c) logit += y(t, c) * output.value()(w, c);
        for (Index c = 0; c < width; ++c) d_y(t, c) += logit * output.value()(w, c);
        for (Index c = 0; c < width; ++c) output.edit_grad()(w, c) += logit * y(t, c);
        loss += logit * logit / 2;
      }
    }
    dropout(d_y, d_y, mask);
    gru->backward({.d_y = time_major(d_y, batch), .d_x = time_major(d_h, batch)});
    lstm->backward({.d_y = time_major(d_h, batch), .d_x = time_major(d_x, batch)});
    embedding->backward(word, d_x);
    positions->backward(position, d_x);
    users->backward(user, d_x);
    half.edit_grad()(0, 1) = bfloat.edit_grad()(1, 0) = loss;
    wide.edit_grad()(0, 0) = loss;
    clip_grad_norm(*this, 5);
    adam.step();

    losses->push_back(loss);
    *last_output = y;
    if (++*step % 4 == 0) users->table().erase(user[0]);
  }

  Tracked<Embedding<float>> embedding, positions;
  Tracked<HashEmbeddingLayer<float>> users;
  Tracked<Lstm<float>> lstm;
  Tracked<Gru<float>> gru;
  Tracked<Stacked<Bidirectional<Lstm<float>>>> unused;
  Parameter<float> output{*this, "output", words, width};
  Parameter<Eigen::half> half{*this, "half", 3};
  Parameter<Eigen::bfloat16> bfloat{*this, "bfloat", 2, 1};
  Parameter<double> wide{*this, "wide", 1};
  Saved<SeedGenerator> seeds;
  Saved<std::int64_t> step{*this, "step"};
  Saved<bool> warm{*this, "warm"};
  Saved<std::vector<float>> losses{*this, "losses"};
  Saved<Matrix<float>> last_output{*this, "last_output"};
};

}  // namespace trainkern::test
