#pragma once

// What the binary and the regression losses share: their weights, and the loop over rows of any length.

#include <algorithm>
#include <array>

#include "trainkern/nn/cpu/rows.hpp"
#include "trainkern/nn/loss_options.hpp"

namespace trainkern::detail {

template <class T, class Y, class D>
struct ElementLossJob {
  using C = Compute<T>;

  MatrixView<const T> predictions;
  MatrixView<const Y> targets;
  MatrixView<D> gradient;
  VectorView<double> row_losses;
  VectorView<const C> row_weights = {}, column_weights = {};
  VectorView<const C> column_factors = {};  // handed to the equations: one for each column, or one for all

  /// Whether some rows can be taken as one long one, which fills the vectors where rows are short.
  [[nodiscard]] bool rows_join() const {
    const auto contiguous = [](const auto& view) { return view.row_stride() == view.cols(); };
    return !row_losses.given() && contiguous(predictions) && contiguous(targets) && contiguous(gradient);
  }
  [[nodiscard]] bool is_weighted() const {
    return row_weights.given() || column_weights.given() || column_factors.given();
  }
};

/// Contiguous elements. Weights and factors are null, or have one for each element.
template <class T, class Y, class D>
struct ElementRun {
  const T* predictions;
  const Y* targets;
  D* gradient;
  const Compute<T>* weights;
  const Compute<T>* factors;
  Index size;
};

/// `size` elements, from column c of row r on.
template <class T, class Y, class D>
ElementRun<T, Y, D> run_at(const ElementLossJob<T, Y, D>& job, Index r, Index c, Index size) {
  return {.predictions = row_data(job.predictions, r) + c,
          .targets = row_data(job.targets, r) + c,
          .gradient = job.gradient.given() ? row_data(job.gradient, r) + c : nullptr,
          .weights = nullptr,
          .factors = nullptr,
          .size = size};
}

/// The sum of loss_of(run) over `size` elements from the start of row r, which may reach into later rows.
///
/// It gives each run a weight for each of its elements, from a buffer on the stack.
template <class T, class Y, class D, class LossOf>
double sum_weighted_runs(const ElementLossJob<T, Y, D>& job, Index r, Index size, const LossOf& loss_of) {
  using C = Compute<T>;
  constexpr Index room = 512;
  std::array<C, room> weights, factors;
  const Index cols = job.predictions.cols(), factor_step = job.column_factors.size() > 1 ? 1 : 0;
  const C one = 1;
  const C* const column_weights = job.column_weights.given() ? job.column_weights.data() : &one;
  const Index weight_step = job.column_weights.given() ? 1 : 0;
  double total = 0;
  for (Index done = 0, c = 0; done < size; done += room) {
    ElementRun<T, Y, D> run = run_at(job, r, c, std::min(room, size - done));
    for (Index i = 0; i < run.size;) {
      const C row_weight = job.row_weights.given() ? job.row_weights[r] : one;
      const Index count = std::min(run.size - i, cols - c);
      for (Index k = 0; k < count; ++k) weights.data()[i + k] = row_weight * column_weights[(c + k) * weight_step];
      for (Index k = 0; k < count && job.column_factors.given(); ++k)
        factors.data()[i + k] = job.column_factors[(c + k) * factor_step];
      i += count;
      c = c + count == cols ? 0 : c + count;
      if (c == 0) ++r;
    }
    run.weights = weights.data();
    if (job.column_factors.given()) run.factors = factors.data();
    total += loss_of(run);
  }
  return total;
}

/// The sum of loss_of(run) over all elements.
template <class T, class Y, class D, class LossOf>
double sum_element_losses(const ElementLossJob<T, Y, D>& job, const Context& context, const LossOf& loss_of) {
  const Index cols = job.predictions.cols();
  const auto loss_from = [&](Index r, Index size) {
    return job.is_weighted() ? sum_weighted_runs(job, r, size, loss_of) : loss_of(run_at(job, r, 0, size));
  };
  return sum_over_rows(context, job.predictions.rows(), cols, [&](Range rows) {
    if (job.rows_join()) return loss_from(rows.begin, rows.size() * cols);
    double total = 0;
    for (Index r = rows.begin; r < rows.end; ++r) {
      const double loss = loss_from(r, cols);
      if (job.row_losses.given()) job.row_losses[r] = loss;
      total += loss;
    }
    return total;
  });
}

/// Losses are divided by this while they are summed, so that finite ones have a finite sum.
inline constexpr Index loss_headroom = 2 * longest_narrow_sum;

}  // namespace trainkern::detail
