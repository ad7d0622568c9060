#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "trainkern/sparse/cpu/hash_records.hpp"

namespace trainkern::detail {

/// Erases the oldest keys of some records. It reads only the groups of rows that AgeBounds points to, and cannot fail.
///
/// A group is read either for a key that goes, or because a key has been touched since the group was last read. Groups
/// go through in rounds, so that their cache misses overlap.
class Eviction {
 public:
  explicit Eviction(HashRecords& records) : records_(records), bounds_(records.age_bounds()) {}

  /// The keys that were last touched before `step`, in the order of their rows.
  void erase_before(std::int64_t step) {
    while ((group_count_ = bounds_.take_before(step, groups_)) > 0) {
      for (const Index group : taken_groups()) prefetch_group(group);
      find_victims([step](const Age& age) { return age.step < step; });
      finish_round();
    }
  }

  /// The first `count` keys in the order of Age.
  void erase_oldest(Index count) {
    while (count > 0 && bounds_.least() != AgeBounds::none) {
      const auto wanted = std::min(static_cast<std::size_t>(count), groups_.size());
      for (group_count_ = 0; group_count_ < wanted && bounds_.least() != AgeBounds::none; ++group_count_) {
        groups_[group_count_] = bounds_.take_least();
        prefetch_group(groups_[group_count_]);
      }
      find_victims([others = bounds_.least()](const Age& age) { return !(others < age); });
      std::sort(victims_.data(), victims_.data() + victim_count_);
      victim_count_ = std::min(victim_count_, static_cast<std::size_t>(count));
      count -= static_cast<Index>(victim_count_);
      finish_round();
    }
  }

  /// The work so far.
  [[nodiscard]] Index groups_read() const { return groups_read_; }

 private:
  static constexpr std::size_t round_groups = 32;

  [[nodiscard]] std::span<const Index> taken_groups() const { return {groups_.data(), group_count_}; }
  static Range rows_of(Index group) { return {group * AgeBounds::group_rows, (group + 1) * AgeBounds::group_rows}; }

  void prefetch_group(Index group) const {
    records_.for_each_head(rows_of(group), [](const RecordHead* head) {
      prefetch(&head->last_touched);
      prefetch(&head->key);
    });
  }

  template <class Goes>
  void find_victims(const Goes& goes) {
    victim_count_ = 0;
    for (const Index group : taken_groups()) {
      records_.for_each_head(rows_of(group), [&](const RecordHead* head) {
        if (!goes(head->age())) return;
        victims_[victim_count_++] = head->age();
        records_.prefetch_slot(head->key);
      });
    }
    groups_read_ += static_cast<Index>(group_count_);
  }

  /// Erases the victims, and gives the groups back.
  void finish_round() {
    const std::span<const Age> victims(victims_.data(), victim_count_);
    for (const Age& victim : victims) records_.prefetch_neighbours(victim.key);
    for (const Age& victim : victims) records_.erase(victim.key);
    for (const Index group : taken_groups()) {
      Age least = AgeBounds::none;
      records_.for_each_head(rows_of(group), [&](const RecordHead* head) { least = std::min(least, head->age()); });
      bounds_.lower(group, least);
    }
  }

  HashRecords& records_;
  AgeBounds& bounds_;
  std::array<Index, round_groups> groups_ = {};
  std::array<Age, round_groups* AgeBounds::group_rows> victims_ = {};
  std::size_t group_count_ = 0, victim_count_ = 0;
  Index groups_read_ = 0;
};

}  // namespace trainkern::detail
