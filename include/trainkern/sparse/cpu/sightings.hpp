#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "trainkern/core/key_index.hpp"
#include "trainkern/core/row_tracker.hpp"
#include "trainkern/core/views.hpp"
#include "trainkern/simd/cache.hpp"

namespace trainkern::detail {

/// How often keys have been seen lately, in memory of a fixed size: a count-min sketch that ages.
///
/// A key has four cells, all in one block of a cache line, and its count is the least of them. A cell has just the bits
/// that the largest count needs, rounded up to a power of two. Checkpoints hold the words, so the hash and layout never
/// change.
///
/// A cell is high from half the threshold on. Once more than 11 in 32 of a block's cells are high, all its cells are
/// halved. So a new key finds four high cells with a chance of at most (11/32)^4 = 1.4%, and ageing has no state
/// beside the words.
class Sightings {
 public:
  static constexpr Index block_words = 8, block_bytes = 64;
  static constexpr Index most_bytes = block_bytes << 32;
  static constexpr std::int64_t highest_threshold = 65536;

  /// For counts below `threshold`. At 1 there are none to keep.
  Sightings(std::int64_t threshold, Index bytes)
      : words_(words_for(threshold, bytes)),
        cell_bits_(cell_bits_for(threshold)),
        high_(high_for(threshold)),
        even_cell_ones_(~std::uint64_t{0} / ((std::uint64_t{1} << 2 * cell_bits_) - 1)) {}

  static Index words_for(std::int64_t threshold, Index bytes) {
    return threshold > 1 ? bytes / block_bytes * block_words : 0;
  }
  [[nodiscard]] bool has_layout_of(std::int64_t threshold, Index bytes) const {
    return words_.size() == words_for(threshold, bytes) && cell_bits_ == cell_bits_for(threshold);
  }

  void prefetch_key(std::int64_t key) const { prefetch(words_.data() + first_word(hash_of(key))); }

  [[nodiscard]] std::int64_t count(std::int64_t key) const {
    std::uint64_t least = cell_mask();
    for_each_cell(key,
                  [&](Index word, unsigned shift) { least = std::min(least, words_[word] >> shift & cell_mask()); });
    return static_cast<std::int64_t>(least);
  }

  /// Makes the key's count at least this. Returns whether its block has aged for that, which lowers other keys' counts.
  bool raise(std::int64_t key, std::int64_t count) {
    raise_cells(key, count);
    if (static_cast<std::uint64_t>(count) < high_ || !age_if_crowded(first_word(hash_of(key)))) return false;
    raise_cells(key, count);
    return true;
  }

  /// The new threshold must need the same layout.
  void set_threshold(std::int64_t threshold) {
    if (std::exchange(high_, high_for(threshold)) != high_for(threshold)) age_crowded_blocks();
  }

  /// Halves the cells of each crowded block, and returns whether there was one. Call it after merge(): merged counts
  /// can be crowded, and so can a file of release 1.1.
  bool age_crowded_blocks() {
    bool any = false;
    for (Index first = 0; first < words_.size(); first += block_words) any = age_if_crowded(first) || any;
    return any;
  }

  /// Raises each cell of the words from `first` on to that of another table with this layout.
  void merge(Index first, const std::uint64_t* others, Index count) {
    for (Index i = 0; i < count; ++i) {
      std::uint64_t& word = words_[first + i];
      if (word == 0 || cell_bits_ == 1) {
        word |= others[i];
        continue;
      }
      for (unsigned shift = 0; shift < 64; shift += cell_bits_)
        raise_cell(word, shift, others[i] >> shift & cell_mask());
    }
  }

  void clear() {
    words_.zero();
    tracker_.end_watches();
  }

  [[nodiscard]] VectorView<const std::uint64_t> words() const { return {words_.data(), words_.size()}; }
  [[nodiscard]] Index bytes() const { return words_.bytes(); }
  /// Each word is a row.
  [[nodiscard]] RowTracker& tracker() const { return tracker_; }

 private:
  static unsigned cell_bits_for(std::int64_t threshold) {
    return std::bit_ceil(static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(threshold - 1))));
  }

  static std::uint64_t high_for(std::int64_t threshold) { return static_cast<std::uint64_t>(threshold + 1) / 2; }

  /// Independent of the hashes that choose a key's slot and its rank.
  static std::uint64_t hash_of(std::int64_t key) { return hash_key(key ^ 0x2545F4914F6CDD1D); }

  [[nodiscard]] std::uint64_t cell_mask() const { return (std::uint64_t{1} << cell_bits_) - 1; }

  [[nodiscard]] Index first_word(std::uint64_t hash) const {
    const auto blocks = static_cast<std::uint64_t>(words_.size() / block_words);
    return static_cast<Index>((hash >> 32) * blocks >> 32) * block_words;
  }

  /// One cell lies in each pair of the block's words. Seven bits of the hash choose it.
  template <class Visit>
  void for_each_cell(std::int64_t key, const Visit& visit) const {
    const std::uint64_t hash = hash_of(key);
    const Index first = first_word(hash);
#pragma GCC unroll 4
    for (unsigned pair = 0; pair < block_words / 2; ++pair) {
      const unsigned bit = static_cast<unsigned>(hash >> 7 * pair) % 128 & ~(cell_bits_ - 1);
      visit(first + Index{2} * pair + bit / 64, bit % 64);
    }
  }

  void raise_cell(std::uint64_t& word, unsigned shift, std::uint64_t count) const {
    if (cell_bits_ == 1) {
      word |= count << shift;
      return;
    }
    const std::uint64_t cell = word >> shift & cell_mask();
    word += (std::max(cell, count) - cell) << shift;
  }

  void raise_cells(std::int64_t key, std::int64_t count) {
    for_each_cell(
        key, [&](Index word, unsigned shift) { raise_cell(words_[word], shift, static_cast<std::uint64_t>(count)); });
    if (tracker_.is_watched()) for_each_cell(key, [this](Index word, unsigned /*shift*/) { tracker_.mark(word); });
  }

  /// Each byte becomes the number of its bits that are set. Without a compiler flag, std::popcount is a call.
  static std::uint64_t count_bits_by_byte(std::uint64_t word) {
    word -= word >> 1 & 0x5555555555555555;
    word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
    return (word + (word >> 4)) & 0x0F0F0F0F0F0F0F0F;
  }

  /// A word with one bit set for each high cell.
  [[nodiscard]] std::uint64_t flag_high_cells(std::uint64_t word) const {
    // Every other cell at a time: the addition carries into the gap above those that are high.
    const std::uint64_t even_cells = even_cell_ones_ * cell_mask();
    const std::uint64_t addend = even_cell_ones_ * (cell_mask() + 1 - high_);
    const auto flag_even = [&](std::uint64_t cells) {
      return ((cells & even_cells) + addend) >> cell_bits_ & even_cell_ones_;
    };
    return flag_even(word) | flag_even(word >> cell_bits_) << 1;
  }

  [[nodiscard]] bool is_crowded(Index first) const {
    const std::uint64_t* const block = words_.data() + first;
    std::uint64_t by_byte = 0;
    if (cell_bits_ == 1) {
      for (Index i = 0; i < block_words; ++i) by_byte += count_bits_by_byte(block[i]);
    } else {
      for (Index i = 0; i < block_words; ++i) by_byte += count_bits_by_byte(flag_high_cells(block[i]));
    }
    const std::uint64_t by_pair = (by_byte + (by_byte >> 8)) & 0x00FF00FF00FF00FF;
    const std::uint64_t high_cells = by_pair * 0x0001000100010001 >> 48;
    constexpr std::uint64_t most_high_bits = 11 * 8 * block_bytes / 32;
    return high_cells * cell_bits_ > most_high_bits;
  }

  bool age_if_crowded(Index first) {
    if (!is_crowded(first)) return false;
    const std::uint64_t top_bits = (even_cell_ones_ | even_cell_ones_ << cell_bits_) << (cell_bits_ - 1);
    do {
      for (Index word = first; word < first + block_words; ++word) {
        words_[word] = words_[word] >> 1 & ~top_bits;
        tracker_.mark(word);
      }
    } while (is_crowded(first));  // only counts from under a higher threshold need more than once
    return true;
  }

  Buffer<std::uint64_t> words_;
  unsigned cell_bits_;
  std::uint64_t high_;
  std::uint64_t even_cell_ones_;  // a word whose cells are 1, 0, 1, 0, ...
  mutable RowTracker tracker_;
};

}  // namespace trainkern::detail
