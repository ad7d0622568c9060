#pragma once

// A STAND-IN for NVIDIA's header, with only what trainkern uses: see bed.hpp.

#include <Eigen/Core>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.

struct __half {
  std::uint16_t bits;
};

inline __half __ushort_as_half(std::uint16_t bits) { return {bits}; }
inline std::uint16_t __half_as_ushort(__half x) { return x.bits; }
inline __half __float2half_rn(float x) { return {Eigen::numext::bit_cast<std::uint16_t>(Eigen::half(x))}; }
inline float __half2float(__half x) { return static_cast<float>(Eigen::numext::bit_cast<Eigen::half>(x.bits)); }

// NOLINTEND(readability-identifier-naming)
