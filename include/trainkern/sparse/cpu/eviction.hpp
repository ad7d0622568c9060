#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "trainkern/sparse/cpu/hash_records.hpp"

namespace trainkern::detail {

/// Erases the oldest keys of some records. It reads only the groups of rows that AgeBounds points to.
///
/// A group is read either for a key that is evicted, or because a key has been touched since the group was last read.
/// Groups go through in rounds, so that their cache misses overlap.
template <class = void>  // so that only a program with a hash table compiles it
class Eviction {
 public:
  explicit Eviction(HashRecords& records) : records_(records), bounds_(records.age_bounds()) {}

  /// The keys that were last touched before `step`, in the order of their rows. It cannot fail.
  void erase_before(std::int64_t step) {
    while ((group_count_ = bounds_.take_before(step, groups_)) > 0) {
      for (const Index group : taken_groups()) prefetch_group(group);
      find_victims([step](const Age& age) { return age.step < step; });
      finish_round();
    }
  }

  /// The first `count` keys in the order of Age. It cannot fail.
  void erase_oldest(Index count) {
    while (count > 0 && bounds_.least() != AgeBounds::none) {
      const auto wanted = std::min(static_cast<std::size_t>(count), groups_.size());
      group_count_ = bounds_.take_least({groups_.data(), wanted});
      for (const Index group : taken_groups()) prefetch_group(group);
      find_victims([others = bounds_.least()](const Age& age) { return !(others < age); });
      std::sort(victims_.data(), victims_.data() + victim_count_);
      victim_count_ = std::min(victim_count_, static_cast<std::size_t>(count));
      count -= static_cast<Index>(victim_count_);
      finish_round();
    }
  }

  /// The same. Where most groups would be read anyway, it sorts the ages of all keys, which is faster but can fail for
  /// want of memory, with nothing changed.
  void erase_many_oldest(Index count) {
    if (count * AgeBounds::group_rows < records_.size() || count == 0) return erase_oldest(count);
    Buffer<Age> ages;
    ages.resize_for_overwrite(records_.size());
    Age* end = ages.data();
    records_.for_each_head({0, records_.row_limit()}, [&](const RecordHead* head) { *end++ = head->age(); });
    std::nth_element(ages.data(), ages.data() + count, end);
    std::sort(ages.data(), ages.data() + count);
    for (std::span<const Age> rest(ages.data(), ages.data() + count); !rest.empty();) {
      const std::span<const Age> victims = rest.first(std::min(rest.size(), round_groups));
      for (const Age& victim : victims) records_.prefetch_slot(victim.key);
      erase(victims);
      rest = rest.subspan(victims.size());
    }
  }

  /// For tests: how many groups it has read so far.
  [[nodiscard]] Index groups_read() const { return groups_read_; }

 private:
  static constexpr std::size_t round_groups = AgeBounds::most_taken;

  [[nodiscard]] std::span<const Index> taken_groups() const { return {groups_.data(), group_count_}; }
  static Range rows_of(Index group) { return {group * AgeBounds::group_rows, (group + 1) * AgeBounds::group_rows}; }

  void prefetch_group(Index group) const {
    records_.for_each_head(rows_of(group), [](const RecordHead* head) {
      prefetch(&head->last_touched);
      prefetch(&head->key);
    });
  }

  template <class IsVictim>
  void find_victims(const IsVictim& is_victim) {
    victim_count_ = 0;
    for (const Index group : taken_groups()) {
      records_.for_each_head(rows_of(group), [&](const RecordHead* head) {
        if (!is_victim(head->age())) return;
        victims_[victim_count_++] = head->age();
        records_.prefetch_slot(head->key);
      });
    }
    groups_read_ += static_cast<Index>(group_count_);
  }

  /// The victims' slots in the index should have been prefetched.
  void erase(std::span<const Age> victims) {
    for (const Age& victim : victims) records_.prefetch_neighbours(victim.key);
    for (const Age& victim : victims) records_.erase(victim.key);
  }

  /// Erases the victims, and gives the taken groups their exact bounds.
  void finish_round() {
    erase({victims_.data(), victim_count_});
    for (const Index group : taken_groups()) {
      Age least = AgeBounds::none;
      records_.for_each_head(rows_of(group), [&](const RecordHead* head) { least = std::min(least, head->age()); });
      bounds_.lower(group, least);
    }
  }

  HashRecords& records_;
  AgeBounds& bounds_;
  std::array<Index, round_groups> groups_;
  std::array<Age, round_groups * AgeBounds::group_rows> victims_;
  std::size_t group_count_ = 0, victim_count_ = 0;
  Index groups_read_ = 0;
};

}  // namespace trainkern::detail
