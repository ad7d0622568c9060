#pragma once

// A thread's floating-point mode: how it rounds, and whether it takes subnormal numbers for zero.
//
// Where the control register is known, it is used directly: MinGW-w64's fesetenv leaves MXCSR as it was.

#include <cfenv>
#include <cstdint>

#include "trainkern/core/isa.hpp"

namespace trainkern::detail {

#if defined(TRAINKERN_DETAIL_X86)

using FloatMode = std::uint32_t;

inline FloatMode float_mode() {
  FloatMode mode = 0;
  asm volatile("stmxcsr %0" : "=m"(mode));
  return mode;
}
inline void set_float_mode(FloatMode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }

#elif defined(TRAINKERN_DETAIL_NEON)

using FloatMode = std::uint64_t;

inline FloatMode float_mode() {
  FloatMode mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }

#else

using FloatMode = std::fenv_t;

inline FloatMode float_mode() {
  FloatMode mode;
  std::fegetenv(&mode);
  return mode;
}
inline void set_float_mode(const FloatMode& mode) { std::fesetenv(&mode); }

#endif

}  // namespace trainkern::detail
