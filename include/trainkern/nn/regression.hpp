#pragma once

#include <utility>

#include "trainkern/dropout/options.hpp"
#include "trainkern/nn/cpu/regression.hpp"

namespace trainkern {

/// The options of squared_loss, absolute_loss and huber_loss.
///
/// An element's weight is that of its row times that of its column. An element of weight 0 is ignored, even if it is
/// NaN. Weights are float, or double for a call in double.
struct RegressionOptions {
  /// As in PyTorch, a mean divides by the sum of the elements' weights, but that of huber_loss by their number.
  Reduction reduction = Reduction::mean;
  double grad_scale = 1;                   ///< Multiplies the gradients, and not the loss.
  VectorView<double> row_losses = {};      ///< If given, gets the sum of each row's weighted losses.
  detail::RealVector row_weights = {};     ///< One for each row.
  detail::RealVector column_weights = {};  ///< One for each column.
  double delta = 1;                        ///< The error at which huber_loss turns from a parabola into a line.
};

namespace detail {

template <class T, class Y, class D>
double run_regression(const Check& check, Penalty penalty, MatrixView<const T> predictions, MatrixView<const Y> targets,
                      MatrixView<D> d_predictions, const RegressionOptions& options, const Context& context) {
  require_mixable<T, Y, D>();
  using C = Compute<T>;
  const Index rows = predictions.rows(), cols = predictions.cols();
  check_context(check.function, context);
  check.given("predictions", predictions);
  check.required("targets", targets, rows, cols);
  check.shape("d_predictions", d_predictions, rows, cols);
  check_reduction<C>(check, options, rows);
  check_loss_weights<C>(check, "column_weights", options.column_weights, cols);
  check.range("delta", options.delta, options.delta > 0, "(0, inf]");
  check.that(penalty == Penalty::huber || options.delta == 1, "delta is set, but only huber_loss has one");
  check.apart({{.name = "d_predictions", .bytes = d_predictions, .may_be = {"predictions"}},
               {"row_losses", options.row_losses}},
              {{"predictions", predictions},
               {"targets", targets},
               {"row_weights", options.row_weights},
               {"column_weights", options.column_weights}});

  const double count = penalty == Penalty::huber
                           ? static_cast<double>(predictions.size())
                           : total_weight(options.row_weights, rows) * total_weight(options.column_weights, cols);
  const LossScales scales(options, count);
  const ElementLossJob<T, Y, D> job{.predictions = predictions,
                                    .targets = targets,
                                    .gradient = d_predictions,
                                    .row_losses = options.row_losses,
                                    .row_weights = options.row_weights.as<C>(),
                                    .column_weights = options.column_weights.as<C>()};
  const RegressionLoss loss{.penalty = penalty, .delta = options.delta, .gradient_scale = scales.gradient};
  const double sum = sum_element_losses(job, context, [&](const ElementRun<T, Y, D>& run) {
    return dispatch(context.isa, [&](auto target) { return regression_run(target, run, loss); });
  });
  return sum / scales.divisor;
}

}  // namespace detail

/// The square of each prediction's error, reduced to one loss, and that loss's gradient.
///
/// All three are rows x cols. d_predictions is overwritten, and may be predictions or {}. Elements are all double, or
/// any mix of float and the 16-bit types. Throws Error on a shape mismatch, any other overlap or a bad option, before
/// anything is written.
template <class Predictions, class Targets, class DPredictions = detail::Absent>
double squared_loss(const Predictions& predictions, const Targets& targets, DPredictions&& d_predictions,
                    const RegressionOptions& options = {}, const Context& context = {}) {
  using namespace detail;
  return run_regression({"squared_loss"}, Penalty::squared, read_matrix(predictions), read_matrix(targets),
                        write_matrix<ScalarOf<Predictions>>(std::forward<DPredictions>(d_predictions)), options,
                        context);
}

/// The magnitude of each error, whose slope at 0 is 0. Otherwise as squared_loss.
template <class Predictions, class Targets, class DPredictions = detail::Absent>
double absolute_loss(const Predictions& predictions, const Targets& targets, DPredictions&& d_predictions,
                     const RegressionOptions& options = {}, const Context& context = {}) {
  using namespace detail;
  return run_regression({"absolute_loss"}, Penalty::absolute, read_matrix(predictions), read_matrix(targets),
                        write_matrix<ScalarOf<Predictions>>(std::forward<DPredictions>(d_predictions)), options,
                        context);
}

/// d^2 / 2 for an error d within options.delta, and delta (|d| - delta / 2) beyond. Otherwise as squared_loss.
template <class Predictions, class Targets, class DPredictions = detail::Absent>
double huber_loss(const Predictions& predictions, const Targets& targets, DPredictions&& d_predictions,
                  const RegressionOptions& options = {}, const Context& context = {}) {
  using namespace detail;
  return run_regression({"huber_loss"}, Penalty::huber, read_matrix(predictions), read_matrix(targets),
                        write_matrix<ScalarOf<Predictions>>(std::forward<DPredictions>(d_predictions)), options,
                        context);
}

}  // namespace trainkern
