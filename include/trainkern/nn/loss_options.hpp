#pragma once

// What the losses share: their options, and their targets.

#include <cmath>
#include <cstdint>
#include <optional>

#include "trainkern/nn/loss_weights.hpp"

namespace trainkern {

/// How the losses of the targets become one. A mean counts only those that are not ignored, and is 0 if all are.
enum class Reduction { mean, sum };

/// The options of the cross-entropy losses. Weights are float, or double for a call in double.
struct CrossEntropyOptions {
  double label_smoothing = 0;  ///< The share of each target, in [0, 1], that is spread evenly over the classes.
  Reduction reduction = Reduction::mean;
  double grad_scale = 1;               ///< Multiplies the gradients, and not the loss.
  VectorView<double> row_losses = {};  ///< If given, gets the loss of each row: 0 for one that is ignored.
  /// The target that is ignored, which may be a valid one. If unset, a softmax ignores -1, and the binary loss nothing.
  std::optional<std::int64_t> ignore_index = {};
  /// One for each class. As in PyTorch, the mean of a softmax then divides by the sum of its targets' weights. For the
  /// binary loss a class is a column, and the mean stays one over the elements.
  detail::RealVector class_weights = {};
  /// Multiplies each row's loss, and leaves the divisor of a mean as it is.
  detail::RealVector row_weights = {};
  /// For the binary loss alone: multiplies the loss of the positives. It has one for each column, or one for all.
  detail::RealVector positive_weights = {};
};

namespace detail {

inline std::int64_t ignored_class(const CrossEntropyOptions& options) { return options.ignore_index.value_or(-1); }

/// The divisor of the summed losses and the factor of their gradients, once the targets have been counted.
struct LossScales {
  double divisor = 1, gradient = 1;

  template <class Options>
  TRAINKERN_DETAIL_HOST_DEVICE LossScales(const Options& options, double counted)
      : divisor(options.reduction == Reduction::mean && counted > 0 ? counted : 1),
        gradient(options.grad_scale / divisor) {}
};

/// Checks the options that every loss has. C is the type that it computes in.
template <class C, class Options>
void check_reduction(const Check& check, const Options& options, Index rows) {
  check.that(std::isfinite(options.grad_scale), "grad_scale is ", options.grad_scale, ", but must be finite");
  check.shape("row_losses", options.row_losses, rows);
  check_loss_weights<C>(check, "row_weights", options.row_weights, rows);
}

template <class C>
void check_loss_options(const Check& check, const CrossEntropyOptions& options, Index rows, Index classes) {
  check.rate("label_smoothing", options.label_smoothing);
  check_reduction<C>(check, options, rows);
  check_loss_weights<C>(check, "class_weights", options.class_weights, classes);
}

template <class C>
void check_softmax_options(const Check& check, const CrossEntropyOptions& options, Index rows, Index classes) {
  check_loss_options<C>(check, options, rows, classes);
  check.that(!options.positive_weights.given(), "positive_weights is for the binary loss: give class_weights");
}

inline void check_target_count(const Check& check, const IdVector& targets, Index rows) {
  check.given("targets", targets);
  check.that(targets.size() == rows, "targets has ", targets.size(), " elements, but there are ", rows, " rows");
}

[[noreturn]] inline void refuse_target(const Check& check, Index row, std::int64_t target, Index classes,
                                       std::int64_t ignored) {
  fail(check.function, "targets[", row, "] is ", target, ", but must be ", ignored, " or one of ", classes,
       " classes; to ignore it, name it as ignore_index");
}

/// Returns the number of targets that are not ignored.
inline Index check_targets(const Check& check, const IdVector& targets, Index rows, Index classes,
                           std::int64_t ignored) {
  check_target_count(check, targets, rows);
  Index counted = 0;
  for (Index r = 0; r < rows; ++r) {
    if (targets[r] == ignored) continue;
    if (targets[r] < 0 || targets[r] >= classes) refuse_target(check, r, targets[r], classes, ignored);
    ++counted;
  }
  return counted;
}

/// The scales of a softmax's loss. The targets have been checked, and `counted` of them are not ignored.
inline LossScales softmax_scales(const CrossEntropyOptions& options, const IdVector& targets, Index counted) {
  if (!options.class_weights.given()) return {options, static_cast<double>(counted)};
  double total = 0;
  for (Index r = 0; r < targets.size(); ++r) {
    if (targets[r] != ignored_class(options)) total += options.class_weights[targets[r]];
  }
  return {options, total};
}

}  // namespace detail
}  // namespace trainkern
