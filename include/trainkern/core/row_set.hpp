#pragma once

#include <algorithm>
#include <cstdint>

#include "trainkern/core/buffer.hpp"
#include "trainkern/core/key_index.hpp"

namespace trainkern::detail {

/// A set of row numbers, at a bit for each row.
class RowSet {
 public:
  static constexpr Index word_rows = 64;

  RowSet() = default;
  /// An empty set with room for the rows below `limit`.
  explicit RowSet(Index limit) : words_(ceil_div(limit, word_rows)) {}

  /// Keeps the members. Throws Error, with nothing changed, if the memory cannot be had.
  void reserve(Index limit) {
    if (ceil_div(limit, word_rows) <= words_.size()) return;
    RowSet larger(limit);
    std::copy_n(words_.data(), words_.size(), larger.words_.data());
    words_.swap(larger.words_);
  }

  [[nodiscard]] bool contains(Index row) const { return (words_[word_of(row)] & bit_of(row)) != 0; }
  void insert(Index row) { words_[word_of(row)] |= bit_of(row); }
  void erase(Index row) { words_[word_of(row)] &= ~bit_of(row); }
  void clear() { words_.zero(); }

  /// insert for several threads at once.
  void insert_atomically(Index row) {
    std::uint64_t& word = words_[word_of(row)];
    std::uint64_t held = load_atomically(word);
    while ((held & bit_of(row)) == 0 && !replace_atomically(word, held, held | bit_of(row))) {
    }
  }

  /// Bit i tells whether row `number` * word_rows + i is a member. Words past the end of the set are 0.
  [[nodiscard]] std::uint64_t word(Index number) const { return number < words_.size() ? words_[number] : 0; }
  [[nodiscard]] Index bytes() const { return words_.bytes(); }

 private:
  static Index word_of(Index row) { return row >> 6; }
  static std::uint64_t bit_of(Index row) { return std::uint64_t{1} << (row & 63); }

  Buffer<std::uint64_t> words_;
};

}  // namespace trainkern::detail
