#pragma once

// How the equal ids of one batch find each other.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <utility>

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

/// Splits a list of ids into groups of equal ones, in order of their first entries. Each group is a chain of entries.
///
/// One pass chains the entries of each bucket of a hash, and a second takes the other ids out of each chain. Neither
/// branches on whether an id repeats, which a CPU could not foresee in a skewed batch.
class IdChains {
 public:
  static constexpr Position end = 0x7FFFFFFF;

  /// A power of two, which leaves most buckets empty.
  static Index buckets_for(Index count) {
    return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(buckets_per_id * std::max<Index>(count, 1))));
  }

  /// A power of two, whose buckets take at most half of the second-level cache.
  static Index buckets_that_fit_cache() {
    return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(level2_bytes() / 2 / size_of<Position>)));
  }

  IdChains() = default;

  /// `links` and `firsts` have an element for each id. Either link() or make_singletons() comes next.
  IdChains(const std::int64_t* ids, Index count, Position* links, Position* firsts)
      : ids_(ids), count_(count), links_(links), firsts_(firsts) {}

  /// Makes each entry a group of its own, for ids that are known to differ.
  void make_singletons() {
    fill_elements(links_, count_, end);
    std::iota(firsts_, firsts_ + count_, Position{0});
    groups_ = count_;
  }

  /// `buckets` is scratch for this call. Its size is any power of two from 2 on.
  TRAINKERN_DETAIL_NOINLINE void link(Position* buckets, Index bucket_count) {
    chain_buckets(buckets, bucket_count);
    groups_ = 0;
    for (Index first = 0; first < count_; first += block) {
      const Range entries{first, std::min(first + block, count_)};
      separate_ids(entries);
      list_groups(entries);
    }
  }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE Index groups() const { return groups_; }
  /// A group's first entry.
  [[nodiscard]] TRAINKERN_DETAIL_INLINE Position first(Index group) const { return firsts_[group]; }
  /// The next entry of the same group, in input order, or `end`.
  [[nodiscard]] TRAINKERN_DETAIL_INLINE Position next(Position entry) const { return links_[entry] & ~repeat_bit; }

 private:
  static constexpr Index buckets_per_id = 4;
  static constexpr Index block = 64;  // of entries
  static constexpr Position repeat_bit = 0x80000000;

  void chain_buckets(Position* buckets, Index bucket_count) const {
    fill_elements(buckets, bucket_count, end);
    const int shift = 64 - std::countr_zero(static_cast<std::uint64_t>(bucket_count));
    const std::int64_t* const ids = ids_;
    Position* const links = links_;
    const auto head_of = [=](Index entry) { return buckets + (merge_hash(ids[entry]) >> shift); };
    const auto prepend = [=](Position* head, Index entry) {
      links[entry] = std::exchange(*head, static_cast<Position>(entry));
    };
    // Some hashes come before their stores: where speculative store bypass is off, as in many virtual machines, a load
    // waits for the addresses of earlier stores.
    constexpr Index at_once = 4;
    Index last = count_ - 1;
    for (; last + 1 >= at_once; last -= at_once) {
      Position* heads[at_once];
      TRAINKERN_DETAIL_UNROLL
      for (Index k = 0; k < at_once; ++k) heads[k] = head_of(last - k);
      TRAINKERN_DETAIL_UNROLL
      for (Index k = 0; k < at_once; ++k) prepend(heads[k], last - k);
    }
    for (; last >= 0; --last) prepend(head_of(last), last);
  }

  /// Links each entry to the next with its id, and marks that one. The links after it are still those of the buckets.
  void separate_ids(Range entries) const {
    const std::int64_t* const ids = ids_;
    Position* const links = links_;
    std::uint64_t chained = 0;  // a bit for each entry that has a follower in its bucket
    static_assert(block <= 64);
    for (Index i = entries.end - 1; i >= entries.begin; --i)
      chained = 2 * chained + (next(static_cast<Position>(i)) != end ? 1 : 0);
    for (; chained != 0; chained &= chained - 1) {
      const auto entry = static_cast<Position>(entries.begin + std::countr_zero(chained));
      Position follower = next(entry);
      if (ids[follower] != ids[entry]) {
        do {
          follower = next(follower);
        } while (follower != end && ids[follower] != ids[entry]);
        links[entry] = (links[entry] & repeat_bit) | follower;
        if (follower == end) continue;
      }
      links[follower] |= repeat_bit;
    }
  }

  void list_groups(Range entries) {
    const Position* const links = links_;
    Position* next_first = firsts_ + groups_;
    for (Index i = entries.begin; i < entries.end; ++i) {
      const bool is_first = (links[i] & repeat_bit) == 0;
      *next_first = static_cast<Position>(i);
      next_first += is_first ? 1 : 0;
    }
    groups_ = next_first - firsts_;
  }

  const std::int64_t* ids_ = nullptr;
  Index count_ = 0, groups_ = 0;
  Position* links_ = nullptr;
  Position* firsts_ = nullptr;
};

}  // namespace trainkern::detail
