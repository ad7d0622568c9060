#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "trainkern/core/parallel.hpp"
#include "trainkern/sparse/cpu/id_chains.hpp"

namespace trainkern::detail {

/// Some of a batch's ids, in input order, with their positions in the batch. It has every entry of each of its ids.
struct IdPart {
  const std::int64_t* ids = nullptr;
  const Position* positions = nullptr;
  Position* links = nullptr;  ///< These two are scratch for its IdChains.
  Position* firsts = nullptr;
  Index size = 0;
  Index offset = 0;  ///< The entries of the parts before it.
};

/// A batch's ids, partitioned by their hash. So each part has one owner, which merges and updates without a lock, and a
/// sum runs in input order however many parts there are.
///
/// It is a counting sort, which reads the batch in as many chunks as there are parts: count_chunk() on any threads,
/// then counts_to_offsets() on one, then scatter_chunk() on any.
class IdParts {
 public:
  static constexpr Index most_parts = 256;

  /// Under `unique`, which promises that the ids differ, each chunk is a part.
  void allocate(Arena& arena, Index count, Index parts, bool unique) {
    check_id_count(count);
    count_ = count;
    parts_ = parts;
    unique_ = unique;
    ids_ = arena.take<std::int64_t>(count);
    positions_ = arena.take<Position>(count);
    links_ = arena.take<Position>(count);
    firsts_ = arena.take<Position>(count);
    ranges_ = arena.take<Range>(parts);
    cursors_ = arena.take<Position>(by_hash() ? parts * parts : 0);
  }

  [[nodiscard]] Index parts() const { return parts_; }
  [[nodiscard]] bool unique() const { return unique_; }
  /// If false, each chunk is a part, and only scatter_chunk() has work to do.
  [[nodiscard]] bool by_hash() const { return parts_ > 1 && !unique_; }

  /// The batch is the ids for which keep(id) holds.
  template <class Id, class Keep>
  void count_chunk(Index chunk, const Id* ids, Keep keep) const {
    if (!by_hash()) return;
    const Range range = split(count_, parts_, chunk);
    const auto parts = static_cast<std::uint64_t>(parts_);
    Position counts[most_parts]{};
    for (Index i = range.begin; i < range.end; ++i) {
      const auto id = static_cast<std::int64_t>(ids[i]);
      if (keep(id)) ++counts[part_of(id, parts)];
    }
    std::copy_n(counts, parts_, cursors_ + chunk * parts_);
  }

  /// Turns the counts into the places where each chunk's entries go.
  void counts_to_offsets() const {
    if (!by_hash()) return;
    Position next = 0;
    for (Index part = 0; part < parts_; ++part) {
      const Index begin = next;
      for (Index chunk = 0; chunk < parts_; ++chunk) next += std::exchange(cursors_[chunk * parts_ + part], next);
      ranges_[part] = {begin, next};
    }
  }

  template <class Id, class Keep>
  void scatter_chunk(Index chunk, const Id* ids, Keep keep) const {
    const Range range = split(count_, parts_, chunk);
    if (by_hash()) {
      const auto parts = static_cast<std::uint64_t>(parts_);
      Position cursors[most_parts];
      std::copy_n(cursors_ + chunk * parts_, parts_, cursors);
      copy_kept(range, ids, keep, [&cursors, parts](std::int64_t id) { return cursors[part_of(id, parts)]++; });
    } else {
      Index end = range.begin;
      copy_kept(range, ids, keep, [&end](std::int64_t /*id*/) { return end++; });
      ranges_[chunk] = {range.begin, end};
    }
  }

  [[nodiscard]] IdPart part(Index number) const {
    const Range range = ranges_[number];
    return {.ids = ids_ + range.begin,
            .positions = positions_ + range.begin,
            .links = links_ + range.begin,
            .firsts = firsts_ + range.begin,
            .size = range.size(),
            .offset = range.begin};
  }

 private:
  /// Scales bits 24 to 39 of the hash to [0, parts).
  static std::uint64_t part_of(std::int64_t id, std::uint64_t parts) {
    return (merge_hash(id) >> 24 & 0xFFFF) * parts >> 16;
  }

  template <class Id, class Keep, class NextPlace>
  TRAINKERN_DETAIL_INLINE void copy_kept(Range range, const Id* ids, const Keep& keep, NextPlace next_place) const {
    std::int64_t* const kept_ids = ids_;
    Position* const positions = positions_;
    for (Index i = range.begin; i < range.end; ++i) {
      const auto id = static_cast<std::int64_t>(ids[i]);
      if (!keep(id)) continue;
      const auto place = next_place(id);
      kept_ids[place] = id;
      positions[place] = static_cast<Position>(i);
    }
  }

  Index count_ = 0, parts_ = 1;
  bool unique_ = false;
  std::int64_t* ids_ = nullptr;
  Position* positions_ = nullptr;
  Position* links_ = nullptr;
  Position* firsts_ = nullptr;
  Range* ranges_ = nullptr;
  Position* cursors_ = nullptr;  // chunks x parts
};

}  // namespace trainkern::detail
