#pragma once

#include <array>
#include <cstdlib>
#include <string_view>

#include "trainkern/core/error.hpp"

// The tuned paths need the vector types and target pragmas of GCC or Clang.
#if defined(__GNUC__) && defined(__x86_64__)
#define TRAINKERN_DETAIL_X86 1
#include <cpuid.h>
#elif defined(__GNUC__) && defined(__aarch64__) && defined(__ARM_NEON) && !defined(__AARCH64EB__)
#define TRAINKERN_DETAIL_NEON 1
#endif

namespace trainkern {

/// An instruction set that the kernels are compiled for. avx2 includes FMA and F16C; avx512 is F, BW, DQ and VL.
enum class Isa { portable, neon, avx2, avx512 };

namespace detail {

/// From the slowest to the fastest.
inline constexpr std::array all_isas{Isa::portable, Isa::neon, Isa::avx2, Isa::avx512};

constexpr std::string_view name_of(Isa isa) {
  switch (isa) {
    case Isa::portable:
      return "portable";
    case Isa::neon:
      return "neon";
    case Isa::avx2:
      return "avx2";
    case Isa::avx512:
      return "avx512";
  }
  return "unknown";
}

TRAINKERN_DETAIL_COLD inline Isa widest_isa() {
#if defined(TRAINKERN_DETAIL_X86)
  __builtin_cpu_init();
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  if (!f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::portable;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::avx512 : Isa::avx2;
#elif defined(TRAINKERN_DETAIL_NEON)
  return Isa::neon;
#else
  return Isa::portable;
#endif
}

#if defined(TRAINKERN_DETAIL_X86)
/// Whether AVX-512 BF16 is there and doubles the peak. On Intel's CPUs it is no faster than float.
inline bool has_fast_bf16() {
  static const bool fast = [] {
    constexpr unsigned avx512_bf16 = 1U << 5;
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __builtin_cpu_init();
    return __builtin_cpu_is("amd") && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & avx512_bf16) != 0;
  }();
  return fast;
}
#endif

}  // namespace detail

/// Whether this build has kernels for `isa` and this CPU runs them.
inline bool supported(Isa isa) {
  static const Isa widest = detail::widest_isa();
  return isa == Isa::portable || isa == widest || (isa == Isa::avx2 && widest == Isa::avx512);
}

namespace detail {

/// The instruction set of that name, or the fastest one for no name.
TRAINKERN_DETAIL_COLD inline Isa choose_isa(const char* requested) {
  if (requested == nullptr || *requested == '\0') return widest_isa();
  for (const Isa isa : all_isas) {
    if (name_of(isa) != requested) continue;
    if (!supported(isa))
      fail("best_isa", "TRAINKERN_ISA is ", requested, ", but this CPU's best is ", name_of(widest_isa()));
    return isa;
  }
  fail("best_isa", "TRAINKERN_ISA is \"", requested, "\", but must be portable, neon, avx2 or avx512");
}

}  // namespace detail

/// The fastest supported instruction set, or the one that the environment variable TRAINKERN_ISA names.
///
/// It looks once. Throws Error if the variable names one that is unknown or not supported.
inline Isa best_isa() {
  static const Isa best = detail::choose_isa(std::getenv("TRAINKERN_ISA"));
  return best;
}

}  // namespace trainkern
