#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "trainkern/core/key_index.hpp"
#include "trainkern/core/views.hpp"
#include "trainkern/simd/cache.hpp"

namespace trainkern::detail {

/// How often keys have been seen, in memory of a fixed size: a count-min sketch. A count is never too low.
///
/// A key has four cells, all in one cache line, and its count is the least of them. A cell has just the bits that the
/// largest count needs, rounded up to a power of two. Checkpoints hold the words, so the hash and layout never change.
class Sightings {
 public:
  static constexpr Index block_words = 8, block_bytes = 64;
  static constexpr Index most_bytes = block_bytes << 32;
  static constexpr std::int64_t highest_threshold = 65536;

  /// For counts below `threshold`. At 1 there are none to keep.
  Sightings(std::int64_t threshold, Index bytes)
      : words_(words_for(threshold, bytes)), cell_bits_(cell_bits_for(threshold)) {}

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

  /// Makes the key's count at least this. Cells only rise to it, so the order of such calls does not matter.
  void raise(std::int64_t key, std::int64_t count) {
    for_each_cell(
        key, [&](Index word, unsigned shift) { raise_cell(words_[word], shift, static_cast<std::uint64_t>(count)); });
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

  void clear() { words_.zero(); }

  [[nodiscard]] VectorView<const std::uint64_t> words() const { return {words_.data(), words_.size()}; }
  [[nodiscard]] Index bytes() const { return words_.bytes(); }

 private:
  static unsigned cell_bits_for(std::int64_t threshold) {
    return std::bit_ceil(static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(threshold - 1))));
  }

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
    for (unsigned pair = 0; pair < block_words / 2; ++pair) {
      const unsigned bit = static_cast<unsigned>(hash >> 7 * pair) % 128 & ~(cell_bits_ - 1);
      visit(first_word(hash) + Index{2} * pair + bit / 64, bit % 64);
    }
  }

  void raise_cell(std::uint64_t& word, unsigned shift, std::uint64_t count) const {
    const std::uint64_t cell = word >> shift & cell_mask();
    word += (std::max(cell, count) - cell) << shift;
  }

  Buffer<std::uint64_t> words_;
  unsigned cell_bits_;
};

}  // namespace trainkern::detail
