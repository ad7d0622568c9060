#pragma once

#include <utility>

#include "trainkern/dropout/options.hpp"
#include "trainkern/nn/cpu/softmax.hpp"

namespace trainkern {
namespace detail {

/// Checks all but the values of the targets, which the CPU and the GPU check in their own ways.
template <class T, class D>
void check_cross_entropy(const Check& check, MatrixView<const T> logits, const IdVector& targets,
                         MatrixView<D> d_logits, const CrossEntropyOptions& options) {
  require_mixable<T, D>();
  check.given("logits", logits);
  check.shape("d_logits", d_logits, logits.rows(), logits.cols());
  check_softmax_options<Compute<T>>(check, options, logits.rows(), logits.cols());
  check.apart({{.name = "d_logits", .bytes = d_logits, .may_be = {"logits"}}, {"row_losses", options.row_losses}},
              {{"logits", logits},
               {"targets", targets},
               {"class_weights", options.class_weights},
               {"row_weights", options.row_weights}});
  check_target_count(check, targets, logits.rows());
}

template <class T, class D>
double run_cross_entropy(MatrixView<const T> logits, const IdVector& targets, MatrixView<D> d_logits,
                         const CrossEntropyOptions& options, const Context& context) {
  const Check check{"softmax_cross_entropy"};
  const Index rows = logits.rows(), classes = logits.cols();
  check_context(check.function, context);
  check_cross_entropy(check, logits, targets, d_logits, options);
  const Index counted = check_targets(check, targets, rows, classes, ignored_class(options));
  const LossScales scales = softmax_scales(options, targets, counted);

  const CrossEntropyJob<T, D> job{.logits = logits,
                                  .targets = targets,
                                  .ignored = ignored_class(options),
                                  .d_logits = d_logits,
                                  .row_losses = options.row_losses,
                                  .class_weights = options.class_weights.as<Compute<T>>(),
                                  .row_weights = options.row_weights.as<Compute<T>>(),
                                  .loss = {.smoothing = options.label_smoothing,
                                           .gradient_scale = scales.gradient,
                                           .scale_of_shortfalls = shortfall_scale(classes),
                                           .weighs_classes = options.class_weights.given()}};
  const bool weighted = options.class_weights.given() || options.row_weights.given();
  const double sum = sum_over_rows(context, rows, classes, [&](Range share) {
    return dispatch(context.isa, [&](auto target) {
      return weighted ? cross_entropy_rows<true>(target, job, share) : cross_entropy_rows<false>(target, job, share);
    });
  });
  return sum / scales.divisor;
}

TRAINKERN_DETAIL_PRECOMPILED(double run_cross_entropy(MatrixView<const float>, const IdVector&, MatrixView<float>,
                                                      const CrossEntropyOptions&, const Context&));

}  // namespace detail

/// The cross-entropy of each row's softmax against its target, reduced to one loss, and that loss's gradient.
///
/// logits and d_logits are rows x classes. d_logits is overwritten, and may be logits or {}. targets are int32 or
/// int64, one a row; the row of one that is ignored is not read, and gets a gradient of zeros. A logit of minus
/// infinity masks its class. Elements are all double, or any mix of float and the 16-bit types. Throws Error on a shape
/// mismatch, any other overlap, a target out of range or a bad option, before anything is written.
template <class Logits, class Targets, class DLogits = detail::Absent>
double softmax_cross_entropy(const Logits& logits, const Targets& targets, DLogits&& d_logits,
                             const CrossEntropyOptions& options = {}, const Context& context = {}) {
  using namespace detail;
  return run_cross_entropy(read_matrix(logits), read_ids(targets),
                           write_matrix<ScalarOf<Logits>>(std::forward<DLogits>(d_logits)), options, context);
}

/// The logarithm of each row's softmax.
///
/// logits and out are rows x classes, with types as in softmax_cross_entropy, and out may be logits. Throws Error on a
/// shape mismatch or any other overlap, before anything is written.
template <class Logits, class Out>
void log_softmax(const Logits& logits, Out&& out, const Context& context = {}) {
  using namespace detail;
  require_mixable<ScalarOf<Logits>, ScalarOf<Out>>();
  const Check check{"log_softmax"};
  const auto from = read_matrix(logits);
  const auto to = write_matrix(std::forward<Out>(out));
  check_context(check.function, context);
  check.given("logits", from);
  check.required("out", to, from.rows(), from.cols());
  check.apart({{.name = "out", .bytes = to, .may_be = {"logits"}}}, {{"logits", from}});
  log_softmax_pass(from, to, context);
}

/// The gradient of log_softmax's logits, from its result `out` and the gradient of that.
///
/// All are rows x classes, and d_logits may be either of the others. Throws Error as log_softmax does.
template <class Out, class DOut, class DLogits>
void log_softmax_backward(const Out& out, const DOut& d_out, DLogits&& d_logits, const Context& context = {}) {
  using namespace detail;
  require_mixable<ScalarOf<Out>, ScalarOf<DOut>, ScalarOf<DLogits>>();
  const Check check{"log_softmax_backward"};
  const auto result = read_matrix(out);
  const auto from = read_matrix(d_out);
  const auto to = write_matrix(std::forward<DLogits>(d_logits));
  check_context(check.function, context);
  check.given("out", result);
  check.required("d_out", from, result.rows(), result.cols());
  check.required("d_logits", to, result.rows(), result.cols());
  check.apart({{.name = "d_logits", .bytes = to, .may_be = {"out", "d_out"}}}, {{"out", result}, {"d_out", from}});
  log_softmax_backward_pass(result, from, to, context);
}

}  // namespace trainkern
