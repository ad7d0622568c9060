#pragma once

// The plain twin of the cross-entropy, and what its tests draw.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "kernels/dropout.hpp"
#include "kernels/module.hpp"
#include "kernels/nn.hpp"
#include "support/matrices.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {

inline constexpr float masked = -std::numeric_limits<float>::infinity();

struct LossResult {
  double loss = 0;
  Matrix<double> row_losses, d_logits;
};

/// Of the sum of the losses, as the options reduce it.
template <class Options>
void reduce(LossResult& result, const Options& options, double counted) {
  const double divisor = options.reduction == Reduction::mean && counted > 0 ? counted : 1;
  result.loss = result.row_losses.sum() / divisor;
  result.d_logits *= options.grad_scale / divisor;
}

inline LossResult plain_cross_entropy(const Matrix<double>& logits, VectorView<const std::int64_t> targets,
                                      const CrossEntropyOptions& options) {
  LossResult result{.row_losses = Matrix<double>::Zero(1, logits.rows()),
                    .d_logits = Matrix<double>::Zero(logits.rows(), logits.cols())};
  const Index classes = logits.cols();
  const std::int64_t ignored = options.ignore_index.value_or(-1);
  double counted = 0;
  for (Index r = 0; r < logits.rows(); ++r) {
    if (targets[r] == ignored) continue;
    const double* const row = &logits(r, 0);
    const double largest = *std::max_element(row, row + logits.cols());
    const auto unmasked = static_cast<double>(logits.cols() - std::count(row, row + logits.cols(), masked));
    double sum = 0;
    for (Index c = 0; c < classes; ++c) sum += std::exp(row[c] - largest);
    const Index target = targets[r];
    double* const d_row = &result.d_logits(r, 0);
    double& loss = result.row_losses(r);
    counted += detail::weight_at(options.class_weights, target);
    double all_wanted = 0;
    for (Index c = 0; c < classes; ++c) {
      if (row[c] == masked) continue;
      const double share = (c == target ? 1 - options.label_smoothing : 0) + options.label_smoothing / unmasked;
      const double wanted =
          share * detail::weight_at(options.class_weights, c) * detail::weight_at(options.row_weights, r);
      const double log_chance = row[c] - largest - std::log(sum);
      loss -= wanted * log_chance;
      d_row[c] = -wanted;
      all_wanted += wanted;
    }
    for (Index c = 0; c < classes; ++c) d_row[c] += all_wanted * std::exp(row[c] - largest) / sum;
  }
  reduce(result, options, counted);
  return result;
}

inline CrossEntropyOptions random_options(Random& random) {
  return {.label_smoothing = random.pick({0.0, 0.0, 0.1, 1.0}),
          .reduction = random.pick({Reduction::mean, Reduction::sum}),
          .grad_scale = random.pick({1.0, -2.5})};
}

/// Holds weights for some options to view. A tenth are zero.
template <class C>
class RandomWeights {
 public:
  explicit RandomWeights(std::uint64_t seed) : random_(seed) {}

  /// Absent one time in three.
  detail::RealVector draw(Index size) {
    if (random_.chance(1.0 / 3)) return {};
    std::vector<C>& weights = held_.emplace_back(static_cast<std::size_t>(size));
    for (C& weight : weights) weight = random_.chance(0.1) ? 0 : static_cast<C>(1.125 + random_.real());
    return weights;
  }

 private:
  Random random_;
  std::vector<std::vector<C>> held_;
};

/// A fifth are ignored.
inline std::vector<std::int64_t> random_targets(Random& random, Index rows, Index classes) {
  std::vector<std::int64_t> targets(static_cast<std::size_t>(rows));
  for (std::int64_t& target : targets) target = random.chance(0.2) ? -1 : random.between(0, classes - 1);
  return targets;
}

/// Names another target to ignore, which may be a class, and puts it in the place of -1.
inline void ignore_another(Random& random, Index classes, CrossEntropyOptions& options,
                           std::vector<std::int64_t>& targets) {
  options.ignore_index = random.pick<std::int64_t>({-100, 0, classes - 1, classes});
  std::replace(targets.begin(), targets.end(), std::int64_t{-1}, *options.ignore_index);
}

/// As close(), for results that are differences of terms as large as `scale`, and may be much smaller.
template <class Actual>
testing::AssertionResult close_at_scale(const Actual& actual, const Matrix<double>& expected, double tolerance,
                                        double scale) {
  const double largest = expected.size() == 0 ? 0 : expected.cwiseAbs().maxCoeff();
  return close(actual, expected, largest > 0 ? tolerance * std::max(1.0, std::abs(scale) / largest) : 0);
}

}  // namespace trainkern::test
