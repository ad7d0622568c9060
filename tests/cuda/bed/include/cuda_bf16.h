#pragma once

// A STAND-IN for NVIDIA's header, with only what trainkern uses: see bed.hpp.

#include <Eigen/Core>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.

struct __nv_bfloat16 {
  std::uint16_t bits;
};

inline std::uint16_t __bfloat16_as_ushort(__nv_bfloat16 x) { return x.bits; }
inline __nv_bfloat16 __float2bfloat16_rn(float x) {
  return {Eigen::numext::bit_cast<std::uint16_t>(Eigen::bfloat16(x))};
}

// NOLINTEND(readability-identifier-naming)
