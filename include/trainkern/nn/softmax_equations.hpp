#pragma once

// The cross-entropy of one row, from a few sums over its logits z.
//
//   loss = log(sum of e^z) - (1 - s) z[target] - s mean(z)      d_z = softmax(z) - (1 - s) one_hot - s / classes
//
// s is the label smoothing. The mean, and the count of classes, leave out those that are masked with minus infinity.

#include <bit>
#include <cmath>
#include <cstdint>

#include "trainkern/simd/activations.hpp"

namespace trainkern::detail {

/// Of some classes of a row. Logits are taken from the largest, so that nothing overflows.
struct SoftmaxSums {
  double largest = Limits<double>::lowest;
  double exponentials = 0;
  double unmasked = 0, shortfall = 0;  // for smoothing: the count, and the sum of shortfall_scale * (largest - z)
};

/// A power of two, so that it costs no precision, and so small that the shortfalls of finite logits have a finite sum.
inline double shortfall_scale(Index classes) {
  return 0.25 / static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(classes)));
}

struct SoftmaxLoss {
  double smoothing = 0, gradient_scale = 1;
  double scale_of_shortfalls = 1;

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE double value(const SoftmaxSums& sums, double target_logit) const {
    double loss = std::log(sums.exponentials);
    if (smoothing < 1) loss += (1 - smoothing) * (sums.largest - target_logit);
    if (smoothing > 0) loss += smoothing * sums.shortfall / sums.unmasked / scale_of_shortfalls;
    return loss;
  }

  /// d_z = factor * e^(z - largest) - spread, less on_target() at the target. A masked class gets no spread.
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE double factor(const SoftmaxSums& sums) const {
    return gradient_scale / sums.exponentials;
  }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE double spread(const SoftmaxSums& sums) const {
    return smoothing > 0 ? gradient_scale * smoothing / sums.unmasked : 0;
  }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE double on_target() const { return gradient_scale * (1 - smoothing); }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/softmax_equations.inl"
#include "trainkern/simd/for_each_isa.inl"
