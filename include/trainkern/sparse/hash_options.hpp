#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "trainkern/core/key_index.hpp"
#include "trainkern/core/workspace.hpp"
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

  bool operator==(const HashEmbeddingOptions&) const = default;
};

/// Rows of a HashEmbedding with all their state. weights and the moments are keys x cols, row by row.
///
/// For an import, any of the last four may be empty: zero moments, count 0, touched at the present step.
template <class T>
struct HashRows {
  std::vector<std::int64_t> keys = {};
  std::vector<T> weights = {};
  std::vector<Compute<T>> momentum = {}, velocity = {};
  std::vector<std::int64_t> counts = {}, last_touched = {};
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
          .rounding_seed = options.seed};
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
  return table;
}

inline HashEmbeddingOptions checked(const Check& check, const HashEmbeddingOptions& options) {
  check.that(options.initial_range >= 0 && options.initial_range <= std::numeric_limits<float>::max(),
             "initial_range is ", options.initial_range, ", but must be finite and not negative");
  check.that(options.max_rows >= 0, "max_rows is ", options.max_rows, ", but must not be negative");
  checked(check, adam_options_of(options));
  return options;
}

inline void check_counts(const Check& check, const std::vector<std::int64_t>& counts) {
  for (const std::int64_t count : counts) check.that(count >= 0, "a count is ", count, ", but must not be negative");
}

inline void check_distinct(const Check& check, const std::vector<std::int64_t>& keys, Workspace& scratch) {
  const Index slot_count = slots_for_keys(std::ssize(keys));
  std::uint64_t* slots = nullptr;
  Arena::allocate(scratch, [&](Arena& arena) { slots = arena.take<std::uint64_t>(slot_count); });
  std::fill_n(slots, slot_count, std::uint64_t{0});
  KeyIndex index(slots, slot_count);
  const auto key_at = [&](Index i) { return keys[static_cast<std::size_t>(i)]; };
  for (Index i = 0; i < std::ssize(keys); ++i)
    check.that(index.find_or_add(key_at(i), i, key_at) == i, "the key ", key_at(i), " comes twice");
}

template <class T>
void check_hash_rows(const Check& check, const HashRows<T>& rows, Index cols, Workspace& scratch) {
  const auto count = static_cast<Index>(rows.keys.size());
  const Index elements = checked_product(check.function, count, cols);
  const auto absent_or = [&](const char* name, const auto& values, Index size) {
    if (!values.empty()) check.shape(name, read_vector(values), size);
  };
  check.shape("weights", read_vector(rows.weights), elements);
  absent_or("momentum", rows.momentum, elements);
  absent_or("velocity", rows.velocity, elements);
  absent_or("counts", rows.counts, count);
  absent_or("last_touched", rows.last_touched, count);
  check_counts(check, rows.counts);
  check_distinct(check, rows.keys, scratch);
}

}  // namespace detail
}  // namespace trainkern
