#pragma once

// Learning-rate schedules. Each gives the factor for the peak rate at a step, counted from 0, and they multiply:
//
//   adam.set_learning_rate(peak * linear_warmup(step, 100) * cosine_decay(step - 100, steps - 100));
//
// A decay is 1 up to its step 0, whatever its length, so a run may end within its warm-up. After its end it stays at
// its last value.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "trainkern/core/check.hpp"

namespace trainkern {
namespace detail {

/// How far a decay has come, in [0, 1].
inline double decay_progress(const Check& check, std::int64_t step, std::int64_t steps, double final_factor) {
  check.finite_and_not_negative("final_factor", final_factor);
  if (step <= 0) return 0;
  check.that(steps >= 1, "steps is ", steps, ", but must be at least 1 once the decay has begun");
  return std::min(static_cast<double>(step) / static_cast<double>(steps), 1.0);
}

}  // namespace detail

/// 1 / steps, 2 / steps, and so on up to 1. With 0 steps it is always 1. Throws Error on a negative argument.
[[nodiscard]] inline double linear_warmup(std::int64_t step, std::int64_t steps) {
  const detail::Check check{"linear_warmup"};
  check.that(step >= 0, "step is ", step, ", but must not be negative");
  check.that(steps >= 0, "steps is ", steps, ", but must not be negative");
  if (step >= steps) return 1;
  return static_cast<double>(step + 1) / static_cast<double>(steps);
}

/// A line from 1 at step 0 to final_factor at step `steps`. Throws Error if steps is below 1 after step 0, or unless
/// final_factor is finite and not negative.
[[nodiscard]] inline double linear_decay(std::int64_t step, std::int64_t steps, double final_factor = 0) {
  return std::lerp(1.0, final_factor, detail::decay_progress({"linear_decay"}, step, steps, final_factor));
}

/// The same along half a cosine wave.
[[nodiscard]] inline double cosine_decay(std::int64_t step, std::int64_t steps, double final_factor = 0) {
  const double progress = detail::decay_progress({"cosine_decay"}, step, steps, final_factor);
  return std::lerp(1.0, final_factor, (1 - std::cos(std::numbers::pi * progress)) / 2);
}

/// 1, multiplied by `factor` after every `period` steps.
///
/// Throws Error if period is below 1 after step 0, or factor lies outside [0, 1].
[[nodiscard]] inline double step_decay(std::int64_t step, std::int64_t period, double factor) {
  const detail::Check check{"step_decay"};
  check.rate("factor", factor);
  if (step <= 0) return 1;
  check.that(period >= 1, "period is ", period, ", but must be at least 1 once the decay has begun");
  const std::int64_t periods = step / period;
  return std::pow(factor, static_cast<double>(periods));
}

}  // namespace trainkern
