#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "trainkern/sparse/adam_options.hpp"

namespace trainkern {

/// Adam's fields stand here one by one, so that naming one of them leaves per_row the default.
struct HashEmbeddingOptions {
  std::uint64_t seed = 0;       ///< With a key, it gives the key's initial weights and its rounding.
  double initial_range = 0.05;  ///< New weights are uniform within plus and minus this.
  Index max_rows = std::numeric_limits<Index>::max();  ///< A call that would pass it throws.
  double learning_rate = AdamOptions{}.learning_rate;
  double beta1 = AdamOptions{}.beta1;
  double beta2 = AdamOptions{}.beta2;
  double epsilon = AdamOptions{}.epsilon;
  double weight_decay = AdamOptions{}.weight_decay;
  BiasCorrection bias_correction = BiasCorrection::per_row;
  EpsilonMode epsilon_mode = AdamOptions{}.epsilon_mode;
  bool check_finite = AdamOptions{}.check_finite;

  bool operator==(const HashEmbeddingOptions&) const = default;
};

namespace detail {

inline AdamOptions adam_options_of(const HashEmbeddingOptions& options) {
  return {.learning_rate = options.learning_rate,
          .beta1 = options.beta1,
          .beta2 = options.beta2,
          .epsilon = options.epsilon,
          .weight_decay = options.weight_decay,
          .bias_correction = options.bias_correction,
          .epsilon_mode = options.epsilon_mode,
          .rounding_seed = options.seed,
          .check_finite = options.check_finite};
}

/// The rounding seed is not taken over.
inline HashEmbeddingOptions with_adam_options(HashEmbeddingOptions table, const AdamOptions& adam) {
  table.learning_rate = adam.learning_rate;
  table.beta1 = adam.beta1;
  table.beta2 = adam.beta2;
  table.epsilon = adam.epsilon;
  table.weight_decay = adam.weight_decay;
  table.bias_correction = adam.bias_correction;
  table.epsilon_mode = adam.epsilon_mode;
  table.check_finite = adam.check_finite;
  return table;
}

/// For a table of T.
template <class T>
HashEmbeddingOptions checked_for(const Check& check, const HashEmbeddingOptions& options) {
  const double widest_range = std::min(largest_value<T>(), largest_value<float>());
  check.that(options.initial_range >= 0 && options.initial_range <= widest_range, "initial_range is ",
             options.initial_range, ", but must be finite and not negative, and at most ", widest_range);
  check.that(options.max_rows >= 0, "max_rows is ", options.max_rows, ", but must not be negative");
  checked(check, adam_options_of(options));
  return options;
}

}  // namespace detail
}  // namespace trainkern
