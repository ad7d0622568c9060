#pragma once

#include <cstdint>

#include "trainkern/core/buffer.hpp"
#include "trainkern/simd/compiler.hpp"

#if __has_include(<unistd.h>)
#include <unistd.h>
#endif

namespace trainkern::detail {

/// The size of a core's first-level data cache, or the least that is usual where the system does not tell.
inline Index level1_bytes() {
#if defined(_SC_LEVEL1_DCACHE_SIZE)
  static const Index reported = sysconf(_SC_LEVEL1_DCACHE_SIZE);
  if (reported > 0) return reported;
#endif
  return Index{32} << 10;
}

/// The size of a core's second-level cache, or a modest guess where the system does not tell.
inline Index level2_bytes() {
  constexpr Index guess = Index{512} << 10;
#if defined(_SC_LEVEL2_CACHE_SIZE)
  static const Index reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (reported > 0) return reported;
#elif defined(TRAINKERN_DETAIL_X86)
  static const Index reported = [] {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid(0x80000006, &eax, &ebx, &ecx, &edx) != 0 ? Index{ecx >> 16} << 10 : 0;
  }();
  if (reported > 0) return reported;
#endif
  return guess;
}

/// How close to the core a prefetch brings its line.
enum class CacheLevel { second = 2, first = 3 };

/// Starts to fetch the line `bytes` past `data`. That address need not be valid.
template <CacheLevel level = CacheLevel::first>
TRAINKERN_DETAIL_INLINE void prefetch([[maybe_unused]] const void* data, [[maybe_unused]] Index bytes = 0) {
#if defined(__GNUC__)
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(data) + static_cast<std::uintptr_t>(bytes);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(level));
  asm volatile("");  // or GCC drops the calls of a function that does nothing but prefetch
#endif
}

/// The same for bytes that may start anywhere in a line.
template <CacheLevel level = CacheLevel::first>
TRAINKERN_DETAIL_INLINE void prefetch_bytes(const void* data, Index count) {
  for (Index byte = 0; byte < count; byte += cache_line) prefetch<level>(data, byte);
  prefetch<level>(data, count - 1);
}

/// Returns the address, forced into a register of its own. Otherwise the compiler may fold its computation into
/// indexed operands, which take more micro-operations.
template <class T>
TRAINKERN_DETAIL_INLINE T* in_register(T* address) {
#if defined(__GNUC__)
  asm("" : "+r"(address));
#endif
  return address;
}

/// A row stride of at least `count` elements: an odd number of cache lines, so that rows use all cache sets.
template <class T>
constexpr Index spread_stride(Index count) {
  constexpr Index line = cache_line / size_of<T>;
  return (ceil_div(count, line) | 1) * line;
}

}  // namespace trainkern::detail
