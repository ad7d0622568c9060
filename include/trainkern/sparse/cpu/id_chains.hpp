#pragma once

// How the equal ids of one batch find each other.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "trainkern/core/elements.hpp"
#include "trainkern/core/key_index.hpp"
#include "trainkern/simd/cache.hpp"

namespace trainkern::detail {

/// A place in a batch of ids.
using Position = std::uint32_t;
inline constexpr Index most_ids = (Index{1} << 31) - 2;

inline void check_id_count(Index count) {
  if (count > most_ids) fail("trainkern", "cannot merge ", count, " ids of one table at once; the limit is ", most_ids);
}

/// Its high bits choose a bucket, and those from bit 24 on a part of a batch. The halves are mixed first, since the
/// product alone would send some evenly spaced keys to a few buckets.
constexpr std::uint64_t merge_hash(std::int64_t id) {
  const auto bits = static_cast<std::uint64_t>(id);
  return (bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15;
}

/// Splits a list of ids into groups of equal ones, in order of their first entries.
///
/// One pass without a branch chains the entries of each bucket of a hash. Most entries are then alone in their chain.
/// The others are told apart a group at a time, which a caller can do while it waits for the rows of earlier groups.
class IdChains {
 public:
  static constexpr Position end = 0x7FFFFFFF;

  /// A power of two, which leaves most buckets empty.
  static Index buckets_for(Index count) {
    return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(buckets_per_id * std::max<Index>(count, 1))));
  }

  /// The number of ids whose buckets take half of the second-level cache.
  static Index ids_that_fit_cache() { return level2_bytes() / 2 / (buckets_per_id * size_of<Position>); }

  IdChains() = default;

  /// `links` has an element for each id. Either link() or leave_apart() comes next.
  IdChains(const std::int64_t* ids, Index count, Position* links) : ids_(ids), count_(count), links_(links) {}

  /// For ids that are known to differ.
  void leave_apart() const { fill_elements(links_, count_, end); }

  /// `buckets` is scratch for this call. Its size is a result of buckets_for, for any number of ids.
  TRAINKERN_DETAIL_NOINLINE void link(Position* buckets, Index bucket_count) const {
    fill_elements(buckets, bucket_count, end);
    const int shift = 64 - std::countr_zero(static_cast<std::uint64_t>(bucket_count));
    const std::int64_t* const ids = ids_;
    Position* const links = links_;
    // A block's hashes come before its stores: where speculative store bypass is off, as in many virtual machines, a
    // load waits for the addresses of earlier stores.
    constexpr Index block = 64;
    for (Index stop = count_; stop > 0; stop -= block) {
      const Index first = std::max<Index>(stop - block, 0);
      Position* heads[block];
      for (Index i = first; i < stop; ++i) heads[i - first] = buckets + (merge_hash(ids[i]) >> shift);
      for (Index i = stop - 1; i >= first; --i) {
        Position* const head = heads[i - first];
        links[i] = *head;
        *head = static_cast<Position>(i);
      }
    }
  }

  /// The first entry of the next group, or `end`. Its other entries follow by next(), in order.
  TRAINKERN_DETAIL_INLINE Position next_group() {
    while (cursor_ < count_ && (links_[cursor_] & repeat_bit) != 0) ++cursor_;
    if (cursor_ == count_) return end;
    const auto first = static_cast<Position>(cursor_++);
    if (links_[first] != end) split_chain(ids_, links_, first);
    return first;
  }

  /// For an entry of a group that next_group() has given.
  [[nodiscard]] TRAINKERN_DETAIL_INLINE Position next(Position entry) const { return links_[entry] & ~repeat_bit; }

 private:
  static constexpr Index buckets_per_id = 4;
  static constexpr Position repeat_bit = 0x80000000;

  /// Makes two chains of the one that starts at `first`: the entries with its id, and the others.
  static void split_chain(const std::int64_t* ids, Position* links, Position first) {
    Position last_equal = first;
    Position last_other = end;
    Position mark = 0;  // of last_equal
    for (Position entry = links[first]; entry != end; entry = links[entry]) {
      if (ids[entry] == ids[first]) {
        links[last_equal] = entry | mark;
        last_equal = entry;
        mark = repeat_bit;
      } else {
        if (last_other != end) links[last_other] = entry;
        last_other = entry;
      }
    }
    links[last_equal] = end | mark;
    if (last_other != end) links[last_other] = end;
  }

  const std::int64_t* ids_ = nullptr;
  Index count_ = 0, cursor_ = 0;
  Position* links_ = nullptr;
};

}  // namespace trainkern::detail
