#pragma once

// Whole training steps on random data. Each calls done(part) after every part, so that a benchmark can tell them apart.

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/data.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::bench {

enum class Part : std::size_t { clearing, embedding, cells, norm, head, clipping, optimizer };
inline constexpr std::array part_names{"clearing", "embedding", "cells", "norm", "head", "clipping", "optimizer"};

inline constexpr auto ignore_parts = [](Part /*part*/) {};

/// The language models of Zaremba et al. (2014), without dropout.
template <class Optimizer>
class WordModel : public Module {
 public:
  static constexpr Index words = 10'000, layers = 2;

  WordModel(Index units, Index steps, Index batch)
      : embedding_(*this, "embedding", words, units, SeedGenerator(1).fork("embedding")),
        lstm_(*this, "lstm", layers, units, units, SeedGenerator(1).fork("lstm")),
        head_(*this, "head", units, words, SeedGenerator(1).fork("head")),
        batch_(batch),
        x_(steps * batch, units),
        y_(steps * batch, units),
        text_(random_ids(batches * (steps + 1) * batch, words)) {}

  Optimizer optimizer{*this};

  template <class Done>
  void step(const Done& done) {
    const MatrixView<float> x = x_.view(), y = y_.view();
    const std::int32_t* const text = text_.data() + steps_done_++ % batches * (x.rows() + batch_);
    const VectorView<const std::int32_t> inputs(text, x.rows()), targets(text + batch_, x.rows());
    clear_grads(*this);
    done(Part::clearing);
    embedding_->forward(inputs, x);
    done(Part::embedding);
    lstm_->forward({.x = time_major(x, batch_), .y = time_major(y, batch_)});
    done(Part::cells);
    head_->loss({.x = y, .targets = targets, .d_x = y});
    done(Part::head);
    lstm_->backward({.d_y = time_major(y, batch_), .d_x = time_major(x, batch_)});
    done(Part::cells);
    embedding_->backward(inputs, x);
    done(Part::embedding);
    clip_grad_norm(*this, largest_norm);
    done(Part::clipping);
    optimizer.step();
    done(Part::optimizer);
  }

  double largest_norm = 5;

  /// Three products for each weight matrix: forward, and the gradients of both operands.
  [[nodiscard]] Index flops() {
    const Index units = x_.view().cols();
    return 3 * 2 * x_.view().rows() * (layers * 8 * units * units + units * words);
  }

 private:
  static constexpr Index batches = 256;

  Tracked<Embedding<float>> embedding_;
  Tracked<Stacked<Lstm<float>>> lstm_;
  Tracked<SoftmaxHead<float>> head_;
  Index batch_, steps_done_ = 0;
  Array<> x_, y_;
  std::vector<std::int32_t> text_;
};

/// With Adam, and a norm so small that every step is clipped.
struct ClippedWordModel : WordModel<Adam> {
  explicit ClippedWordModel(const benchmark::State& state) : WordModel(state.range(0), state.range(1), state.range(2)) {
    largest_norm = 1e-3;
  }
};

/// The layers and the step of examples/session_recommender, and clipping. Every fourth sample is cut short.
class SessionModel : public Module {
 public:
  explicit SessionModel(const benchmark::State& state)
      : embedding_(*this, "embedding", state.range(0), units, SeedGenerator(1)),
        inputs_(random_ids(steps * batch, state.range(0), 0)),
        targets_(random_ids(steps * batch, state.range(0), 1)) {
    for (Index sample = 0; sample < batch; ++sample) {
      lengths_.push_back(static_cast<int>(sample % 4 == 0 ? 1 + 3 * sample / 4 : steps));
      for (Index t = lengths_.back(); t < steps; ++t)
        inputs_.data()[t * batch + sample] = targets_.data()[t * batch + sample] = -1;
    }
  }

  template <class Done>
  void step(const Done& done) {
    const MatrixView<float> x = x_.view(), y = y_.view(), h = h_.view();
    clear_grads(*this);
    done(Part::clearing);
    embedding_->forward(inputs_, x);
    done(Part::embedding);
    gru_->forward({.x = time_major(x, batch), .y = time_major(y, batch), .lengths = lengths_});
    done(Part::cells);
    residual_->forward({.x = y, .residual = x, .out = h, .norm = &*norm_, .sum = y});
    done(Part::norm);
    head_->loss({.x = h, .targets = targets_, .d_x = h});
    done(Part::head);
    residual_->backward({.d_out = h, .d_x = y, .d_residual = h, .norm = &*norm_, .sum = y});
    done(Part::norm);
    gru_->backward({.d_y = time_major(y, batch), .d_x = time_major(x, batch)});
    done(Part::cells);
    embedding_->backward(inputs_, x);
    embedding_->backward(inputs_, h);
    done(Part::embedding);
    clip_grad_norm(*this, 1e-3);
    done(Part::clipping);
    adam_.step();
    done(Part::optimizer);
  }

 private:
  static constexpr Index units = 128, steps = 50, batch = 64;

  Tracked<Embedding<float>> embedding_;
  Tracked<Gru<float>> gru_{*this, "gru", units, units, SeedGenerator(2)};
  Tracked<ResidualDropout<float>> residual_{*this, "residual", 0.3, SeedGenerator(3)};
  Tracked<LayerNorm<float>> norm_{*this, "norm", units};
  Tracked<SoftmaxHead<float>> head_{*this, "head", *embedding_};
  Adam adam_{*this, {.weight_decay = 0.1}};
  std::vector<std::int32_t> inputs_, targets_;
  std::vector<int> lengths_;
  Array<> x_{steps * batch, units}, y_{steps * batch, units}, h_{steps * batch, units};
};

/// Units, steps and batch, and then `threads`.
inline void add_word_models(benchmark::internal::Benchmark* family, std::int64_t threads) {
  family->Args({200, 20, 20, threads})->Args({650, 35, 20, threads})->Args({256, 35, 64, threads});
}

inline constexpr std::int64_t session_items = 9724;

}  // namespace trainkern::bench
