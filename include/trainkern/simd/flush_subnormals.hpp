#pragma once

#include <cstdint>

#include "trainkern/simd/compiler.hpp"

#if defined(TRAINKERN_DETAIL_X86)
#include <xmmintrin.h>
#endif

namespace trainkern::detail {

/// While it lives, this thread's arithmetic takes subnormal numbers for zero; then the old mode is back.
///
/// Decaying moments and gradients pass through the subnormal range, where many CPUs are far slower.
class FlushSubnormals {
 public:
  FlushSubnormals() {
    const Mode old = mode();
    found_ = old & flush_bits;
    if (found_ != flush_bits) set_mode(old | flush_bits);
  }
  ~FlushSubnormals() {
    if (found_ != flush_bits) set_mode((mode() & ~flush_bits) | found_);
  }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
#if defined(TRAINKERN_DETAIL_X86)
  using Mode = unsigned;
  static constexpr Mode flush_bits = 0x8040;  // MXCSR: flush to zero, denormals are zero
  static Mode mode() { return _mm_getcsr(); }
  static void set_mode(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(TRAINKERN_DETAIL_NEON)
  using Mode = std::uint64_t;
  static constexpr Mode flush_bits = Mode{1} << 24;  // FPCR.FZ
  static Mode mode() {
    Mode mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set_mode(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Mode = unsigned;
  static constexpr Mode flush_bits = 0;
  static Mode mode() { return 0; }
  static void set_mode(Mode /*mode*/) {}
#endif

  Mode found_;
};

}  // namespace trainkern::detail
