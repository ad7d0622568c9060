#pragma once

// Which keys of a checkpoint a hash table takes, and whether the files at hand have them all.

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "trainkern/module/state/access.hpp"
#include "trainkern/sparse/shards.hpp"

namespace trainkern::detail {

/// The name of the tensor that marks a table as a shard. It holds the shard's rank, and the number of ranks.
inline constexpr const char* shard_mark = "__shard__";

/// The keys that one table takes from a checkpoint, file by file, in the order of their rows there.
class StoredKeys {
 public:
  struct File {
    StateReader reader;
    std::vector<bool> taken = {};                                ///< For each of its rows, whether this table takes it.
    std::optional<Shard> mark = {};                              ///< From its shard_mark, if it has one.
    std::uint64_t least_share = UINT64_MAX, greatest_share = 0;  ///< The range of share_of over all its keys.

    [[nodiscard]] bool keys_lie_in(const Shard& shard) const {
      return taken.empty() || (owner_of_share(least_share, shard.ranks) == shard.rank &&
                               owner_of_share(greatest_share, shard.ranks) == shard.rank);
    }
  };

  /// `shard` is absent for a table that is not spread over ranks.
  explicit StoredKeys(const std::optional<Shard>& shard) : own_(shard.value_or(Shard{})), sharded_(shard.has_value()) {}

  /// False, with the fault noted, if a file has no keys, or if keys would be lost.
  bool read(const StateReader& reader) {
    if (!add_file(reader)) return false;
    const std::optional<Shard>& in_set = StateAccess::plan(reader).place_in_set;
    const std::optional<Shard> mark = files.front().mark;
    if (in_set && (!mark || mark == in_set)) return add_other_ranks(*in_set);
    if (has_all_our_keys(files.front())) return true;

    const std::string whose =
        mark ? "rank " + std::to_string(mark->rank) + " of " + std::to_string(mark->ranks) : "one rank";
    reader.refuse("keys",
                  "are only those of " + whose + ", so others would be lost: save such a table with save_sharded");
    return false;
  }

  std::vector<File> files;
  Buffer<std::int64_t> keys;

 private:
  /// Adds the other files of a set from save_sharded that have keys of ours.
  ///
  /// A set may also hold a table that each rank has for itself, and only shards are joined. Files of release 1.0 have
  /// no marks, so a shard there is recognised by its keys.
  bool add_other_ranks(const Shard& first) {
    const auto is_shard = [&](const File& file, int rank) {
      return file.mark || sharded_ || file.keys_lie_in({.rank = rank, .ranks = first.ranks});
    };
    if (!is_shard(files.front(), first.rank)) return true;
    const Index keys_of_first = keys.size();
    const Range ranks = own_.overlapping(first.ranks);
    for (auto rank = static_cast<int>(ranks.begin); rank < ranks.end; ++rank) {
      if (rank == first.rank) continue;
      const StateReader reader = StateAccess::of_rank(files.front().reader, rank);
      const bool has_table = reader.contains("keys");
      if (has_table && !add_file(reader)) return false;
      if (has_table && is_shard(files.back(), rank)) continue;
      if (files.front().mark || sharded_) {
        reader.refuse("keys", "is missing from the file of rank " + std::to_string(rank));
        return false;
      }
      files.erase(files.begin() + 1, files.end());
      keys.resize(keys_of_first);
      break;
    }
    return true;
  }

  [[nodiscard]] bool has_all_our_keys(const File& file) const {
    if (file.mark) return own_.lies_within(*file.mark);
    return !is_unmarked_shard(file);
  }

  /// Whether a file without a mark is evidently a shard. A load that is not strict may take one.
  ///
  /// A shard's keys lie within half of the 2^32 shares. For 128 keys of a whole table, that chance is below 2^-120.
  [[nodiscard]] bool is_unmarked_shard(const File& file) const {
    constexpr std::size_t least_keys = 128;
    constexpr std::uint64_t half_of_the_shares = std::uint64_t{1} << 31;
    const bool in_one_half =
        file.taken.size() >= least_keys && file.greatest_share - file.least_share < half_of_the_shares;
    const bool may_be_own = own_.ranks > 1 && keys.size() > 0;
    return in_one_half && !may_be_own && StateAccess::plan(file.reader).strict;
  }

  bool add_file(const StateReader& reader) {
    const auto stored = reader.find<std::int64_t>("keys", {any_size});
    File file{.reader = reader};
    if (!read_mark(file) || !stored) return false;

    const Index first = keys.size();
    keys.reserve_exactly(files.empty() ? stored->rows() : 0);
    keys.resize(first + stored->rows());
    stored->read_rows(0, stored->rows(), keys.data() + first);
    file.taken.resize(static_cast<std::size_t>(stored->rows()));
    Index end = first;
    for (Index row = 0; row < stored->rows(); ++row) {
      const std::int64_t key = keys[first + row];
      file.least_share = std::min(file.least_share, share_of(key));
      file.greatest_share = std::max(file.greatest_share, share_of(key));
      // A key that was put into another rank's shard is never looked up there.
      if (!own_.owns(key) || (file.mark && !file.mark->owns(key))) continue;
      file.taken[static_cast<std::size_t>(row)] = true;
      keys[end++] = key;
    }
    keys.resize(end);
    files.push_back(std::move(file));
    return true;
  }

  static bool read_mark(File& file) {
    if (!file.reader.contains(shard_mark)) return true;
    const auto stored = file.reader.find<std::int64_t>(shard_mark, {2});
    std::array<std::int64_t, 2> place{};
    if (stored) stored->read_rows(0, 2, place.data());
    const auto [rank, ranks] = place;
    if (rank < 0 || rank >= ranks || ranks > INT_MAX) {
      file.reader.refuse(shard_mark, "must be a rank and a larger number of ranks");
      return false;
    }
    file.mark = Shard{.rank = static_cast<int>(rank), .ranks = static_cast<int>(ranks)};
    return true;
  }

  Shard own_;
  bool sharded_;
};

}  // namespace trainkern::detail
