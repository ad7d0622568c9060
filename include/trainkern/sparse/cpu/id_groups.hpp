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
  void allocate(Arena& arena, Index count) {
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
    const auto id_at = [ids](Index i) { return static_cast<std::int64_t>(ids[i]); };
    const Filter filter(filter_, unique ? 1 : filter_size(count));
    const Index repeats = unique ? 0 : filter.mark_all(id_at, count);
    const Index slot_count = 2 * slots_for_keys(std::min(2 * repeats, count));
    std::fill_n(slots_, slot_count, std::uint64_t{0});
    KeyIndex latest(slots_, slot_count);

    size_ = 0;
    for (Index base = 0; base < count; base += 64) {
      const Index block = std::min<Index>(64, count - base);
      std::uint64_t firsts = 0, suspects = 0;  // a bit for each position
      for (Index i = base + block - 1; i >= base; --i) {
        firsts = 2 * firsts + (keep(id_at(i)) ? 1 : 0);
        suspects = 2 * suspects + filter.repeated(id_at(i));
        next_[i] = no_row;
      }
      for (suspects &= firsts; suspects != 0; suspects &= suspects - 1) {
        const Index i = base + std::countr_zero(suspects);
        const Index previous = latest.exchange(id_at(i), i, id_at);
        if (previous == no_row) continue;
        next_[previous] = i;
        firsts ^= std::uint64_t{1} << (i - base);
      }
      Index size = size_;
      for (; firsts != 0; firsts &= firsts - 1) {
        const Index i = base + std::countr_zero(firsts);
        ids_[size] = id_at(i);
        first_[size++] = i;
      }
      size_ = size;
    }
  }

  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] const std::int64_t* ids() const { return ids_; }
  [[nodiscard]] std::int64_t id(Index group) const { return ids_[group]; }
  [[nodiscard]] Index first(Index group) const { return first_[group]; }
  [[nodiscard]] Index next(Index position) const { return next_[position]; }

 private:
  /// Four cells a byte. Each has a bit for "seen" and, above it, one for "seen again". A cheap hash will do,
  /// since a collision costs only a search in the exact index.
  class Filter {
   public:
    /// size is a power of two.
    Filter(std::uint8_t* bytes, Index size)
        : bytes_(bytes), shift_(62 - std::countr_zero(static_cast<std::uint64_t>(size))) {
      std::fill_n(bytes, size, std::uint8_t{0});
    }

    /// Returns how many ids found their cell seen.
    template <class IdAt>
    [[nodiscard]] Index mark_all(const IdAt& id_at, Index count) const {
      Index repeats = 0;
      // Four hashes come before their stores: where speculative store bypass is off, as in many virtual
      // machines, a load waits for the addresses of earlier stores.
      for (Index i = 0; i + 4 <= count; i += 4) {
        const std::uint64_t a = cell(id_at(i)), b = cell(id_at(i + 1)), c = cell(id_at(i + 2)), d = cell(id_at(i + 3));
        repeats += mark(a) + mark(b) + mark(c) + mark(d);
      }
      for (Index rest = count % 4; rest > 0; --rest) repeats += mark(cell(id_at(count - rest)));
      return repeats;
    }

    [[nodiscard]] unsigned repeated(std::int64_t id) const {
      const std::uint64_t seen_again_bit = cell(id) % 4 * 2 + 1;
      return bytes_[cell(id) / 4] >> seen_again_bit & 1U;
    }

   private:
    [[nodiscard]] std::uint64_t cell(std::int64_t id) const {
      return static_cast<std::uint64_t>(id) * 0x9E3779B97F4A7C15 >> shift_;
    }

    [[nodiscard]] Index mark(std::uint64_t cell) const {
      const unsigned byte = bytes_[cell / 4];
      const unsigned seen = 1U << cell % 4 * 2;
      const unsigned seen_again = (byte & seen) << 1;
      bytes_[cell / 4] = static_cast<std::uint8_t>(byte | seen | seen_again);
      return (byte & seen) != 0 ? 1 : 0;
    }

    std::uint8_t* bytes_;
    int shift_;
  };

  static Index filter_size(Index count) {
    return 4 * static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(count)));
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
