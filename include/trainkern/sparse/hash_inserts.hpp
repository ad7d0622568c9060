#pragma once

// The keys of a batch that have no row yet, and which of them get one.

#include <cstdint>
#include <optional>

#include "trainkern/sparse/cpu/hash_records.hpp"
#include "trainkern/sparse/cpu/id_groups.hpp"
#include "trainkern/sparse/cpu/sightings.hpp"

namespace trainkern::detail {

/// Which new keys get a row.
struct Admission {
  std::optional<std::int64_t> padding_key = {};
  std::int64_t threshold = 1;
  const std::int64_t* times = nullptr;  ///< How often each position of the batch counts. Without it, once.
};

/// The rows of a batch of keys, and its positions that have none yet, grouped by key. It lives in scratch.
class PlannedInserts {
 public:
  PlannedInserts() = default;

  /// It changes neither the records nor the sightings. `row_bytes` of each row that is found are fetched.
  template <class Key>
  PlannedInserts(const HashRecords& records, Index row_bytes, const Sightings& sightings, const Admission& admission,
                 VectorView<const Key> keys, const Sharing& sharing, Workspace& scratch, const Context& context)
      : threshold_(admission.threshold) {
    std::int64_t* missing_keys = nullptr;
    Arena::allocate(scratch, [&](Arena& arena) {
      rows_ = arena.take<Index>(keys.size());
      missing_positions_ = arena.take<Index>(keys.size());
      missing_.allocate(arena, keys.size());
      missing_keys = arena.take<std::int64_t>(keys.size());
      counts_ = arena.take<std::int64_t>(threshold_ > 1 ? keys.size() : 0);
    });
    for_each_share(context, sharing, [&](Range share) {
      records.find_all(keys.data() + share.begin, share.size(), row_bytes, rows_ + share.begin);
    });
    Index count = 0;
    for (Index i = 0; i < keys.size(); ++i) {
      const auto key = static_cast<std::int64_t>(keys[i]);
      if (rows_[i] != no_row || admission.padding_key == key) continue;
      missing_keys[count] = key;
      missing_positions_[count++] = i;
    }
    missing_.group(missing_keys, count);
    new_keys_ = threshold_ > 1 ? count_sightings(sightings, admission.times) : missing_.size();
  }

  /// The keys that get a row.
  [[nodiscard]] Index new_keys() const { return new_keys_; }
  /// The row of each position, or no_row.
  [[nodiscard]] const Index* rows() const { return rows_; }
  /// The distinct keys that had none.
  [[nodiscard]] Index missing() const { return missing_.size(); }
  [[nodiscard]] Index row_of_missing(Index group) const { return rows_[missing_positions_[missing_.first(group)]]; }

  /// Gives the admitted keys their records, which must have room, and notes the others' counts.
  void commit(HashRecords& records, Sightings& sightings, std::int64_t step) const {
    for (Index group = 0; group < missing_.size(); ++group) {
      if (threshold_ > 1 && counts_[group] < threshold_) {
        sightings.raise(missing_.id(group), counts_[group]);
        continue;
      }
      const Index row = records.insert(missing_.id(group), step);
      missing_.for_each_position(group, [&](Index i) { rows_[missing_positions_[i]] = row; });
    }
  }

 private:
  /// Returns how many keys reach the threshold.
  Index count_sightings(const Sightings& sightings, const std::int64_t* times) const {
    constexpr Index ahead = 16;
    Index admitted = 0;
    for (Index group = 0; group < missing_.size(); ++group) {
      if (group + ahead < missing_.size()) sightings.prefetch_key(missing_.id(group + ahead));
      std::int64_t count = sightings.count(missing_.id(group));
      missing_.for_each_position(group, [&](Index i) { count += times != nullptr ? times[missing_positions_[i]] : 1; });
      counts_[group] = count;
      if (count >= threshold_) ++admitted;
    }
    return admitted;
  }

  std::int64_t threshold_ = 1;
  Index new_keys_ = 0;
  Index* rows_ = nullptr;
  Index* missing_positions_ = nullptr;
  IdGroups missing_;
  std::int64_t* counts_ = nullptr;  // of each missing key, this batch included
};

}  // namespace trainkern::detail
