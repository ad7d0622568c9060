#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "trainkern/core/check.hpp"
#include "trainkern/core/seed_generator.hpp"

namespace trainkern {

/// Describes a mask, which is a pure function of the key and of each element's index.
///
/// Element (r, c) has the index offset + r * row_pitch + c, so a shard gets its part of the whole tensor's mask.
/// A function that takes a Dropout throws Error if a field breaks its rule below, or if the last index overflows.
struct Dropout {
  double rate = 0;       ///< The share to drop, in [0, 1]. What is kept is scaled by 1 / (1 - rate).
  RandomKey key = {};    ///< Required when training at a rate above 0.
  bool training = true;  ///< False drops and scales nothing.
  Index offset = 0;      ///< The index of element (0, 0). Not negative.
  Index row_pitch = 0;   ///< At least the number of columns. 0 means exactly that.
};

namespace detail {

/// A checked Dropout, in the terms of the kernels.
struct MaskRule {
  RandomKey key;
  Index offset = 0, row_pitch = 0;
  std::uint32_t threshold = 0;  // an element is dropped when its 16-bit draw is below this
  double scale = 1;
};

inline constexpr int mask_word_bits = 32;

/// The rows of a mask: bit c % 32 of a row's word c / 32 tells whether column c is kept.
struct MaskRows {
  const std::uint32_t* words = nullptr;
  Index stride = 0;  // 0 for a mask of one row, which stands for all
  double scale = 1;
};

inline double kept_scale(double rate) { return rate < 1 ? 1 / (1 - rate) : 0; }

inline MaskRule mask_rule(const Check& check, const Dropout& dropout, Index rows, Index cols) {
  check.rate("rate", dropout.rate);
  const double rate = dropout.training ? dropout.rate : 0;
  check.that(rate == 0 || dropout.key != RandomKey{}, "training at rate ", rate,
             " needs a key, but none was given: take one from SeedGenerator::next()");
  check.that(dropout.offset >= 0, "offset is ", dropout.offset, ", but must not be negative");
  const Index pitch = dropout.row_pitch == 0 ? cols : dropout.row_pitch;
  check.that(pitch >= cols, "row_pitch is ", pitch, ", but a row has ", cols, " columns");
  if (rows > 0 && cols > 0) {
    const Index room = std::numeric_limits<Index>::max() - dropout.offset - (cols - 1);
    check.that(room >= 0 && room / pitch >= rows - 1, "with offset ", dropout.offset, " and row_pitch ", pitch,
               " the last element's index overflows");
  }
  return {.key = dropout.key,
          .offset = dropout.offset,
          .row_pitch = pitch,
          .threshold = static_cast<std::uint32_t>(std::floor(rate * 65536 + 0.5)),
          .scale = kept_scale(rate)};
}

/// Dropout takes double alone, or any mix of float and the 16-bit types.
template <class First, class... Rest>
constexpr void require_mixable() {
  static_assert((Real<First> && ... && Real<Rest>), "elements must be float, double, Eigen::half or Eigen::bfloat16");
  static_assert((std::is_same_v<Compute<First>, Compute<Rest>> && ...),
                "float mixes with the 16-bit types, but double with no other");
}

}  // namespace detail
}  // namespace trainkern
