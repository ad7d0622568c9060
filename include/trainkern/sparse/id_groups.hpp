#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "trainkern/core/key_index.hpp"
#include "trainkern/core/workspace.hpp"

namespace trainkern::detail {

/// The positions of a batch, grouped by id, in scratch memory.
///
/// Group g has the id id(g). Its positions, in input order, are first(g), next(first(g)), ... until no_row.
/// Groups stand in order of their first positions.
class IdGroups {
 public:
  /// Takes room for a batch of `count` ids, whatever their values.
  void carve(Arena& arena, Index count) {
    ids_ = arena.take<std::int64_t>(count);
    first_ = arena.take<Index>(count);
    next_ = arena.take<Index>(count);
    filter_ = arena.take<std::uint8_t>(filter_size(count));
    slots_ = arena.take<std::uint64_t>(2 * slots_for_keys(count));
  }

  /// Groups the ids for which keep(id) holds. `unique` promises that they differ.
  ///
  /// Most ids of a large table come once, and a filter that fits in the cache proves that for about nine in
  /// ten of them. Only the rest go through the exact index, whose branches the CPU cannot predict.
  template <class Id, class Keep>
  void group(const Id* ids, Index count, const Keep& keep, bool unique = false) {
    if (unique) return list(ids, count, [&](Index, std::int64_t id) { return keep(id); });
    const Filter filter{filter_, static_cast<std::uint64_t>(filter_size(count) - 1)};
    std::fill_n(filter_, filter_size(count), std::uint8_t{0});
    Index repeats = 0;
    for (Index i = 0; i < count; ++i) repeats += filter.mark(static_cast<std::int64_t>(ids[i])) ? 1 : 0;

    const Index slot_count = 2 * slots_for_keys(std::min(2 * repeats, count));
    std::fill_n(slots_, slot_count, std::uint64_t{0});
    KeyIndex latest(slots_, slot_count);
    const auto id_at = [ids](Index i) { return static_cast<std::int64_t>(ids[i]); };
    list(ids, count, [&](Index i, std::int64_t id) {
      if (!keep(id)) return false;
      if (!filter.repeated(id)) return true;
      const Index previous = latest.exchange(id, i, id_at);
      if (previous != no_row) next_[previous] = i;
      return previous == no_row;
    });
  }

  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] const std::int64_t* ids() const { return ids_; }
  [[nodiscard]] std::int64_t id(Index group) const { return ids_[group]; }
  [[nodiscard]] Index first(Index group) const { return first_[group]; }
  [[nodiscard]] Index next(Index position) const { return next_[position]; }

 private:
  /// Four cells a byte. Each has a bit for "seen" and, above it, one for "seen again".
  struct Filter {
    std::uint8_t* bytes;
    std::uint64_t mask;

    /// Whether the id's cell had been seen.
    [[nodiscard]] bool mark(std::int64_t id) const {
      const std::uint64_t hash = hash_key(id);
      std::uint8_t& byte = bytes[(hash >> 24) & mask];
      const unsigned seen = seen_bit(hash), found = byte & seen;
      byte = static_cast<std::uint8_t>(byte | seen | found << 1);
      return found != 0;
    }
    [[nodiscard]] bool repeated(std::int64_t id) const {
      const std::uint64_t hash = hash_key(id);
      return (bytes[(hash >> 24) & mask] & seen_bit(hash) << 1) != 0;
    }
    static unsigned seen_bit(std::uint64_t hash) { return 1U << (hash >> 62 << 1); }
  };

  static Index filter_size(Index count) {
    return 4 * static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(count)));
  }

  template <class Id, class StartsGroup>
  void list(const Id* ids, Index count, const StartsGroup& starts_group) {
    Index size = 0;
    for (Index i = 0; i < count; ++i) {
      const auto id = static_cast<std::int64_t>(ids[i]);
      next_[i] = no_row;
      ids_[size] = id;
      first_[size] = i;
      size += starts_group(i, id) ? 1 : 0;
    }
    size_ = size;
  }

  std::int64_t* ids_ = nullptr;
  Index* first_ = nullptr;
  Index* next_ = nullptr;
  std::uint8_t* filter_ = nullptr;
  std::uint64_t* slots_ = nullptr;
  Index size_ = 0;
};

inline constexpr auto any_id = [](std::int64_t /*id*/) { return true; };

}  // namespace trainkern::detail
