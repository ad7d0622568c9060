#pragma once

#include <atomic>
#include <condition_variable>  // and its clock: <chrono> itself would bring all of <format> along
#include <mutex>
#include <thread>

#include "trainkern/core/isa.hpp"

namespace trainkern::detail {

/// Tells the core that this is a loop which waits, so that it spares the other thread of the core.
inline void pause_in_spin() {
#if defined(TRAINKERN_DETAIL_X86)
  asm volatile("pause");
#elif defined(TRAINKERN_DETAIL_NEON)
  asm volatile("isb");
#endif
}

/// Returns whether `word` has come to differ from `old` within about that time.
template <class Word>
bool spin_until_changed(const std::atomic<Word>& word, Word old, std::chrono::microseconds patience) {
  constexpr int looks_between_clocks = 16;
  if (word != old) return true;
  const auto end = std::chrono::steady_clock::now() + patience;
  do {
    for (int look = 0; look < looks_between_clocks; ++look) {
      pause_in_spin();
      if (word != old) return true;
    }
  } while (std::chrono::steady_clock::now() < end);
  return false;
}

/// Where one thread sleeps until others have changed an atomic. Waking costs them one read while it is awake.
///
/// The atomic must be written, and read by the condition, in sequentially consistent order.
class Waiter {
 public:
  template <class Condition>
  void sleep_until(const Condition& holds) {
    std::unique_lock lock(mutex_);
    for (asleep_ = true; !holds(); asleep_ = true) woken_.wait(lock);
    asleep_ = false;
  }

  void wake() {
    if (!asleep_ || !asleep_.exchange(false)) return;
    // Once the lock can be had, the sleeper is not between its condition and its wait.
    mutex_.lock();
    mutex_.unlock();
    woken_.notify_one();
  }

 private:
  std::atomic<bool> asleep_ = false;
  std::mutex mutex_;
  std::condition_variable woken_;
};

}  // namespace trainkern::detail
