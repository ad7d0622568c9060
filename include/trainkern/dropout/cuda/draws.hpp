#pragma once

// From a mask's rule to the 16-bit draws of a fragment.

#include <cstdint>

#include "trainkern/dropout/options.hpp"
#include "trainkern/simd/cuda/fragment.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/dropout/equations.inl"
#include "trainkern/simd/cuda/for_device.inl"

namespace trainkern::detail::gpu {

/// Eight consecutive 16-bit values of a Philox stream, four in each half.
struct Draws {
  std::uint64_t low = 0, high = 0;

  __device__ U32 operator[](int i) const { return low_word((i < 4 ? low : high) >> (i % 4 * 16)) & 0xFFFFU; }
};

__device__ inline Draws draw_block(RandomKey key, std::uint64_t block) {
  const auto words = philox(key.seed, key.stream, block);
  return {.low = words[0] | std::uint64_t{words[1]} << 32, .high = words[2] | std::uint64_t{words[3]} << 32};
}

/// The values from `first` on. Unless that starts a block, they come from two.
__device__ inline Draws draw_from(RandomKey key, std::uint64_t first) {
  const Draws block = draw_block(key, first / 8);
  if (first % 8 == 0) return block;
  const Draws next = draw_block(key, first / 8 + 1);
  const bool in_high = first % 8 >= 4;
  const Draws whole_halves = in_high ? Draws{block.high, next.low} : block;
  const std::uint64_t following = in_high ? next.high : next.low;
  const std::uint64_t shift = first % 4 * 16;
  if (shift == 0) return whole_halves;
  return {.low = whole_halves.low >> shift | whole_halves.high << (64 - shift),
          .high = whole_halves.high >> shift | following << (64 - shift)};
}

/// A mask that is drawn as it is used.
struct DrawnMask {
  MaskRule rule;
  const std::uint64_t* key_offset = nullptr;

  [[nodiscard]] __device__ Draws draws(Place at) const {
    if (rule.threshold == 0) return {};
    const RandomKey key{rule.key.seed, rule.key.stream + (key_offset != nullptr ? *key_offset : 0)};
    return draw_from(key, static_cast<std::uint64_t>(rule.offset + at.row * rule.row_pitch + at.col));
  }

  [[nodiscard]] __device__ Fragment apply(const Fragment& x, const Draws& drawn) const {
    const auto scale = static_cast<float>(rule.scale);
    return fragment_of([&](int i) { return dropout_of(x[i], scale, drawn[i], rule.threshold); });
  }
};

inline DrawnMask drawn_mask(const Call& call, const MaskRule& rule) {
  return {.rule = rule, .key_offset = call.context.key_offset};
}

}  // namespace trainkern::detail::gpu
