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

/// The 32 nearest bfloat16, those of `low` first.
TRAINKERN_DETAIL_INLINE F32 round_both(F32 low, F32 high) {
  F32 words;
  asm("vcvtne2ps2bf16 {%2, %1, %0|%0, %1, %2}" : "=v"(words) : "v"(high), "v"(low));
  return words;
}

TRAINKERN_DETAIL_INLINE void store_words(NativeBf16 /*instructions*/, float* to, F32 low, F32 high) {
  store(to, round_both(low, high));
}

TRAINKERN_DETAIL_INLINE F32 words_of(NativeBf16 /*instructions*/, F32 first, F32 second) {
  // Word i takes the halves i and 16 + i.
  const U32 halves = U32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001U + 0x100000U;
  return as<F32>(_mm512_permutexvar_epi16(as<__m512i>(halves), as<__m512i>(round_both(first, second))));
}

/// sum + the two products of the halves of each word.
TRAINKERN_DETAIL_INLINE F32 add_product(Target /*target*/, NativeBf16 /*instructions*/, F32 left, F32 right, F32 sum) {
  return mul_add_pairs(left, right, sum);
}

}  // namespace trainkern::detail::avx512
TRAINKERN_DETAIL_END_TARGET

#endif
