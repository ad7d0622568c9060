#pragma once

#include <cstdint>

#include "trainkern/core/check.hpp"

namespace trainkern {

/// What t is in the factors 1 - beta^t: the optimizer's step count, or the number of the row's own updates.
enum class BiasCorrection { global, per_row };

/// Where epsilon is added: to sqrt(v), as TensorFlow and torch.optim.SparseAdam do, or to the bias-corrected
/// sqrt(v), as torch.optim.Adam does.
enum class EpsilonMode { tensorflow, torch_adam };

/// The options of Adam, for dense weights and for tables.
struct AdamOptions {
  double learning_rate = 1e-3;  ///< In [0, 10].
  double beta1 = 0.9;           ///< In [0, 1).
  double beta2 = 0.999;         ///< In [0, 1).
  double epsilon = 1e-8;        ///< In (0, 1].
  double weight_decay = 0;      ///< Finite, 0 or more. First, touched rows get w *= 1 - learning_rate * this.
  BiasCorrection bias_correction = BiasCorrection::global;
  EpsilonMode epsilon_mode = EpsilonMode::tensorflow;
  std::uint64_t rounding_seed = 0;  ///< For the stochastic rounding of 16-bit tables.
  bool check_finite = true;         ///< False spares a pass over the gradient, and lets NaN into the weights.

  bool operator==(const AdamOptions&) const = default;
};

namespace detail {

TRAINKERN_DETAIL_NOINLINE inline AdamOptions checked(const Check& check, const AdamOptions& options) {
  const auto& [rate, beta1, beta2, epsilon, decay, correction, epsilon_mode, seed, check_finite] = options;
  check.range("learning_rate", rate, rate >= 0 && rate <= 10, "[0, 10]");
  check.range("beta1", beta1, beta1 >= 0 && beta1 < 1, "[0, 1)");
  check.range("beta2", beta2, beta2 >= 0 && beta2 < 1, "[0, 1)");
  check.range("epsilon", epsilon, epsilon > 0 && epsilon <= 1, "(0, 1]");
  check.finite_and_not_negative("weight_decay", decay);
  check.that(correction == BiasCorrection::global || correction == BiasCorrection::per_row, "bias_correction is ",
             static_cast<int>(correction), ", but must be global or per_row");
  check.that(epsilon_mode == EpsilonMode::tensorflow || epsilon_mode == EpsilonMode::torch_adam, "epsilon_mode is ",
             static_cast<int>(epsilon_mode), ", but must be tensorflow or torch_adam");
  return options;
}

}  // namespace detail
}  // namespace trainkern
