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

/// Returns whether the condition has come to hold within about `timeout`.
template <class Condition>
bool spin_until(const Condition& holds, std::chrono::microseconds timeout) {
  constexpr int polls_per_clock_read = 16;
  if (holds()) return true;
  const auto end = std::chrono::steady_clock::now() + timeout;
  do {
    for (int poll = 0; poll < polls_per_clock_read; ++poll) {
      pause_in_spin();
      if (holds()) return true;
    }
  } while (std::chrono::steady_clock::now() < end);
  return false;
}

/// Where one thread waits until others have changed an atomic. Waking costs them one read while it is awake.
///
/// The atomic must be written, and read by the condition, in sequentially consistent order.
class Waiter {
 public:
  /// It spins, then yields, and last sleeps. Giving the core up lets it run a thread that the system has preempted.
  template <class Condition>
  void wait_until(const Condition& holds) {
    // A wake-up takes 10 to 50 microseconds, and most gaps in a step are shorter than before_sleep.
    constexpr std::chrono::microseconds before_yielding{20}, between_yields{2}, before_sleep{1000};
    if (spin_until(holds, before_yielding)) return;
    const auto sleep_time = std::chrono::steady_clock::now() + before_sleep;
    while (std::chrono::steady_clock::now() < sleep_time) {
      std::this_thread::yield();
      if (spin_until(holds, between_yields)) return;
    }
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
