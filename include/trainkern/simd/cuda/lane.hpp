#pragma once

// The primitives for a thread of a GPU, which is a vector of one lane. portable.hpp documents them.

#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "trainkern/core/activation.hpp"
#include "trainkern/core/cuda/grid.hpp"

namespace trainkern::detail::gpu {

using F32 = float;
using F64 = double;
using U32 = std::uint32_t;

template <class To, class From>
__device__ To as(From v) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &v, sizeof v);
  return result;
}

template <class T>
__device__ T splat(T x) {
  return x;
}

template <class T, class V>
__device__ V where_less(T a, T b, V yes, V no) {
  return a < b ? yes : no;
}

__device__ inline F32 first_lane(F32 v) { return v; }
__device__ inline F32 mul_add(F32 a, F32 b, F32 c) { return fmaf(a, b, c); }
__device__ inline F32 rounded_product(F32 a, F32 b) { return __fmul_rn(a, b); }
__device__ inline F32 sqrt(F32 v) { return sqrtf(v); }
__device__ inline F32 clamp(F32 v, F32 low, F32 high) { return min_of(max_of(v, low), high); }

}  // namespace trainkern::detail::gpu

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/arithmetic.inl"
#include "trainkern/simd/cuda/for_device.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/activations.inl"
#include "trainkern/simd/cuda/for_device.inl"
