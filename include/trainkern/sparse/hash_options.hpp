#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>

#include "trainkern/rules/adam.hpp"
#include "trainkern/sparse/cpu/sightings.hpp"

namespace trainkern {

/// The options of a HashEmbedding under Adam.
///
/// The fields of AdamOptions are repeated here, so that setting one of them keeps per_row as the default correction.
struct HashEmbeddingOptions {
  std::uint64_t seed = 0;       ///< With a key, it gives the key's initial weights and its rounding.
  double initial_range = 0.05;  ///< New weights are uniform within plus and minus this.
  Index max_rows = std::numeric_limits<Index>::max();  ///< A call that needs more throws, or evicts.
  double learning_rate = AdamOptions{}.learning_rate;
  double beta1 = AdamOptions{}.beta1;
  double beta2 = AdamOptions{}.beta2;
  double epsilon = AdamOptions{}.epsilon;
  double weight_decay = AdamOptions{}.weight_decay;
  BiasCorrection bias_correction = BiasCorrection::per_row;
  EpsilonMode epsilon_mode = AdamOptions{}.epsilon_mode;
  bool check_finite = AdamOptions{}.check_finite;
  std::optional<std::int64_t> padding_key = {};  ///< It never gets a row or a gradient, and reads as zeros.
  std::int64_t admit_after = 1;                  ///< A key gets a row once it has been seen this often. At most 65536.
  Index admission_bytes = Index{32} << 20;       ///< The memory for counting keys, if admit_after is above 1.
  bool evict_when_full = false;  ///< At max_rows, new keys take the rows of the least recently used ones.

  bool operator==(const HashEmbeddingOptions&) const = default;
};

/// The same for a table under another rule, whose Options are in `update`. `seed` replaces their rounding_seed.
template <class Options>
struct HashTableOptions {
  std::uint64_t seed = HashEmbeddingOptions{}.seed;
  double initial_range = HashEmbeddingOptions{}.initial_range;
  Index max_rows = HashEmbeddingOptions{}.max_rows;
  Options update = {};
  std::optional<std::int64_t> padding_key = {};
  std::int64_t admit_after = HashEmbeddingOptions{}.admit_after;
  Index admission_bytes = HashEmbeddingOptions{}.admission_bytes;
  bool evict_when_full = HashEmbeddingOptions{}.evict_when_full;

  bool operator==(const HashTableOptions&) const = default;
};

namespace detail {

/// The type of a hash table's options, given the type of its rule's.
template <class Options>
using HashOptionsFor =
    std::conditional_t<std::is_same_v<Options, AdamOptions>, HashEmbeddingOptions, HashTableOptions<Options>>;

template <class Options>
Options rule_options_of(const HashTableOptions<Options>& options) {
  Options rule = options.update;
  rule.rounding_seed = options.seed;
  return rule;
}

inline AdamOptions rule_options_of(const HashEmbeddingOptions& options) {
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

/// A table's options, with those of its rule replaced, except for the rounding seed.
template <class Options>
HashTableOptions<Options> with_rule_options(HashTableOptions<Options> table, Options rule) {
  rule.rounding_seed = table.update.rounding_seed;
  table.update = rule;
  return table;
}

inline HashEmbeddingOptions with_rule_options(HashEmbeddingOptions table, const AdamOptions& adam) {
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

/// Throws Error unless all options but the seed and the bias correction have their defaults. For a layer's table, the
/// others belong to the optimizer.
template <class Options>
void check_no_update_options(const Check& check, const Options& options) {
  Options untouched{.rounding_seed = options.rounding_seed};
  if constexpr (std::is_same_v<Options, AdamOptions>) untouched.bias_correction = options.bias_correction;
  check.that(options == untouched,
             "a layer's table has no learning rate or other option of the update: give them to its optimizer, or to a "
             "group of that");
}

/// Returns the options. Throws Error if one that is not the rule's is out of range for a table of T.
template <class T, class TableOptions>
TableOptions checked_for(const Check& check, const TableOptions& options) {
  const double widest_range = std::min(largest_value<T>(), largest_value<float>());
  check.that(options.initial_range >= 0 && options.initial_range <= widest_range, "initial_range is ",
             options.initial_range, ", but must be finite and not negative, and at most ", widest_range);
  check.that(options.max_rows >= 0, "max_rows is ", options.max_rows, ", but must not be negative");
  check.that(options.admit_after >= 1 && options.admit_after <= Sightings::highest_threshold, "admit_after is ",
             options.admit_after, ", but must lie in [1, ", Sightings::highest_threshold, "]");
  check.that(options.admission_bytes >= Sightings::block_bytes && options.admission_bytes <= Sightings::most_bytes,
             "admission_bytes is ", options.admission_bytes, ", but must lie in [", Sightings::block_bytes, ", ",
             Sightings::most_bytes, "]");
  return options;
}

}  // namespace detail
}  // namespace trainkern
