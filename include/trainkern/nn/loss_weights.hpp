#pragma once

// The weights that a loss gives to rows, classes or columns.

#include <cmath>
#include <string_view>

#include "trainkern/core/check.hpp"
#include "trainkern/core/either_vector.hpp"

namespace trainkern::detail {

/// Absent weights are all 1.
template <class Weights>
double weight_at(const Weights& weights, Index i) {
  return weights.given() ? static_cast<double>(weights[i]) : 1;
}

/// C is the type that the loss computes in.
template <class C>
void check_loss_weights(const Check& check, std::string_view name, const RealVector& weights, Index size) {
  const VectorView<const C> typed = weights.as<C>();
  check.that(typed.given() == weights.given(), name, " must be ", sizeof(C) == sizeof(float) ? "float" : "double",
             ", which is the type that this call computes in");
  check.shape(name, typed, size);
  for (Index i = 0; i < typed.size(); ++i) {
    check.that(typed[i] >= 0 && std::isfinite(typed[i]), name, "[", i, "] is ", typed[i],
               ", but a weight must be finite and not negative");
  }
}

/// The sum of `size` weights.
inline double total_weight(const RealVector& weights, Index size) {
  if (!weights.given()) return static_cast<double>(size);
  double total = 0;
  for (Index i = 0; i < size; ++i) total += weights[i];
  return total;
}

}  // namespace trainkern::detail
