#pragma once

// What a step checks, unless check_finite is off, so that its weights and slots stay finite.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "trainkern/core/check.hpp"
#include "trainkern/rules/rule.hpp"

namespace trainkern::detail {

/// The largest value of C whose square is finite.
template <class C>
inline constexpr double largest_gradient = std::is_same_v<C, float> ? 0x1.fffffep63 : 0x1.fffffffffffffp511;

/// The largest gradient that a step on weights of T can take.
template <class Rule, class T>
double gradient_limit(const RuleStep& step) {
  return std::min(largest_gradient<Compute<T>>, Rule::gradient_limit(step, largest_value<T>()));
}

/// The check of one weight's step.
struct FiniteCheck {
  FunctionName function;
  std::string_view path = {};  ///< Empty outside a Module.
  double limit = 0;            ///< Of a gradient's magnitude.

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE bool passes(double gradient) const { return std::abs(gradient) <= limit; }

  /// Throws NonFiniteGradient unless the whole row passes.
  template <class C>
  TRAINKERN_DETAIL_COLD void row(std::int64_t id, const C* gradient, Index cols) const {
    for (Index c = 0; c < cols; ++c) {
      if (!passes(gradient[c])) refuse(gradient[c], " for the id " + std::to_string(id));
    }
  }

  [[noreturn]] TRAINKERN_DETAIL_COLD void refuse(double gradient, std::string_view place) const {
    const std::string_view why = std::isfinite(gradient) ? ", which is too large to step on" : "";
    throw NonFiniteGradient(
        message_of(function, {"the gradient", path.empty() ? "" : " of ", path, " is ", gradient, place, why}));
  }
};

/// Beyond this a decay would multiply the weights by less than -1, step after step.
inline void check_decay(const Check& check, double learning_rate, double weight_decay) {
  check.that(learning_rate * weight_decay <= 2, "learning_rate times weight_decay is ", learning_rate * weight_decay,
             ", but above 2 the weights grow until they overflow");
}

}  // namespace trainkern::detail
