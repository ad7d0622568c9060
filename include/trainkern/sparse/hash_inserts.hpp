#pragma once

// The keys of a batch that have no row yet, and which of them get one.

#include <algorithm>
#include <cstdint>
#include <optional>

#include "trainkern/sparse/cpu/eviction.hpp"
#include "trainkern/sparse/cpu/id_groups.hpp"
#include "trainkern/sparse/cpu/sightings.hpp"

namespace trainkern::detail {

/// Which new keys get a row.
struct Admission {
  std::optional<std::int64_t> padding_key = {};
  std::int64_t threshold = 1;
  const std::int64_t* times = nullptr;  ///< The occurrences that each position stands for. Null means 1 each.
};

/// The rows of a batch of keys, and its positions that have none yet, grouped by key. It lives in scratch.
class PlannedInserts {
 public:
  PlannedInserts() = default;

  /// It changes neither the records nor the counts. It prefetches `row_bytes` of each row that it finds.
  template <class Key>
  PlannedInserts(const HashRecords& records, Index row_bytes, const Sightings& sightings, const Admission& admission,
                 VectorView<const Key> keys, const Sharing& sharing, Workspace& scratch, const Context& context)
      : threshold_(admission.threshold), size_(keys.size()) {
    Arena::allocate(scratch, [&](Arena& arena) {
      rows_ = arena.take<Index>(keys.size());
      missing_positions_ = arena.take<Index>(keys.size());
      missing_.allocate(arena, keys.size());
      temporary_ = arena.take<std::int64_t>(keys.size());
      counts_ = arena.take<std::int64_t>(threshold_ > 1 ? keys.size() : 0);
    });
    for_each_share(context, sharing, [&](Range share) {
      records.find_all(keys.data() + share.begin, share.size(), row_bytes, rows_ + share.begin);
    });
    Index count = 0;
    for (Index i = 0; i < keys.size(); ++i) {
      const auto key = static_cast<std::int64_t>(keys[i]);
      if (rows_[i] != no_row || admission.padding_key == key) continue;
      temporary_[count] = key;
      missing_positions_[count++] = i;
    }
    missing_.group(temporary_, count);
    new_keys_ = threshold_ > 1 ? count_occurrences(sightings, admission.times) : missing_.size();
  }

  /// The number of positions in the batch.
  [[nodiscard]] Index size() const { return size_; }
  /// The number of keys that get a row.
  [[nodiscard]] Index new_keys() const { return new_keys_; }
  /// The row of each position, or no_row.
  [[nodiscard]] const Index* rows() const { return rows_; }
  /// The number of distinct keys that had no row, admitted or not.
  [[nodiscard]] Index missing() const { return missing_.size(); }
  [[nodiscard]] Index row_of_missing(Index group) const { return rows_[missing_positions_[missing_.first(group)]]; }

  /// How many different rows the batch has found. It sorts a copy of them, so it is for rare cases.
  template <class = void>
  [[nodiscard]] Index count_found_rows() const {
    std::int64_t* const end = std::remove_copy(rows_, rows_ + size_, temporary_, no_row);
    std::sort(temporary_, end);
    return std::unique(temporary_, end) - temporary_;
  }

  /// Notes that the rows which the batch has found are in use at `step`, and erases `count` others, the oldest.
  template <class = void>
  void evict_others(HashRecords& records, Index count, std::int64_t step) const {
    for_each_found_row([&](Index row) {
      if (records.at(row)->last_touched != step) records.touch(row, step);
    });
    if (count <= 0) return;
    // Other keys may have that step too. So that the batch's keys are not evicted, they count as the newest meanwhile.
    for_each_found_row([&](Index row) { records.at(row)->last_touched = AgeBounds::last_step; });
    Eviction<>(records).erase_oldest(count);
    for_each_found_row([&](Index row) {
      if (records.live(row)) records.touch(row, step);
    });
  }

  /// Gives the admitted keys their records, which must have room, and notes the others' counts.
  void commit(HashRecords& records, Sightings& sightings, std::int64_t step) const {
    for (Index group = 0; group < missing_.size(); ++group) {
      if (is_not_admitted(group)) continue;
      const Index row = records.insert(missing_.id(group), step);
      missing_.for_each_position(group, [&](Index i) { rows_[missing_positions_[i]] = row; });
    }
    if (threshold_ > 1) raise_counts(sightings);
  }

 private:
  static constexpr Index keys_ahead = 16;

  [[nodiscard]] bool is_not_admitted(Index group) const { return threshold_ > 1 && counts_[group] < threshold_; }

  /// Calls visit(row) for each position that has a row, so a row may come several times.
  template <class Visit>
  void for_each_found_row(const Visit& visit) const {
    for (Index i = 0; i < size_; ++i) {
      if (rows_[i] != no_row) visit(rows_[i]);
    }
  }

  /// Stores the counts of the keys that were not admitted. Storing one can halve others (see Sightings). That is meant
  /// for earlier batches, so a second pass restores the counts of this one.
  void raise_counts(Sightings& sightings) const {
    bool aged = false;
    for_each_not_admitted(sightings,
                          [&](std::int64_t key, std::int64_t count) { aged = sightings.raise(key, count) || aged; });
    if (!aged) return;
    for_each_not_admitted(sightings, [&](std::int64_t key, std::int64_t count) {
      if (sightings.count(key) < count) sightings.raise(key, count);
    });
  }

  template <class Visit>
  void for_each_not_admitted(const Sightings& sightings, const Visit& visit) const {
    for (Index group = 0; group < missing_.size(); ++group) {
      if (group + keys_ahead < missing_.size()) sightings.prefetch_key(missing_.id(group + keys_ahead));
      if (is_not_admitted(group)) visit(missing_.id(group), counts_[group]);
    }
  }

  /// Returns how many keys reach the threshold.
  Index count_occurrences(const Sightings& sightings, const std::int64_t* times) const {
    Index admitted = 0;
    for (Index group = 0; group < missing_.size(); ++group) {
      if (group + keys_ahead < missing_.size()) sightings.prefetch_key(missing_.id(group + keys_ahead));
      std::int64_t count = sightings.count(missing_.id(group));
      missing_.for_each_position(group, [&](Index i) { count += times != nullptr ? times[missing_positions_[i]] : 1; });
      counts_[group] = count;
      if (count >= threshold_) ++admitted;
    }
    return admitted;
  }

  std::int64_t threshold_ = 1;
  Index size_ = 0, new_keys_ = 0;
  std::int64_t* temporary_ = nullptr;  // an element for each position; no call leaves anything in it for the next
  Index* rows_ = nullptr;
  Index* missing_positions_ = nullptr;
  IdGroups missing_;
  std::int64_t* counts_ = nullptr;  // of each missing key, this batch included
};

}  // namespace trainkern::detail
