#pragma once

// The primitives without intrinsics. Every other instruction set provides the same names with the same meanings.

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "trainkern/core/types.hpp"
#include "trainkern/simd/compiler.hpp"

namespace trainkern::detail::portable {

/// A kernel's first argument, which lets `dispatch` find the kernel in this namespace.
struct Target {
  static constexpr Isa isa = Isa::portable;
  static constexpr int vector_bytes = 16;
  /// The block of the output that the matrix product keeps in registers. tile_vectors is a power of two.
  static constexpr int tile_rows = 2, tile_vectors = 4;
  /// The independent vectors that hide the latency of a Philox round.
  static constexpr int philox_chains = 1;
};

#if defined(TRAINKERN_DETAIL_X86) || defined(TRAINKERN_DETAIL_NEON)
#include "trainkern/simd/gnu_vectors.inl"
#else
#include "trainkern/simd/plain_vectors.inl"
#endif

/// The vector whose lane i is f(i).
template <class V, class F>
TRAINKERN_DETAIL_INLINE V lanes_of(F f) {
  V v{};
  TRAINKERN_DETAIL_UNROLL
  for (std::size_t i = 0; i < sizeof v / sizeof v[0]; ++i) v[i] = f(i);
  return v;
}

/// Between 16 bits in memory and the low or the high half of a lane. Loads zero the other half.
inline U32 load(const std::uint16_t* from) {
  std::uint16_t values[4];
  std::memcpy(values, from, sizeof values);
  return lanes_of<U32>([&](std::size_t i) { return values[i]; });
}
inline U32 load_high(const std::uint16_t* from) { return load(from) << 16; }
inline void store_high(std::uint16_t* to, U32 v) {
  std::uint16_t values[4];
  for (std::size_t i = 0; i < 4; ++i) values[i] = static_cast<std::uint16_t>(v[i] >> 16);
  std::memcpy(to, values, sizeof values);
}

/// Storing rounds to nearest even.
inline F32 load(const Eigen::half* from) {
  return lanes_of<F32>([&](std::size_t i) { return static_cast<float>(from[i]); });
}
inline void store(Eigen::half* to, F32 v) {
  for (std::size_t i = 0; i < 4; ++i) to[i] = Eigen::half(v[i]);
}

/// a * b + c; rounded once where the CPU can do that.
template <class V>
TRAINKERN_DETAIL_INLINE V mul_add(V a, V b, V c) {
#if defined(__FP_FAST_FMAF)
  // Left to itself, GCC would fuse in some loops and not in others, and bits would depend on how threads cut the work.
  return lanes_of<V>([&](std::size_t i) { return std::fma(a[i], b[i], c[i]); });
#else
  return a * b + c;
#endif
}

template <class V>
V sqrt(V v) {
  return lanes_of<V>([&](std::size_t i) { return std::sqrt(v[i]); });
}

/// NaN stays NaN.
inline F32 clamp(F32 v, F32 low, F32 high) { return where_less(high, v, high, where_less(v, low, low, v)); }

/// Bit i tells whether a < b in lane i. Both must be below 2^31.
inline unsigned less_bits(U32 a, U32 b) {
  unsigned bits = 0;
  for (std::size_t i = 0; i < 4; ++i) bits |= static_cast<unsigned>(a[i] < b[i]) << i;
  return bits;
}

/// Zeroes lane i unless bit first + i is set.
template <class V>
V keep(V v, unsigned bits, int first = 0) {
  constexpr std::size_t words_per_lane = sizeof v[0] / 4;
  return as<V>(as<U32>(v) &
               lanes_of<U32>([&](std::size_t i) { return 0U - ((bits >> first >> (i / words_per_lane)) & 1U); }));
}

/// The full products of the even lanes, each as its low word and then its high word.
inline U32 mul_even(U32 a, U32 b) {
  return lanes_of<U32>(
      [&](std::size_t i) { return static_cast<std::uint32_t>(std::uint64_t{a[i & 2]} * b[i & 2] >> (i % 2 * 32)); });
}

/// Within every four lanes: a[i], a[j], b[i], b[j].
template <std::size_t i, std::size_t j>
U32 pick(U32 a, U32 b) {
  return lanes_of<U32>([&](std::size_t lane) {
    const std::size_t from = lane % 2 == 0 ? i : j;
    return lane < 2 ? a[from] : b[from];
  });
}

}  // namespace trainkern::detail::portable
