#pragma once

#include <cstddef>
#include <cstdint>

#include "trainkern/core/compiler.hpp"

namespace trainkern::detail {

// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
inline constexpr int philox_rounds = 10;
inline constexpr std::uint32_t philox_first_multiplier = 0xD2511F53, philox_second_multiplier = 0xCD9E8D57;

/// A std::array that a GPU can index.
template <std::size_t size>
struct RandomWords {
  std::uint32_t words[size];

  TRAINKERN_DETAIL_HOST_DEVICE constexpr std::uint32_t operator[](std::size_t i) const { return words[i]; }
};

TRAINKERN_DETAIL_HOST_DEVICE constexpr std::uint32_t low_word(std::uint64_t x) { return static_cast<std::uint32_t>(x); }
TRAINKERN_DETAIL_HOST_DEVICE constexpr std::uint32_t high_word(std::uint64_t x) { return low_word(x >> 32); }

/// The two key words of a round.
TRAINKERN_DETAIL_HOST_DEVICE constexpr RandomWords<2> philox_round_key(std::uint64_t seed, int round) {
  const auto steps = static_cast<std::uint32_t>(round);
  return {{low_word(seed) + steps * 0x9E3779B9, high_word(seed) + steps * 0xBB67AE85}};
}

/// The four words for the counter (block low, block high, stream low, stream high): cuRAND's layout.
TRAINKERN_DETAIL_HOST_DEVICE constexpr RandomWords<4> philox(std::uint64_t seed, std::uint64_t stream,
                                                             std::uint64_t block) {
  RandomWords<4> words{{low_word(block), high_word(block), low_word(stream), high_word(stream)}};
  for (int round = 0; round < philox_rounds; ++round) {
    const auto key = philox_round_key(seed, round);
    const std::uint64_t p = std::uint64_t{words[0]} * philox_first_multiplier;
    const std::uint64_t q = std::uint64_t{words[2]} * philox_second_multiplier;
    words = {{high_word(q) ^ words[1] ^ key[0], low_word(q), high_word(p) ^ words[3] ^ key[1], low_word(p)}};
  }
  return words;
}

/// A value in [0, 1) from a random word.
TRAINKERN_DETAIL_HOST_DEVICE constexpr double unit_interval(std::uint32_t word) { return word * 0x1p-32; }

}  // namespace trainkern::detail
