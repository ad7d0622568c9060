#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "trainkern/trainkern.hpp"

namespace trainkern::test {

/// A model on a stream of keys, with every kind of change that a link holds. kept_chain was saved from it, so its
/// members and its steps must stay as they are.
struct Streaming : Module {
  static constexpr Index words = 128, width = 4;

  explicit Streaming(std::uint64_t seed)
      : embedding(*this, "embedding", words, width, SeedGenerator(seed)),
        users(*this, "users", width,
              HashEmbeddingOptions{
                  .seed = seed, .max_rows = 40, .admit_after = 2, .admission_bytes = 1024, .evict_when_full = true}) {}

  /// One step on data that depends on the step's number alone. The first has enough keys to fill the hash table.
  void train(Adam& adam) {
    const std::int64_t number = (*step)++;
    std::vector<std::int64_t> keys(number == 0 ? 40 : 2);
    std::iota(keys.begin(), keys.end(), 100 * number);
    keys.insert(keys.end(), keys.size(), 0);
    std::iota(keys.begin() + std::ssize(keys) / 2, keys.end(), 100 * number);
    keys.insert(keys.end(), {7, -1 - number / 2});
    const std::vector<std::int64_t> word{number * 5 % words, 3};
    Matrix<float> rows(std::ssize(keys), width);
    clear_grads(*this);
    users->forward(keys, rows);
    users->backward(keys, rows);
    embedding->backward(word, rows.topRows(2));
    gain.edit_grad()(0, 0) = rows(0, 0);
    adam.step();
    if (number % 2 == 1) users->table().erase(20 + number);
  }

  Tracked<Embedding<float>> embedding;
  Tracked<HashEmbeddingLayer<float>> users;
  Parameter<float> gain{*this, "gain", 1};
  Saved<std::int64_t> step{*this, "step"};
};

}  // namespace trainkern::test
