#pragma once

// Words: two neighbouring terms of a sum, in bfloat16, in the place of one float. The first is in the low half.
//
// A kernel that makes or multiplies words takes one of the two tags below, which says whose instructions do that.

#include <bit>

#include "trainkern/simd/dispatch.hpp"

namespace trainkern::detail {

/// Integer arithmetic rounds, on any instruction set. emulated_bf16.hpp adds the multiplication.
struct SoftwareBf16 {
  template <class Call>
  static void dispatch(Isa isa, const Call& call) {
    detail::dispatch(isa, call);
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/bf16.inl"
#include "trainkern/simd/for_each_isa.inl"

#if defined(TRAINKERN_DETAIL_X86)

namespace trainkern::detail {

/// AVX-512 BF16. It takes subnormal numbers for zero and rounds to nearest even, whatever the thread's mode.
struct NativeBf16 {
  template <class Call>
  static void dispatch(Isa /*isa*/, const Call& call) {
    call(avx512::Target{});
  }
};

}  // namespace trainkern::detail

// These are assembly, so that the functions around them, which all CPUs share, are not compiled for that feature.
TRAINKERN_DETAIL_BEGIN_AVX512
namespace trainkern::detail::avx512 {

/// The nearest bfloat16. Bochs, on which this is tested, gets the instruction that takes two vectors wrong.
TRAINKERN_DETAIL_INLINE __m256i round_to_halves(F32 v) {
  __m256i halves;
  asm("vcvtneps2bf16 {%1, %0|%0, %1}" : "=v"(halves) : "v"(v));
  return halves;
}

TRAINKERN_DETAIL_INLINE void store_words(NativeBf16 /*instructions*/, float* to, F32 low, F32 high) {
  store_bytes(to, round_to_halves(low));
  store_bytes(to + lanes<float> / 2, round_to_halves(high));
}

TRAINKERN_DETAIL_INLINE F32 words_of(NativeBf16 /*instructions*/, F32 first, F32 second) {
  // Word i takes half i of each, where those of the second count from 32.
  const U32 places = U32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001U + (32U << 16);
  return as<F32>(_mm512_permutex2var_epi16(_mm512_castsi256_si512(round_to_halves(first)), as<__m512i>(places),
                                           _mm512_castsi256_si512(round_to_halves(second))));
}

/// sum + the two products of the halves of each word.
TRAINKERN_DETAIL_INLINE F32 add_product(Target /*target*/, NativeBf16 /*instructions*/, F32 left, F32 right, F32 sum) {
  return mul_add_pairs(left, right, sum);
}

}  // namespace trainkern::detail::avx512
TRAINKERN_DETAIL_END_TARGET

#endif
