#pragma once

// Non-temporal stores, which bypass the caches.
//
// They save reading the line that they overwrite, but evict it if it is there.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "trainkern/simd/cache.hpp"

#if defined(TRAINKERN_DETAIL_X86)
#include <emmintrin.h>
#endif

namespace trainkern::detail {

/// What the address of a streaming store must be a multiple of.
inline constexpr Index stream_alignment = 16;

/// Whether a pass over this much memory leaves little of it cached.
///
/// The last-level size that systems report may be a whole socket's. What one core reaches follows its second level.
inline bool outruns_caches(Index bytes) { return bytes > 32 * level2_bytes(); }

/// Copies the bytes of a vector or a small array.
template <class Bytes>
TRAINKERN_DETAIL_INLINE void stream_out(void* to, const Bytes& from) {
#if defined(TRAINKERN_DETAIL_X86)
  if constexpr (sizeof from % stream_alignment == 0) {
    TRAINKERN_DETAIL_UNROLL
    for (std::size_t i = 0; i < sizeof from / stream_alignment; ++i) {
      _mm_stream_si128(static_cast<__m128i*>(to) + i, _mm_loadu_si128(reinterpret_cast<const __m128i*>(&from) + i));
    }
    return;
  }
#endif
  std::memcpy(to, &from, sizeof from);
}

/// Copies bytes to any address. The lines that they fill bypass the caches, and those at the edges do not.
TRAINKERN_DETAIL_INLINE void stream_lines(void* to, const void* from, Index count) {
  using Line = std::array<std::byte, cache_line>;
  auto* const target = static_cast<std::byte*>(to);
  const auto* const source = static_cast<const std::byte*>(from);
  const auto to_next_line = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(to) % cache_line);
  Index done = std::min(to_next_line, count);
  if (done > 0) std::memcpy(target, source, static_cast<std::size_t>(done));
  for (; done + cache_line <= count; done += cache_line)
    stream_out(target + done, *reinterpret_cast<const Line*>(source + done));
  if (done < count) std::memcpy(target + done, source + done, static_cast<std::size_t>(count - done));
}

/// Must come between a thread's streaming stores and another thread's reading of them.
inline void finish_streaming() {
#if defined(TRAINKERN_DETAIL_X86)
  _mm_sfence();
#endif
}

}  // namespace trainkern::detail
