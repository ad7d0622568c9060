#pragma once

#include "trainkern/core/float_mode.hpp"

namespace trainkern::detail {

#if defined(TRAINKERN_DETAIL_X86) || defined(TRAINKERN_DETAIL_NEON)

/// While it lives, this thread's arithmetic takes subnormal numbers for zero; then the old mode is back.
///
/// Decaying moments and gradients pass through the subnormal range, where many CPUs are far slower.
class FlushSubnormals {
 public:
  FlushSubnormals() {
    const FloatMode old = float_mode();
    found_ = old & flush_bits;
    if (found_ != flush_bits) set_float_mode(old | flush_bits);
  }
  ~FlushSubnormals() {
    if (found_ != flush_bits) set_float_mode((float_mode() & ~flush_bits) | found_);
  }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
#if defined(TRAINKERN_DETAIL_X86)
  static constexpr FloatMode flush_bits = 0x8040;  // MXCSR: flush to zero, denormals are zero
#else
  static constexpr FloatMode flush_bits = FloatMode{1} << 24;  // FPCR.FZ
#endif

  FloatMode found_;
};

#else

/// Standard C++ has no such mode, so other CPUs keep their subnormal numbers.
class [[maybe_unused]] FlushSubnormals {};

#endif

}  // namespace trainkern::detail
