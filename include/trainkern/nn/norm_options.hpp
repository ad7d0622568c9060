#pragma once

#include "trainkern/core/check.hpp"

namespace trainkern {

/// Of each row:  layer: (x - mean(x)) / sqrt(variance(x) + epsilon)    rms: x / sqrt(mean(x^2) + epsilon)
enum class Norm { layer, rms };

/// Describes a norm. C is the Compute type of the rows, and each vector has an element for each column.
template <class C>
struct NormOptions {
  Norm kind = Norm::layer;
  VectorView<const C> gamma = {},
                      beta = {};  ///< The result is multiplied by gamma, and beta is added. Either may be {}.
  double epsilon = 1e-5;
  VectorView<C> d_gamma = {}, d_beta = {};  ///< The backward adds to those that are given.
};

namespace detail {

template <class C>
void check_norm(const Check& check, const NormOptions<C>& norm, Index cols) {
  check.finite_and_not_negative("epsilon", norm.epsilon);
  check.shape("gamma", norm.gamma, cols);
  check.shape("beta", norm.beta, cols);
  check.shape("d_gamma", norm.d_gamma, cols);
  check.shape("d_beta", norm.d_beta, cols);
}

}  // namespace detail
}  // namespace trainkern
