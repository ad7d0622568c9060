#pragma once

// When and how the products pass over the terms that a mask drops.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <span>

#include "trainkern/rnn/cpu/fused/operands.hpp"
#include "trainkern/rnn/layout.hpp"

namespace trainkern::detail {

enum class Skipping {
  none,       // dropped terms are multiplied as zeros
  by_sample,  // the products that can take a sample's steps together skip what its row of the mask drops
  by_batch,   // all samples drop the same terms, so all products are dense and smaller
};

/// Below these, what is saved does not repay listing the terms, or packing the kept weights.
struct SkippingRule {
  Index least_terms = 32, least_steps = 16;
  double least_rate_by_batch = 0.05, least_rate_by_sample = 0.2;
  double least_dropped_rows = 32;  // the rate times the records

  /// For the products of one weight matrix. It goes by shape and rate alone, so threads and lengths change no bit.
  [[nodiscard]] Skipping choose(Masks masks, Index steps, Index batch, const OperandFormat& format) const {
    if (masks.empty() || masks[0].cols() < least_terms || steps * batch == 0) return Skipping::none;
    double rate = 1;
    bool shared = true;
    for (const DropoutMask& mask : masks) {
      rate = std::min(rate, MaskAccess::rate(mask));
      shared = shared && mask.rows() == 1;
    }
    const double dropped_rows = rate * static_cast<double>(format.words(steps * batch));
    if (shared && rate >= least_rate_by_batch && dropped_rows >= least_dropped_rows) return Skipping::by_batch;
    // A list cannot take the terms of a pair apart.
    if (!format.paired && rate >= least_rate_by_sample && steps >= least_steps) return Skipping::by_sample;
    return Skipping::none;
  }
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
