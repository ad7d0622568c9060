#pragma once

// What is done to all the gradients of a model between its backward and its step. Each function shares its work
// among the threads of the model's context, or of the one that it is given.

#include <cmath>
#include <cstddef>
#include <span>

#include "trainkern/module/module.hpp"

namespace trainkern {
namespace detail {

/// Calls visit(entry, gradient) for each weight. They lie all over the heap, and a small one costs little more than its
/// cache misses, so the coming ones are fetched meanwhile.
template <class Visit>
void for_each_gradient(const Module& model, const Visit& visit) {
  constexpr std::size_t ahead = 8;
  census_of(model).note_use_as_model();
  const auto listing = Listing::of(model);
  const std::span<AnyGradient* const> gradients = listing->gradients;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (i + ahead < gradients.size()) {
      prefetch(listing->trainables[i + ahead].trainable);
      prefetch_bytes(gradients[i + ahead], sizeof(Gradient<float>));
    }
    visit(listing->trainables[i], *gradients[i]);
  }
}

/// Calls change(gradient, pass) for each weight, and finishes the ElementPass that those calls fill.
template <class Change>
void apply_to_gradients(Module& model, const Context& context, const Change& change) {
  ElementPass pass(model.effective_context(context));
  census_of(model).note_training();
  for_each_gradient(model, [&](const auto& /*entry*/, AnyGradient& gradient) { change(gradient, pass); });
  pass.finish();
}

/// The same, after checking the ids of every sparse gradient, so that an Error leaves all gradients unchanged.
template <class Change>
void check_and_apply_to_gradients(const Check& check, Module& model, const Context& context, const Change& change) {
  const Context effective = model.effective_context(context);
  for_each_gradient(
      model, [&](const auto& entry, AnyGradient& gradient) { gradient.check_ids(check, entry.path, effective); });
  apply_to_gradients(model, effective, change);
}

}  // namespace detail

/// The squared L2 norm of all trainable gradients, summed in double.
///
/// Equal ids are merged, a tied parameter counts once, and its dense and sparse gradients are summed first.
inline double squared_grad_norm(const Module& model, const Context& context = {}) {
  detail::ElementPass pass(model.effective_context(context));
  detail::for_each_gradient(model, [&](const auto& entry, const detail::AnyGradient& gradient) {
    if (entry.trainable->trainable()) gradient.add_squared_norm(pass);
  });
  return detail::finish_squared_norm(pass);
}

/// Multiplies every gradient by `factor`. Throws Error, with nothing changed, unless that is finite.
inline void scale_grads(Module& model, double factor, const Context& context = {}) {
  detail::Check{"scale_grads"}.that(std::isfinite(factor), "factor is ", factor, ", but must be finite");
  detail::check_and_apply_to_gradients({"scale_grads"}, model, context,
                                       [&](auto& gradient, auto& pass) { gradient.scale(factor, pass); });
}

/// Clamps each element of every gradient to [-limit, limit]. NaN stays NaN.
///
/// Equal ids, and the dense and sparse gradients of one weight, are summed first. Throws Error, with nothing changed,
/// if limit is negative or NaN, or if a sparse gradient names a row that its parameter lacks.
inline void clip_grad_value(Module& model, double limit, const Context& context = {}) {
  const detail::Check check{"clip_grad_value"};
  check.that(limit >= 0, "limit is ", limit, ", but must not be negative");
  detail::check_and_apply_to_gradients(check, model, context,
                                       [&](auto& gradient, auto& pass) { gradient.clamp(limit, pass); });
}

/// Empties all gradients, frozen or not, and keeps their memory. Call it once for each step.
///
/// Steps then skip each weight until it gets a gradient, as after PyTorch's zero_grad().
inline void clear_grads(Module& model, const Context& context = {}) {
  detail::apply_to_gradients(model, context, [](auto& gradient, auto& pass) { gradient.clear(pass); });
}

/// The same, but a weight that had a gradient goes on stepping, on zeros: PyTorch's zero_grad(set_to_none=False).
inline void zero_grads(Module& model, const Context& context = {}) {
  detail::apply_to_gradients(model, context, [](auto& gradient, auto& pass) { gradient.zero(pass); });
}

namespace detail {

inline void check_max_norm(const Check& check, double max_norm) {
  check.that(max_norm >= 0, "max_norm is ", max_norm, ", but must not be negative");
}

[[noreturn]] inline void refuse_norm(const Check& check, double norm) {
  throw NonFiniteGradient(message_of(check.function, {"the gradient's norm is ", norm, ", but must be finite"}));
}

inline double clip_to(Module& model, double norm, double max_norm, const Context& context) {
  const Check check{"clip_grad_norm"};
  check_max_norm(check, max_norm);
  if (!std::isfinite(norm)) refuse_norm(check, norm);
  if (norm > max_norm) scale_grads(model, max_norm / norm, context);
  return norm;
}

}  // namespace detail

/// Scales the gradients so that their norm is at most max_norm, and returns the norm that they had.
///
/// Throws Error if max_norm is negative or NaN, and NonFiniteGradient if the norm is not finite, with nothing changed.
inline double clip_grad_norm(Module& model, double max_norm, const Context& context = {}) {
  return detail::clip_to(model, std::sqrt(squared_grad_norm(model, context)), max_norm, context);
}

}  // namespace trainkern
