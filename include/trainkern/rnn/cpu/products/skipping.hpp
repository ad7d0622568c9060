#pragma once

// When and how the products skip the terms that a mask drops.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <span>

#include "trainkern/rnn/layout.hpp"

namespace trainkern::detail {

enum class Skipping {
  none,       // dropped terms are multiplied as zeros
  by_sample,  // the products that can take a sample's steps together skip what its row of the mask drops
  by_batch,   // all samples drop the same terms, so all products are dense and smaller
};

/// The products of one weight matrix in one call.
struct MaskedProducts {
  Masks masks;
  Index steps, batch;
  Index columns;  // of the weights, that go with one mask
  bool paired;    // the products take bfloat16 terms, two to a word

  /// The way that these masks allow.
  [[nodiscard]] Skipping possible_skipping() const {
    if (masks.empty() || steps * batch == 0) return Skipping::none;
    return is_shared() ? Skipping::by_batch : by_sample();
  }

  /// The fastest way. It depends on shape and rate alone, so results do not vary with the threads or the lengths.
  [[nodiscard]] Skipping best_skipping() const {
    constexpr Index min_terms = 32;
    if (possible_skipping() == Skipping::none || masks[0].cols() < min_terms) return Skipping::none;
    double rate = 1;
    for (const DropoutMask& mask : masks) rate = std::min(rate, MaskAccess::rate(mask));

    if (is_shared() && rate >= break_even_rate_by_batch()) return Skipping::by_batch;
    return rate >= break_even_rate_by_sample() ? by_sample() : Skipping::none;
  }

 private:
  // The costs below were fitted to measured break-even rates. A cost that is paid once raises the rate less, the more
  // work it is spread over.
  static double spread(double cost, Index count) { return cost / static_cast<double>(count); }

  [[nodiscard]] double break_even_rate_by_batch() const {
    constexpr double overhead = 0.03, gathering_the_operand = 6;
    const double packing_the_kept_weights = paired ? 48 : 24;
    return overhead + spread(packing_the_kept_weights, steps * batch) + spread(gathering_the_operand, columns);
  }

  [[nodiscard]] double break_even_rate_by_sample() const {
    constexpr double overhead = 0.14, listing_the_kept_terms = 2.4, gathering_the_operand = 22;
    return overhead + spread(listing_the_kept_terms, steps) + spread(gathering_the_operand, columns);
  }

  [[nodiscard]] bool is_shared() const {
    return std::all_of(masks.begin(), masks.end(), [](const DropoutMask& mask) { return mask.rows() == 1; });
  }

  /// A list cannot take the terms of a pair apart.
  [[nodiscard]] Skipping by_sample() const { return paired ? Skipping::none : Skipping::by_sample; }
};

/// For each of some rows of masks, the columns that it keeps, in order.
class KeptLists {
 public:
  KeptLists() = default;
  KeptLists(Arena& arena, Index lists, Index cols)
      : cols_(cols), counts_(arena.take<Index>(lists)), columns_(arena.take<Index>(lists * cols)) {}

  /// Makes list i from a row of a mask.
  void assign(Index i, const DropoutMask& mask, Index row) const {
    const MaskRows bits = MaskAccess::rows(&mask);
    Index* const columns = columns_ + i * cols_;
    Index count = 0;
    for (Index first = 0; first < cols_; first += mask_word_bits) {
      for (std::uint32_t word = bits.words[row * bits.stride + first / mask_word_bits]; word != 0; word &= word - 1)
        columns[count++] = first + std::countr_zero(word);
    }
    counts_[i] = count;
  }

  std::span<const Index> operator[](Index i) const {
    return {columns_ + i * cols_, static_cast<std::size_t>(counts_[i])};
  }

 private:
  Index cols_ = 0;
  Index *counts_ = nullptr, *columns_ = nullptr;
};

/// The places in a list of the columns that lie in a range.
inline Range places_of(std::span<const Index> list, Range columns) {
  const auto place = [&](Index column) { return std::lower_bound(list.begin(), list.end(), column) - list.begin(); };
  return {place(columns.begin), place(columns.end)};
}

}  // namespace trainkern::detail
