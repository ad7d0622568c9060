#pragma once

// A small model that uses all four parts: a tracked embedding and LSTM, dropout, and lazy Adam.

#include <array>
#include <cstdint>
#include <trainkern/trainkern.hpp>

/// Teaches each token's output a value of its own. It holds no Eigen storage, which depends on -march.
class Trainer {
 public:
  /// Returns the squared error.
  float step() {
    const auto [x, y, d_x] = std::array{matrix(x_), matrix(y_), matrix(d_x_)};
    const trainkern::Dropout dropout{.rate = 0.1, .key = seeds_.next()};
    model_.embedding->forward(tokens, x);
    trainkern::dropout(x, x, dropout);
    model_.lstm->forward({.x = trainkern::time_major(x, batch), .y = trainkern::time_major(y, batch)});

    float error = 0;
    for (std::size_t i = 0; i < y_.size(); ++i) {
      y_[i] -= 0.2F * static_cast<float>(tokens[i / width]);
      error += y_[i] * y_[i];
    }

    trainkern::zero_grads(model_);
    model_.lstm->backward({.d_y = trainkern::time_major(y, batch), .d_x = trainkern::time_major(d_x, batch)});
    trainkern::dropout(d_x, d_x, dropout);
    model_.embedding->backward(tokens, d_x);
    adam_.step();
    return error;
  }

 private:
  static constexpr trainkern::Index batch = 2, width = 20;
  static constexpr std::array<std::int32_t, 6> tokens{0, 3, 1, 2, 3, 0};
  using Values = std::array<float, tokens.size() * width>;

  struct Model : trainkern::Module {
    trainkern::Tracked<trainkern::Embedding<float>> embedding{*this, "embedding", 4, width,
                                                              trainkern::SeedGenerator(1)};
    trainkern::Tracked<trainkern::Lstm<float>> lstm{*this, "lstm", width, width, trainkern::SeedGenerator(2)};
  };

  static trainkern::MatrixView<float> matrix(Values& values) { return {values.data(), tokens.size(), width}; }

  Model model_;
  trainkern::Adam adam_{model_, {.learning_rate = 0.02}};
  trainkern::SeedGenerator seeds_{3};
  Values x_{}, y_{}, d_x_{};
};

inline bool learns() {
  Trainer trainer;
  const float first = trainer.step();
  for (int step = 0; step < 40; ++step) trainer.step();
  return trainer.step() < first / 4;
}
