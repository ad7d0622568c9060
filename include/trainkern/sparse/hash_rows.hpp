#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "trainkern/core/check.hpp"
#include "trainkern/core/key_index.hpp"
#include "trainkern/core/workspace.hpp"
#include "trainkern/sparse/cpu/typed_records.hpp"

namespace trainkern {

/// Rows of a HashEmbedding with all their state. weights and the moments are keys x cols, row by row.
///
/// Slots that the table does not keep are empty. For an import, only keys and weights are required. An empty slot then
/// means zeros, empty counts mean 0, and an empty last_touched means the present step.
template <class T>
struct HashRows {
  std::vector<std::int64_t> keys = {};
  std::vector<T> weights = {};
  std::vector<Compute<T>> momentum = {}, velocity = {};
  std::vector<std::int64_t> counts = {}, last_touched = {};
  std::vector<Compute<T>> accumulator = {};  ///< Of Adagrad: keys x cols, or one a key if it is row-wise.
  /// The step count of the table that the rows come from, so that each keeps its age. Without it, last_touched is
  /// imported unchanged.
  std::optional<std::int64_t> step_count = {};
};

namespace detail {

inline constexpr std::array<std::string_view, 3> hash_slot_names{"momentum", "velocity", "accumulator"};

/// The member of a HashRows that holds the named slot.
template <class Rows>
auto& slot_field(Rows& rows, std::string_view name) {
  if (name == "momentum") return rows.momentum;
  return name == "velocity" ? rows.velocity : rows.accumulator;
}

inline void check_count(const Check& check, std::int64_t count) {
  check.that(count >= 0, "a count is ", count, ", but must not be negative");
}

/// step + (to - from), saturated at the limits of int64. `from` and `to` are not negative.
inline std::int64_t shifted_step(std::int64_t step, std::int64_t from, std::int64_t to) {
  using Limits = std::numeric_limits<std::int64_t>;
  const std::int64_t shift = to - from;
  return shift > 0 ? std::min(step, Limits::max() - shift) + shift : std::max(step, Limits::min() - shift) + shift;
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

/// A negative velocity or accumulator would become NaN in its square root.
template <class T>
void check_finite_rows(const Check& check, const HashRows<T>& rows) {
  const auto check_values = [&](const char* name, const auto& values, double least) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto value = static_cast<Compute<T>>(values[i]);
      if (std::isfinite(value) && value >= least) continue;
      fail(check.function, name, " has ", value, " for the key ", rows.keys[i / (values.size() / rows.keys.size())],
           ", but must be finite", least == 0 ? " and not negative" : "");
    }
  };
  check_values("weights", rows.weights, -HUGE_VAL);
  check_values("momentum", rows.momentum, -HUGE_VAL);
  check_values("velocity", rows.velocity, 0);
  check_values("accumulator", rows.accumulator, 0);
}

template <class T>
void check_hash_rows(const Check& check, const HashRows<T>& rows, const TypedRecords<T>& records, const RuleKind& rule,
                     Workspace& scratch) {
  const auto count = static_cast<Index>(rows.keys.size());
  const Index elements = checked_product(check.function, count, records.cols());
  const auto check_size_unless_empty = [&](std::string_view name, const auto& values, Index size) {
    if (!values.empty()) check.shape(name, read_vector(values), size);
  };
  check.shape("weights", read_vector(rows.weights), elements);
  for (const std::string_view name : hash_slot_names) {
    const bool kept = rule.find_slot(name) < records.slot_count();
    check.that(kept || slot_field(rows, name).empty(), name, " is given, but the table keeps no such slot");
    check_size_unless_empty(name, slot_field(rows, name), count * records.slot_cols());
  }
  check_size_unless_empty("counts", rows.counts, count);
  check_size_unless_empty("last_touched", rows.last_touched, count);
  for (const std::int64_t row_count : rows.counts) check_count(check, row_count);
  check.that(rows.step_count.value_or(0) >= 0, "step_count is ", rows.step_count.value_or(0),
             ", but must not be negative");
  check_distinct(check, rows.keys, scratch);
}

/// The keys whose row numbers lie in `range`.
template <class T>
HashRows<T> copy_hash_rows(const TypedRecords<T>& records, const RuleKind& rule, Range range) {
  const Index most = std::clamp<Index>(range.size(), 0, records.size());
  HashRows<T> out;
  for (auto* values : {&out.keys, &out.counts, &out.last_touched}) values->reserve(static_cast<std::size_t>(most));
  out.weights.reserve(static_cast<std::size_t>(most * records.cols()));
  for (std::size_t slot = 0; slot < records.slot_count(); ++slot)
    slot_field(out, rule.slot_names[slot]).reserve(static_cast<std::size_t>(most * records.slot_cols()));

  records.for_each_head(range, [&](RecordHead* head) {
    const TableRow<T> row = records.parts(head);
    out.keys.push_back(head->key);
    out.weights.insert(out.weights.end(), row.weights, row.weights + records.cols());
    for (std::size_t slot = 0; slot < records.slot_count(); ++slot) {
      auto& values = slot_field(out, rule.slot_names[slot]);
      values.insert(values.end(), row.slots[slot], row.slots[slot] + records.slot_cols());
    }
    out.counts.push_back(head->count);
    out.last_touched.push_back(head->last_touched);
  });
  return out;
}

/// Writes row i of `rows`, which have been checked, to a record. `step` is the step count of the receiving table.
template <class T>
void write_hash_row(const HashRows<T>& rows, Index i, const RuleKind& rule, std::int64_t step, TypedRecords<T>& records,
                    Index row_number) {
  RecordHead* const head = records.at(row_number);
  const TableRow<T> row = records.parts(head);
  std::copy_n(rows.weights.begin() + i * records.cols(), records.cols(), row.weights);
  for (std::size_t slot = 0; slot < records.slot_count(); ++slot) {
    const auto& values = slot_field(rows, rule.slot_names[slot]);
    if (values.empty()) {
      std::fill_n(row.slots[slot], records.slot_cols(), Compute<T>{0});
    } else {
      std::copy_n(values.begin() + i * records.slot_cols(), records.slot_cols(), row.slots[slot]);
    }
  }
  const auto entry = static_cast<std::size_t>(i);
  head->count = rows.counts.empty() ? 0 : rows.counts[entry];
  const std::int64_t last_touched =
      rows.last_touched.empty() ? step : shifted_step(rows.last_touched[entry], rows.step_count.value_or(step), step);
  records.touch(row_number, last_touched);
}

}  // namespace detail
}  // namespace trainkern
