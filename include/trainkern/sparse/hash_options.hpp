#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "trainkern/sparse/adam_options.hpp"
#include "trainkern/sparse/cpu/id_groups.hpp"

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
  return {options.learning_rate, options.beta1,           options.beta2,        options.epsilon,
          options.weight_decay,  options.bias_correction, options.epsilon_mode, options.seed};
}

/// The rounding seed is not taken over.
inline HashEmbeddingOptions with_adam_options(const HashEmbeddingOptions& table, const AdamOptions& adam) {
  return {table.seed, table.initial_range, table.max_rows,    adam.learning_rate,   adam.beta1,
          adam.beta2, adam.epsilon,        adam.weight_decay, adam.bias_correction, adam.epsilon_mode};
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
  IdGroups groups;
  Arena::allocate(scratch, [&](Arena& arena) { groups.allocate(arena, count); });
  groups.group(rows.keys.data(), count, any_id);
  for (Index g = 0; g < groups.size(); ++g)
    check.that(groups.next(groups.first(g)) == no_row, "the key ", groups.id(g), " comes twice");
}

}  // namespace detail
}  // namespace trainkern
