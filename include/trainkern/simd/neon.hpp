#pragma once

// The primitives for 64-bit Arm, where NEON is always there. portable.hpp documents them.

#include "trainkern/simd/compiler.hpp"

#if defined(TRAINKERN_DETAIL_NEON)

#include <arm_neon.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "trainkern/core/types.hpp"

namespace trainkern::detail::neon {

struct Target {
  static constexpr Isa isa = Isa::neon;
  static constexpr int vector_bytes = 16;
  static constexpr int tile_rows = 5, tile_vectors = 4;
  static constexpr int philox_chains = 4;
};

#include "trainkern/simd/gnu_vectors.inl"

TRAINKERN_DETAIL_INLINE U32 load(const std::uint16_t* from) { return as<U32>(vmovl_u16(load_bytes<uint16x4_t>(from))); }
TRAINKERN_DETAIL_INLINE U32 load_high(const std::uint16_t* from) { return load(from) << 16; }
TRAINKERN_DETAIL_INLINE void store_high(std::uint16_t* to, U32 v) {
  store_bytes(to, vmovn_u32(as<uint32x4_t>(v >> 16)));
}

TRAINKERN_DETAIL_INLINE F32 load(const Eigen::half* from) { return vcvt_f32_f16(load_bytes<float16x4_t>(from)); }
TRAINKERN_DETAIL_INLINE void store(Eigen::half* to, F32 v) { store_bytes(to, vcvt_f16_f32(v)); }

TRAINKERN_DETAIL_INLINE F32 mul_add(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
TRAINKERN_DETAIL_INLINE F64 mul_add(F64 a, F64 b, F64 c) { return vfmaq_f64(c, a, b); }
TRAINKERN_DETAIL_INLINE F32 sqrt(F32 v) { return vsqrtq_f32(v); }
TRAINKERN_DETAIL_INLINE F64 sqrt(F64 v) { return vsqrtq_f64(v); }
TRAINKERN_DETAIL_INLINE F32 clamp(F32 v, F32 low, F32 high) { return vminq_f32(high, vmaxq_f32(low, v)); }

TRAINKERN_DETAIL_INLINE unsigned less_bits(U32 a, U32 b) {
  return vaddvq_u32(as<uint32x4_t>(as<U32>(a < b) & U32{1, 2, 4, 8}));
}

TRAINKERN_DETAIL_INLINE F32 keep(F32 v, unsigned bits, int first = 0) {
  return as<F32>(as<I32>(v) & ((splat(bits) & (U32{1, 2, 4, 8} << first)) != 0));
}
TRAINKERN_DETAIL_INLINE F64 keep(F64 v, unsigned bits, int first = 0) {
  return as<F64>(as<I32>(v) & ((splat(bits) & (U32{1, 1, 2, 2} << first)) != 0));
}

TRAINKERN_DETAIL_INLINE U32 mul_even(U32 a, U32 b) {
  return as<U32>(vmull_u32(vmovn_u64(as<uint64x2_t>(a)), vmovn_u64(as<uint64x2_t>(b))));
}

template <int i, int j>
TRAINKERN_DETAIL_INLINE U32 pick(U32 a, U32 b) {
  return U32{a[i], a[j], b[i], b[j]};
}

}  // namespace trainkern::detail::neon

#endif
