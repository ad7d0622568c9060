#pragma once

#include <utility>

#include "trainkern/dropout/options.hpp"
#include "trainkern/nn/cpu/binary_cross_entropy.hpp"

namespace trainkern {
namespace detail {

/// The label that is ignored, rounded to Y. Without ignore_index it is -1, which check_binary_targets then refuses.
template <class Y>
Compute<Y> ignored_label(const CrossEntropyOptions& options) {
  return static_cast<Y>(static_cast<Compute<Y>>(ignored_class(options)));
}

/// Returns the number of targets that are not ignored.
template <class Y>
Index check_binary_targets(const Check& check, MatrixView<const Y> targets, const CrossEntropyOptions& options) {
  const Compute<Y> ignored = ignored_label<Y>(options);
  Index counted = 0;
  for (Index r = 0; r < targets.rows(); ++r) {
    for (Index c = 0; c < targets.cols(); ++c) {
      const auto target = static_cast<Compute<Y>>(targets(r, c));
      if (options.ignore_index && target == ignored) continue;
      check.that(
          target >= 0 && target <= 1, "targets(", r, ", ", c, ") is ", target,
          ", but must lie in [0, 1]: a negative has the label 0, and a label to ignore is named as ignore_index");
      ++counted;
    }
  }
  return counted;
}

template <class T, class Y, class D>
double run_binary_cross_entropy(MatrixView<const T> logits, MatrixView<const Y> targets, MatrixView<D> d_logits,
                                const CrossEntropyOptions& options, const Context& context) {
  require_mixable<T, Y, D>();
  using C = Compute<T>;
  const Check check{"binary_cross_entropy_with_logits"};
  const Index rows = logits.rows(), cols = logits.cols();
  check_context(check.function, context);
  check.given("logits", logits);
  check.required("targets", targets, rows, cols);
  check.shape("d_logits", d_logits, rows, cols);
  check_loss_options<C>(check, options, rows, cols);
  check_loss_weights<C>(check, "positive_weights", options.positive_weights,
                        options.positive_weights.size() == 1 ? 1 : cols);
  check.apart({{.name = "d_logits", .bytes = d_logits, .may_be = {"logits"}}, {"row_losses", options.row_losses}},
              {{"logits", logits},
               {"targets", targets},
               {"class_weights", options.class_weights},
               {"row_weights", options.row_weights},
               {"positive_weights", options.positive_weights}});
  const Index counted = check_binary_targets(check, targets, options);
  const LossScales scales(options, static_cast<double>(counted));

  const ElementLossJob<T, Y, D> job{.predictions = logits,
                                    .targets = targets,
                                    .gradient = d_logits,
                                    .row_losses = options.row_losses,
                                    .row_weights = options.row_weights.as<C>(),
                                    .column_weights = options.class_weights.as<C>(),
                                    .column_factors = options.positive_weights.as<C>()};
  const BinaryLoss loss{
      .ignored = ignored_label<Y>(options), .smoothing = options.label_smoothing, .gradient_scale = scales.gradient};
  const double sum = sum_element_losses(job, context, [&](const ElementRun<T, Y, D>& run) {
    return dispatch(context.isa, [&](auto target) {
      return run.weights != nullptr ? binary_cross_entropy_run<true>(target, run, loss)
                                    : binary_cross_entropy_run<false>(target, run, loss);
    });
  });
  return sum / scales.divisor;
}

}  // namespace detail

/// The cross-entropy of each logit's sigmoid against its target, reduced to one loss, and that loss's gradient.
///
/// All three are rows x cols, with types as in softmax_cross_entropy. d_logits is overwritten, and may be logits or {}.
/// A target lies in [0, 1], or is options.ignore_index. A mean is over the elements, and a row's loss is the sum of its
/// elements'. Smoothing moves a target towards a half. Throws Error as softmax_cross_entropy does.
template <class Logits, class Targets, class DLogits = detail::Absent>
double binary_cross_entropy_with_logits(const Logits& logits, const Targets& targets, DLogits&& d_logits,
                                        const CrossEntropyOptions& options = {}, const Context& context = {}) {
  using namespace detail;
  return run_binary_cross_entropy(read_matrix(logits), read_matrix(targets),
                                  write_matrix<ScalarOf<Logits>>(std::forward<DLogits>(d_logits)), options, context);
}

}  // namespace trainkern
