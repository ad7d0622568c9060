#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "trainkern/core/isa.hpp"
#include "trainkern/simd/avx2.hpp"
#include "trainkern/simd/avx512.hpp"
#include "trainkern/simd/neon.hpp"
#include "trainkern/simd/portable.hpp"

namespace trainkern::detail {

/// The element count of a load or store that fills a vector.
struct Whole {};

/// Calls call(target) with the `Target` of a supported instruction set.
///
/// An unqualified kernel(target, ...) inside `call` then finds that set's kernel by argument-dependent lookup.
template <class Call>
auto dispatch([[maybe_unused]] Isa isa, Call&& call) {
#if defined(TRAINKERN_DETAIL_X86)
  if (isa == Isa::avx512) return call(avx512::Target{});
  if (isa == Isa::avx2) return call(avx2::Target{});
#elif defined(TRAINKERN_DETAIL_NEON)
  if (isa == Isa::neon) return call(neon::Target{});
#endif
  return call(portable::Target{});
}

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/arithmetic.inl"
#include "trainkern/simd/for_each_isa.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/vectors.inl"
#include "trainkern/simd/for_each_isa.inl"
