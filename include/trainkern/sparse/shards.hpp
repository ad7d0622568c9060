#pragma once

// Which rank owns a key. Checkpoints depend on it, so it never changes.

#include <cstdint>

#include "trainkern/core/key_index.hpp"

namespace trainkern::detail {

/// A key's share is a 32-bit hash, and the ranks own equal ranges of its values. It is independent of the hash that
/// tables use, or else the keys of one rank would crowd into a part of its index.
constexpr std::uint64_t share_of(std::int64_t key) { return hash_key(key ^ 0x5851F42D4C957F2D) >> 32; }
constexpr int owner_of_share(std::uint64_t share, int ranks) {
  return static_cast<int>(share * static_cast<std::uint64_t>(ranks) >> 32);
}
constexpr int owner_of(std::int64_t key, int ranks) { return owner_of_share(share_of(key), ranks); }

/// One of the parts of a table. The default is the whole.
struct Shard {
  int rank = 0, ranks = 1;

  bool operator==(const Shard&) const = default;

  [[nodiscard]] bool owns(std::int64_t key) const { return owner_of(key, ranks) == rank; }

  /// The ranks that have keys in common with this shard, if the table is split among `other_ranks` instead.
  [[nodiscard]] Range overlapping(int other_ranks) const {
    const auto first_share = [&](Index of_rank) { return static_cast<std::uint64_t>(ceil_div(of_rank << 32, ranks)); };
    return {owner_of_share(first_share(rank), other_ranks),
            owner_of_share(first_share(Index{rank} + 1) - 1, other_ranks) + 1};
  }

  /// Whether `other` owns every key of this shard.
  [[nodiscard]] bool lies_within(const Shard& other) const {
    const Range owners = overlapping(other.ranks);
    return owners.begin == other.rank && owners.size() == 1;
  }
};

}  // namespace trainkern::detail
