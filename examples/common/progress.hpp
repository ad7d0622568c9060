#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <utility>

#include "common/loss_csv.hpp"

#if __has_include(<unistd.h>)
#include <unistd.h>
#endif

namespace example {

/// Shows loss, speed and time left: one line that rewrites itself on a terminal, plain lines elsewhere.
class Progress {
 public:
  /// Each epoch goes over `epoch_size` things, which `unit` names: "chars", say. Every batch also goes to `losses`.
  Progress(std::string unit, std::size_t epoch_size, int epochs, LossCsv losses)
      : unit_(std::move(unit)),
        epoch_size_(static_cast<double>(epoch_size)),
        epochs_(epochs),
        losses_(std::move(losses)) {}

  /// Epochs count from 0.
  void start_epoch(int epoch) {
    epoch_ = epoch;
    done_ = loss_sum_ = shown_at_ = 0;
    start_ = Clock::now();
  }

  /// Records a batch of `count` things with this mean loss.
  void advance(std::int64_t count, double loss) {
    losses_.add(epoch_, count, loss);
    done_ += static_cast<double>(count);
    loss_sum_ += loss * static_cast<double>(count);
    seconds_ = std::max(1e-9, std::chrono::duration<double>(Clock::now() - start_).count());
    if (done_ < epoch_size_ && seconds_ - shown_at_ < (on_terminal_ ? 0.1 : 5)) return;
    shown_at_ = seconds_;
    show();
  }

 private:
  using Clock = std::chrono::steady_clock;

  static bool stdout_is_terminal() {
#if __has_include(<unistd.h>)
    return isatty(STDOUT_FILENO) != 0;
#else
    return false;
#endif
  }

  void show() const {
    const double speed = done_ / seconds_;
    const auto left = static_cast<long long>(((epochs_ - epoch_) * epoch_size_ - done_) / speed);
    if (on_terminal_) std::printf("\r\x1b[K");
    std::printf("epoch %d/%d %3.0f%%  loss %.4f  %.0f %s/s  %lld:%02lld left", epoch_ + 1, epochs_,
                100 * done_ / epoch_size_, loss_sum_ / done_, speed, unit_.c_str(), left / 60, left % 60);
    if (!on_terminal_ || done_ >= epoch_size_) std::printf("\n");
    std::fflush(stdout);
  }

  std::string unit_;
  double epoch_size_;
  int epochs_, epoch_ = 0;
  LossCsv losses_;
  bool on_terminal_ = stdout_is_terminal();
  double done_ = 0, loss_sum_ = 0, seconds_ = 0, shown_at_ = 0;
  Clock::time_point start_;
};

}  // namespace example
