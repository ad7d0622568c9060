#pragma once

#include <string>

#include "trainkern/module/module.hpp"

namespace trainkern {

/// Holds each element of every gradient within plus and minus `limit`. NaN stays NaN.
///
/// Equal ids, and the dense and sparse gradients of one weight, are summed first. Throws Error, with nothing changed,
/// if limit is negative or NaN, or if a sparse gradient names a row that its parameter lacks.
inline void clip_grad_value(Module& model, double limit) {
  using Access = detail::TrainableAccess;
  const detail::Check check{"clip_grad_value"};
  check.that(limit >= 0, "limit is ", limit, ", but must not be negative");
  model.for_each_trainable(
      [&](const std::string& path, const Trainable& weight) { Access::gradient(weight).check_ids(check, path); });
  model.for_each_trainable([&](Trainable& weight) { Access::gradient(weight).clamp(limit); });
}

}  // namespace trainkern
