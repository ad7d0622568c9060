#pragma once

#include <algorithm>
#include <cmath>

#include "trainkern/module/parameter.hpp"
#include "trainkern/optim/keyed_table.hpp"

namespace trainkern {
namespace detail {

/// Of the sum of the dense and the sparse gradient, which is not built.
template <class T>
double squared_norm_of(const Parameter<T>& parameter) {
  if (!parameter.has_grad()) return parameter.has_sparse_grad() ? parameter.sparse_grad().squared_norm() : 0;
  const auto dense = parameter.grad();
  double sum = sum_of_squares(dense.data(), dense.size());
  if (!parameter.has_sparse_grad()) return sum;
  const auto ids = parameter.sparse_grad().ids();
  const auto values = parameter.sparse_grad().values();
  for (Index i = 0; i < ids.size(); ++i) {
    Check{"squared_grad_norm"}.that(ids[i] >= 0 && ids[i] < dense.rows(), "a sparse gradient has the id ", ids[i],
                                    ", but its parameter has ", dense.rows(), " rows");
    for (Index c = 0; c < dense.cols(); ++c) {
      const double d = dense(ids[i], c), s = values(i, c);
      sum += (d + s) * (d + s) - d * d;
    }
  }
  return sum < 0 ? 0 : sum;
}

}  // namespace detail

/// The squared L2 norm of all trainable gradients, summed in double.
///
/// Equal ids are merged, a tied parameter counts once, and its dense and sparse gradients are summed first.
inline double squared_grad_norm(const Module& module) {
  double sum = 0;
  module.for_each_parameter([&](const auto& parameter) {
    if (parameter.trainable()) sum += detail::squared_norm_of(parameter);
  });
  detail::for_each_keyed_table(module, [&](const detail::KeyedTable& table) {
    if (table.trainable()) sum += table.squared_grad_norm();
  });
  return sum;
}

/// Multiplies every gradient by `factor`. Throws Error, with nothing changed, unless that is finite.
inline void scale_grads(Module& module, double factor) {
  detail::Check{"scale_grads"}.that(std::isfinite(factor), "factor is ", factor, ", but must be finite");
  module.for_each_parameter([&]<class T>(Parameter<T>& parameter) {
    if (parameter.has_grad()) detail::scale_elements(parameter.grad().data(), parameter.size(), factor);
    if (parameter.has_sparse_grad()) parameter.sparse_grad().scale(factor);
  });
  detail::for_each_keyed_table(module, [&](detail::KeyedTable& table) { table.scale_grad(factor); });
}

/// Sets dense gradients to zero and empties sparse ones, frozen or not. Their memory is kept.
inline void zero_grads(Module& module) {
  module.for_each_parameter([]<class T>(Parameter<T>& parameter) {
    if (parameter.has_grad()) std::fill_n(parameter.grad().data(), parameter.size(), Compute<T>{0});
    if (parameter.has_sparse_grad()) parameter.sparse_grad().clear();
  });
  detail::for_each_keyed_table(module, [](detail::KeyedTable& table) { table.zero_grad(); });
}

namespace detail {

inline void check_clipping(double norm, double max_norm) {
  const Check check{"clip_grad_norm"};
  check.that(max_norm >= 0, "max_norm is ", max_norm, ", but must not be negative");
  check.that(std::isfinite(norm), "the gradient's norm is ", norm, ", but must be finite");
}

inline double clip_to(Module& module, double norm, double max_norm) {
  check_clipping(norm, max_norm);
  if (norm > max_norm) scale_grads(module, max_norm / norm);
  return norm;
}

}  // namespace detail

/// Scales the gradients so that their norm is at most max_norm, and returns the norm that they had.
///
/// Throws Error, with nothing changed, if the norm is not finite or max_norm is negative or NaN.
inline double clip_grad_norm(Module& module, double max_norm) {
  return detail::clip_to(module, std::sqrt(squared_grad_norm(module)), max_norm);
}

}  // namespace trainkern
