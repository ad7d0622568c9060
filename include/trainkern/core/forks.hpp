#pragma once

#include <atomic>
#include <cstdint>

#if __has_include(<pthread.h>) && !defined(_WIN32)
#include <pthread.h>
#endif

namespace trainkern::detail {

/// 1 in the process that first calls it, and one more in each child that is forked from then on.
inline const std::atomic<std::uint64_t>& process_generation() {
  static std::atomic<std::uint64_t> generation = 1;
#if __has_include(<pthread.h>) && !defined(_WIN32)
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });
#endif
  return generation;
}

}  // namespace trainkern::detail
