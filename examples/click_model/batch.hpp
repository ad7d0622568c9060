#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace click_model {

inline constexpr std::size_t count_columns = 13, category_columns = 26;

/// The model has a vector for all the counts together, and one for each category.
inline constexpr std::size_t vectors = 1 + category_columns;

/// Stands before each line's categories, so that their lookup leaves room for the vector of the counts.
inline constexpr std::int64_t padding_key = 0;

/// Some lines of a log, each a row.
struct Batch {
  std::vector<float> labels;       ///< 1 for a click and 0 for none. Empty if the log has no labels.
  std::vector<float> counts;       ///< The logarithm of 1 + each count, with the count's sign. 0 for an empty one.
  std::vector<std::int64_t> keys;  ///< The padding key, and then a hash of each category and its column.

  [[nodiscard]] std::size_t size() const { return keys.size() / vectors; }

  bool operator==(const Batch&) const = default;
};

}  // namespace click_model
