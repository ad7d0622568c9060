#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "trainkern/core/check.hpp"
#include "trainkern/core/key_index.hpp"
#include "trainkern/core/workspace.hpp"
#include "trainkern/simd/cache.hpp"

namespace trainkern {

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

inline void check_count(const Check& check, std::int64_t count) {
  check.that(count >= 0, "a count is ", count, ", but must not be negative");
}

/// Gives the i-th key the entry i in an empty index. Throws Error if a key comes twice.
inline void index_distinct(const Check& check, VectorView<const std::int64_t> keys, KeyIndex<std::uint64_t> index) {
  constexpr Index ahead = 32;
  const auto key_at = [&](Index i) { return keys[i]; };
  for (Index i = 0; i < keys.size(); ++i) {
    if (i + ahead < keys.size()) prefetch(index.home(keys[i + ahead]));
    check.that(index.find_or_add(keys[i], i, key_at) == i, "the key ", keys[i], " comes twice");
  }
}

inline void check_distinct(const Check& check, const std::vector<std::int64_t>& keys, Workspace& scratch) {
  const Index slot_count = slots_for_keys(std::ssize(keys));
  std::uint64_t* slots = nullptr;
  Arena::allocate(scratch, [&](Arena& arena) { slots = arena.take<std::uint64_t>(slot_count); });
  std::fill_n(slots, slot_count, std::uint64_t{0});
  index_distinct(check, read_vector(keys), KeyIndex(slots, slot_count));
}

/// A negative velocity would become NaN in its square root.
template <class T>
void check_finite_rows(const Check& check, const HashRows<T>& rows, Index cols) {
  const auto check_values = [&](const char* name, const auto& values, double least) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto value = static_cast<Compute<T>>(values[i]);
      if (std::isfinite(value) && value >= least) continue;
      fail(check.function, name, " has ", value, " for the key ", rows.keys[i / static_cast<std::size_t>(cols)],
           ", but must be finite", least == 0 ? " and not negative" : "");
    }
  };
  check_values("weights", rows.weights, -HUGE_VAL);
  check_values("momentum", rows.momentum, -HUGE_VAL);
  check_values("velocity", rows.velocity, 0);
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
  for (const std::int64_t row_count : rows.counts) check_count(check, row_count);
  check_distinct(check, rows.keys, scratch);
}

}  // namespace detail
}  // namespace trainkern
