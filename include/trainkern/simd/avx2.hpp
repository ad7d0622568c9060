#pragma once

// The primitives for AVX2 with FMA and F16C. portable.hpp documents them.

#include "trainkern/simd/compiler.hpp"

#if defined(TRAINKERN_DETAIL_X86)

#include <immintrin.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "trainkern/core/types.hpp"

#define TRAINKERN_DETAIL_BEGIN_AVX2 TRAINKERN_DETAIL_BEGIN_TARGET("avx2,fma,f16c")

TRAINKERN_DETAIL_BEGIN_AVX2
namespace trainkern::detail::avx2 {

struct Target {
  static constexpr Isa isa = Isa::avx2;
  static constexpr int vector_bytes = 32;
  static constexpr int tile_rows = 6, tile_vectors = 2;
  static constexpr int philox_chains = 4;
};

#include "trainkern/simd/gnu_vectors.inl"

TRAINKERN_DETAIL_INLINE U32 load(const std::uint16_t* from) {
  return as<U32>(_mm256_cvtepu16_epi32(load_bytes<__m128i>(from)));
}
TRAINKERN_DETAIL_INLINE U32 load_high(const std::uint16_t* from) {
  // Each byte names the byte to take, or zero if its top bit is set.
  const U32 spread{0x01008080, 0x03028080, 0x05048080, 0x07068080, 0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
  return as<U32>(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_bytes<__m128i>(from)), as<__m256i>(spread)));
}
TRAINKERN_DETAIL_INLINE void store_high(std::uint16_t* to, U32 v) {
  const U32 gather{0x07060302, 0x0F0E0B0A, 0, 0, 0x07060302, 0x0F0E0B0A, 0, 0};
  const __m256i halves = _mm256_shuffle_epi8(as<__m256i>(v), as<__m256i>(gather));
  store_bytes(to, _mm256_castsi256_si128(_mm256_permute4x64_epi64(halves, _MM_SHUFFLE(3, 1, 2, 0))));
}

TRAINKERN_DETAIL_INLINE F32 load(const Eigen::half* from) { return _mm256_cvtph_ps(load_bytes<__m128i>(from)); }
TRAINKERN_DETAIL_INLINE void store(Eigen::half* to, F32 v) {
  store_bytes(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

TRAINKERN_DETAIL_INLINE __m256i first_lanes(Index count) {
  return as<__m256i>(I32{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int>(count));
}
TRAINKERN_DETAIL_INLINE F32 load(const float* from, Index count) {
  return _mm256_maskload_ps(from, first_lanes(count));
}
TRAINKERN_DETAIL_INLINE void store(float* to, F32 v, Index count) { _mm256_maskstore_ps(to, first_lanes(count), v); }
TRAINKERN_DETAIL_INLINE F64 load(const double* from, Index count) {
  return _mm256_maskload_pd(from, first_lanes(2 * count));
}

TRAINKERN_DETAIL_INLINE F32 mul_add(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
TRAINKERN_DETAIL_INLINE F64 mul_add(F64 a, F64 b, F64 c) { return _mm256_fmadd_pd(a, b, c); }
TRAINKERN_DETAIL_INLINE F32 sqrt(F32 v) { return _mm256_sqrt_ps(v); }
TRAINKERN_DETAIL_INLINE F64 sqrt(F64 v) { return _mm256_sqrt_pd(v); }
TRAINKERN_DETAIL_INLINE F32 clamp(F32 v, F32 low, F32 high) { return _mm256_min_ps(high, _mm256_max_ps(low, v)); }

TRAINKERN_DETAIL_INLINE unsigned less_bits(U32 a, U32 b) {
  return static_cast<unsigned>(_mm256_movemask_ps(as<F32>(as<I32>(a) < as<I32>(b))));
}

TRAINKERN_DETAIL_INLINE F32 keep(F32 v, unsigned bits, int first = 0) {
  const U32 lane_bits = U32{1, 2, 4, 8, 16, 32, 64, 128} << first;
  return as<F32>(as<I32>(v) & ((splat(bits) & lane_bits) == lane_bits));
}
TRAINKERN_DETAIL_INLINE F64 keep(F64 v, unsigned bits, int first = 0) {
  const U32 lane_bits = U32{1, 1, 2, 2, 4, 4, 8, 8} << first;
  return as<F64>(as<I32>(v) & ((splat(bits) & lane_bits) == lane_bits));
}

/// For each pattern of 8 bits, the permutations that compress and expand by it: 4 bits for each lane.
struct Permutations {
  std::uint32_t compress[256], expand[256];
};
inline constexpr Permutations permutations = [] {
  Permutations table{};
  for (unsigned bits = 0; bits < 256; ++bits) {
    for (unsigned lane = 0, place = 0; lane < 8; ++lane) {
      if ((bits >> lane & 1U) == 0) continue;
      table.compress[bits] |= lane << 4 * place;
      table.expand[bits] |= place++ << 4 * lane;
    }
  }
  return table;
}();

TRAINKERN_DETAIL_INLINE F32 permute(F32 v, std::uint32_t lanes_to_take) {
  return _mm256_permutevar8x32_ps(v, as<__m256i>(splat(lanes_to_take) >> U32{0, 4, 8, 12, 16, 20, 24, 28}));
}
TRAINKERN_DETAIL_INLINE F32 compress(F32 v, unsigned bits) { return permute(v, permutations.compress[bits]); }
TRAINKERN_DETAIL_INLINE F32 expand(F32 v, unsigned bits) { return keep(permute(v, permutations.expand[bits]), bits); }

TRAINKERN_DETAIL_INLINE U32 mul_even(U32 a, U32 b) { return as<U32>(_mm256_mul_epu32(as<__m256i>(a), as<__m256i>(b))); }

template <int i, int j>
TRAINKERN_DETAIL_INLINE U32 pick(U32 a, U32 b) {
  return as<U32>(_mm256_shuffle_ps(as<F32>(a), as<F32>(b), _MM_SHUFFLE(j, i, j, i)));
}

}  // namespace trainkern::detail::avx2
TRAINKERN_DETAIL_END_TARGET

#endif
