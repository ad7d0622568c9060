#pragma once

#include <atomic>
#include <bit>
#include <cstdint>

#include "trainkern/core/types.hpp"

namespace trainkern::detail {

/// The id of no row, and the answer of a search that finds nothing.
inline constexpr Index no_row = -1;

/// SplitMix64's finaliser. Each bit of the key reaches each bit of the hash, so patterns in keys cost nothing.
constexpr std::uint64_t hash_key(std::int64_t key) {
  auto x = static_cast<std::uint64_t>(key);
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// Relaxed atomic access to a plain word. libc++ has had std::atomic_ref only since version 19.
#if defined(__cpp_lib_atomic_ref)
inline std::uint64_t load_atomically(std::uint64_t& word) {
  return std::atomic_ref(word).load(std::memory_order_relaxed);
}
inline bool replace_atomically(std::uint64_t& word, std::uint64_t& expected, std::uint64_t value) {
  return std::atomic_ref(word).compare_exchange_weak(expected, value, std::memory_order_relaxed);
}
#else
inline std::uint64_t load_atomically(std::uint64_t& word) { return __atomic_load_n(&word, __ATOMIC_RELAXED); }
inline bool replace_atomically(std::uint64_t& word, std::uint64_t& expected, std::uint64_t value) {
  return __atomic_compare_exchange_n(&word, &expected, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}
#endif

/// Maps 64-bit keys to entry numbers, by linear probing in slots that the caller owns. Zeroed slots are empty.
///
/// The keys stay with the caller, whose key_of(entry) gives them. A slot holds the entry and 24 bits of the hash, so a
/// search hardly ever asks for any key but the right one. Slot is const for an index that is only read.
template <class Slot>
class KeyIndex {
  static constexpr int entry_bits = 40;
  static constexpr std::uint64_t entry_mask = (std::uint64_t{1} << entry_bits) - 1;

 public:
  /// count is a result of slots_for_keys.
  KeyIndex(Slot* slots, Index count) : slots_(slots), mask_(static_cast<std::uint64_t>(count - 1)) {}

  /// The key's entry, or no_row.
  template <class KeyOf>
  [[nodiscard]] Index find(std::int64_t key, const KeyOf& key_of) const {
    return entry_in(slots_[locate(key, key_of)]);
  }

  /// The key's entry. A new key gets `entry`.
  template <class KeyOf>
  Index find_or_add(std::int64_t key, Index entry, const KeyOf& key_of) {
    Slot& slot = slots_[locate(key, key_of)];
    if (slot == 0) slot = pack(key, entry);
    return entry_in(slot);
  }

  /// find_or_add for many threads at once: a key keeps the least entry that it is offered. Returns the key's slot.
  template <class KeyOf>
  Index offer(std::int64_t key, Index entry, const KeyOf& key_of) const {
    const std::uint64_t offered = pack(key, entry);
    for (std::uint64_t at = hash_key(key) & mask_;; at = (at + 1) & mask_) {
      std::uint64_t held = load_atomically(slots_[at]);
      // The slots have the same hash bits if they differ only within entry_mask.
      const auto holds_key = [&] { return (held ^ offered) <= entry_mask && key_of(entry_in(held)) == key; };
      while (held == 0 || holds_key()) {
        const bool held_is_less = held != 0 && held <= offered;
        if (held_is_less || replace_atomically(slots_[at], held, offered)) return static_cast<Index>(at);
      }
    }
  }
  [[nodiscard]] Index entry_at(Index slot) const { return entry_in(slots_[slot]); }
  void set_entry(Index slot, Index entry) const {
    slots_[slot] = (slots_[slot] & ~entry_mask) | static_cast<std::uint64_t>(entry + 1);
  }

  /// For a key that is known to be new.
  void add(std::int64_t key, Index entry) {
    slots_[probe(key, [](Index) { return false; })] = pack(key, entry);
  }

  /// Returns the entry that the key had, or no_row. Later slots move up, so no tombstone slows later searches.
  template <class KeyOf>
  Index erase(std::int64_t key, const KeyOf& key_of) {
    std::uint64_t gap = locate(key, key_of);
    const Index erased = entry_in(slots_[gap]);
    if (erased == no_row) return no_row;
    for (std::uint64_t at = (gap + 1) & mask_; slots_[at] != 0; at = (at + 1) & mask_) {
      const std::uint64_t from_home = (at - hash_key(key_of(entry_in(slots_[at])))) & mask_;
      const std::uint64_t from_gap = (at - gap) & mask_;
      if (from_home < from_gap) continue;  // its search starts after the gap, so it must stay
      slots_[gap] = slots_[at];
      gap = at;
    }
    slots_[gap] = 0;
    return erased;
  }

  /// What to prefetch: the slot where a search starts, and then the entry that it will most likely find.
  [[nodiscard]] Slot* home(std::int64_t key) const { return slots_ + (hash_key(key) & mask_); }
  [[nodiscard]] Index guess(std::int64_t key) const {
    return entry_in(slots_[probe(key, [](Index) { return true; })]);
  }
  /// Calls visit(entry) for each entry whose key erase(key) may read, so that the caller can prefetch them.
  template <class Visit>
  void for_each_neighbour(std::int64_t key, const Visit& visit) const {
    for (std::uint64_t at = hash_key(key) & mask_; slots_[at] != 0; at = (at + 1) & mask_) visit(entry_in(slots_[at]));
  }

 private:
  static Index entry_in(std::uint64_t slot) { return static_cast<Index>(slot & entry_mask) - 1; }
  static std::uint64_t pack(std::int64_t key, Index entry) {
    return (hash_key(key) & ~entry_mask) | static_cast<std::uint64_t>(entry + 1);
  }

  /// The first slot on the key's path that is empty, or has its hash bits and an entry that `accept` takes.
  template <class Accept>
  [[nodiscard]] std::uint64_t probe(std::int64_t key, const Accept& accept) const {
    const std::uint64_t hash = hash_key(key);
    for (std::uint64_t at = hash & mask_;; at = (at + 1) & mask_) {
      const std::uint64_t slot = slots_[at];
      if (slot == 0) return at;
      const bool same_hash_bits = (slot ^ hash) <= entry_mask;
      if (same_hash_bits && accept(entry_in(slot))) return at;
    }
  }

  template <class KeyOf>
  [[nodiscard]] std::uint64_t locate(std::int64_t key, const KeyOf& key_of) const {
    return probe(key, [&](Index entry) { return key_of(entry) == key; });
  }

  Slot* slots_;
  std::uint64_t mask_;
};

/// The slots of a KeyIndex for up to `keys` keys: a power of two, at most three quarters full.
inline Index slots_for_keys(Index keys) {
  constexpr Index most = (Index{1} << 40) - 1;
  if (keys > most) fail("trainkern", "cannot index ", keys, " keys; the limit is ", most);
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(keys + keys / 3 + 1)));
}

}  // namespace trainkern::detail
