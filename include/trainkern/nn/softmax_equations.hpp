#pragma once

// The cross-entropy of one row, from a few sums over its logits z.
//
//   q = w ((1 - s) one_hot + s / classes)      loss = -sum of q log(softmax(z))      d_z = softmax(z) sum(q) - q
//
// s is the label smoothing, and w the weights of the classes. Smoothing leaves out the classes that are masked with
// minus infinity.

#include <bit>
#include <cmath>
#include <cstdint>

#include "trainkern/simd/activations.hpp"

namespace trainkern::detail {

/// The sums over some classes of a row. The largest logit is subtracted from each, so that nothing overflows.
struct SoftmaxSums {
  double largest = Limits<double>::lowest;
  double exponentials = 0;  // the sum of e^(z - largest)

  // Only smoothing needs the rest. They are over the classes that are not masked.
  double unmasked = 0;   // the number of those classes
  double weight = 0;     // the sum of w
  double shortfall = 0;  // the sum of w * shortfall_scale * (largest - z)
};

/// A power of two, so that it costs no precision, and so small that the shortfalls of finite logits have a finite sum.
inline double shortfall_scale(Index classes) {
  return 0.25 / static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(classes)));
}

/// The weight of one row, and that of its target's class.
struct SoftmaxWeights {
  double row = 1, target = 1;
};

/// Turns a row's sums into its loss and the terms of its gradient.
struct SoftmaxLoss {
  double smoothing = 0, gradient_scale = 1;
  double scale_of_shortfalls = 1;
  bool weighs_classes = false;

  /// A term whose weight is zero is left out, since it may be infinite.
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE double value(const SoftmaxSums& sums, double target_logit,
                                                          SoftmaxWeights weights = {}) const {
    double loss = mass(sums, weights) * std::log(sums.exponentials);
    if (smoothing < 1 && weights.target > 0) loss += (1 - smoothing) * weights.target * (sums.largest - target_logit);
    if (smoothing > 0) loss += smoothing * sums.shortfall / sums.unmasked / scale_of_shortfalls;
    return weights.row * loss;
  }

  /// d_z = factor * e^(z - largest) - spread * w, less on_target at the target. A masked class gets no spread.
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE double factor(const SoftmaxSums& sums, SoftmaxWeights weights = {}) const {
    return gradient_scale * weights.row * mass(sums, weights) / sums.exponentials;
  }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE double spread(const SoftmaxSums& sums, SoftmaxWeights weights = {}) const {
    return smoothing > 0 ? gradient_scale * weights.row * smoothing / sums.unmasked : 0;
  }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE double on_target(SoftmaxWeights weights = {}) const {
    return gradient_scale * weights.row * weights.target * (1 - smoothing);
  }

 private:
  /// The sum of q.
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE double mass(const SoftmaxSums& sums, SoftmaxWeights weights) const {
    if (!weighs_classes) return 1;
    return (1 - smoothing) * weights.target + (smoothing > 0 ? smoothing * sums.weight / sums.unmasked : 0);
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/softmax_equations.inl"
#include "trainkern/simd/for_each_isa.inl"
