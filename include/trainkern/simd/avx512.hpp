#pragma once

// The primitives for AVX-512 F, BW, DQ and VL. portable.hpp documents them.

#include "trainkern/simd/compiler.hpp"

#if defined(TRAINKERN_DETAIL_X86)

#include <immintrin.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "trainkern/core/types.hpp"

#define TRAINKERN_DETAIL_BEGIN_AVX512 TRAINKERN_DETAIL_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")

TRAINKERN_DETAIL_BEGIN_AVX512
namespace trainkern::detail::avx512 {

struct Target {
  static constexpr Isa isa = Isa::avx512;
  static constexpr int vector_bytes = 64;
  static constexpr int tile_rows = 6, tile_vectors = 4;
  static constexpr int philox_chains = 4;
};

#include "trainkern/simd/gnu_vectors.inl"

// GCC 12 warns of an uninitialised value inside the unmasked intrinsics. With these masks the code is the same.
inline constexpr __mmask16 all16 = 0xFFFF;
inline constexpr __mmask8 all8 = 0xFF;

TRAINKERN_DETAIL_INLINE U32 load(const std::uint16_t* from) {
  return as<U32>(_mm512_maskz_cvtepu16_epi32(all16, load_bytes<__m256i>(from)));
}
TRAINKERN_DETAIL_INLINE U32 load_high(const std::uint16_t* from) { return load(from) << 16; }
TRAINKERN_DETAIL_INLINE void store_high(std::uint16_t* to, U32 v) {
  store_bytes(to, _mm512_maskz_cvtepi32_epi16(all16, as<__m512i>(v >> 16)));
}

TRAINKERN_DETAIL_INLINE F32 load(const Eigen::half* from) {
  return _mm512_maskz_cvtph_ps(all16, load_bytes<__m256i>(from));
}
TRAINKERN_DETAIL_INLINE void store(Eigen::half* to, F32 v) {
  store_bytes(to, _mm512_maskz_cvtps_ph(all16, v, _MM_FROUND_TO_NEAREST_INT));
}

TRAINKERN_DETAIL_INLINE __mmask16 first_lanes(Index count) { return static_cast<__mmask16>((1U << count) - 1); }
TRAINKERN_DETAIL_INLINE F32 load(const float* from, Index count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
TRAINKERN_DETAIL_INLINE void store(float* to, F32 v, Index count) { _mm512_mask_storeu_ps(to, first_lanes(count), v); }
TRAINKERN_DETAIL_INLINE F64 load(const double* from, Index count) {
  return _mm512_maskz_loadu_pd(static_cast<__mmask8>(first_lanes(count)), from);
}

TRAINKERN_DETAIL_INLINE F32 mul_add(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
TRAINKERN_DETAIL_INLINE F64 mul_add(F64 a, F64 b, F64 c) { return _mm512_fmadd_pd(a, b, c); }

/// sum + the two products of the bfloat16 halves of each lane of a and b. Only for CPUs with AVX-512 BF16: it is
/// assembly so that the functions around it, which all CPUs share, are not compiled for that feature.
TRAINKERN_DETAIL_INLINE F32 mul_add_pairs(F32 a, F32 b, F32 sum) {
  asm("vdpbf16ps {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

TRAINKERN_DETAIL_INLINE F32 sqrt(F32 v) { return _mm512_maskz_sqrt_ps(all16, v); }
TRAINKERN_DETAIL_INLINE F64 sqrt(F64 v) { return _mm512_maskz_sqrt_pd(all8, v); }
TRAINKERN_DETAIL_INLINE F32 clamp(F32 v, F32 low, F32 high) {
  return _mm512_maskz_min_ps(all16, high, _mm512_maskz_max_ps(all16, low, v));
}

TRAINKERN_DETAIL_INLINE unsigned less_bits(U32 a, U32 b) {
  return _mm512_cmplt_epi32_mask(as<__m512i>(a), as<__m512i>(b));
}

TRAINKERN_DETAIL_INLINE F32 keep(F32 v, unsigned bits, int first = 0) {
  return _mm512_maskz_mov_ps(static_cast<__mmask16>(bits >> first), v);
}
TRAINKERN_DETAIL_INLINE F64 keep(F64 v, unsigned bits, int first = 0) {
  return _mm512_maskz_mov_pd(static_cast<__mmask8>(bits >> first), v);
}

TRAINKERN_DETAIL_INLINE F32 compress(F32 v, unsigned bits) {
  return _mm512_maskz_compress_ps(static_cast<__mmask16>(bits), v);
}
TRAINKERN_DETAIL_INLINE F32 expand(F32 v, unsigned bits) {
  return _mm512_maskz_expand_ps(static_cast<__mmask16>(bits), v);
}

TRAINKERN_DETAIL_INLINE U32 mul_even(U32 a, U32 b) {
  return as<U32>(_mm512_maskz_mul_epu32(all8, as<__m512i>(a), as<__m512i>(b)));
}

template <int i, int j>
TRAINKERN_DETAIL_INLINE U32 pick(U32 a, U32 b) {
  return as<U32>(_mm512_shuffle_ps(as<F32>(a), as<F32>(b), _MM_SHUFFLE(j, i, j, i)));
}

}  // namespace trainkern::detail::avx512
TRAINKERN_DETAIL_END_TARGET

#endif
