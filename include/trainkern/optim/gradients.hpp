#pragma once

// What is done to all the gradients of a model between its backward and its step.

#include <cmath>

#include "trainkern/module/module.hpp"

namespace trainkern {

/// The squared L2 norm of all trainable gradients, summed in double.
///
/// Equal ids are merged, a tied parameter counts once, and its dense and sparse gradients are summed first.
inline double squared_grad_norm(const Module& model) {
  double sum = 0;
  model.for_each_trainable([&](const Trainable& weight) {
    if (weight.trainable()) sum += weight.squared_grad_norm();
  });
  return sum;
}

/// Multiplies every gradient by `factor`. Throws Error, with nothing changed, unless that is finite.
inline void scale_grads(Module& model, double factor) {
  detail::Check{"scale_grads"}.that(std::isfinite(factor), "factor is ", factor, ", but must be finite");
  model.for_each_trainable([&](Trainable& weight) { weight.scale_grad(factor); });
}

/// Sets dense gradients to zero and empties sparse ones, frozen or not. Their memory is kept.
///
/// A weight that has had a gradient goes on stepping, on zeros: PyTorch's zero_grad(set_to_none=False).
inline void zero_grads(Module& model) {
  model.for_each_trainable([](Trainable& weight) { detail::TrainableAccess::gradient(weight).zero(); });
}

/// As zero_grads, but each weight then sits out steps until it gets a gradient: PyTorch's zero_grad().
inline void clear_grads(Module& model) {
  model.for_each_trainable([](Trainable& weight) { detail::TrainableAccess::gradient(weight).clear(); });
}

namespace detail {

inline void check_max_norm(const Check& check, double max_norm) {
  check.that(max_norm >= 0, "max_norm is ", max_norm, ", but must not be negative");
}

[[noreturn]] inline void refuse_norm(const Check& check, double norm) {
  throw NonFiniteGradient(message_of(check.function, {"the gradient's norm is ", norm, ", but must be finite"}));
}

inline double clip_to(Module& model, double norm, double max_norm) {
  const Check check{"clip_grad_norm"};
  check_max_norm(check, max_norm);
  if (!std::isfinite(norm)) refuse_norm(check, norm);
  if (norm > max_norm) scale_grads(model, max_norm / norm);
  return norm;
}

}  // namespace detail

/// Scales the gradients so that their norm is at most max_norm, and returns the norm that they had.
///
/// Throws Error if max_norm is negative or NaN, and NonFiniteGradient if the norm is not finite, with nothing changed.
inline double clip_grad_norm(Module& model, double max_norm) {
  return detail::clip_to(model, std::sqrt(squared_grad_norm(model)), max_norm);
}

}  // namespace trainkern
