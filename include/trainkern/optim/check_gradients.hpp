#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "trainkern/module/parameter.hpp"
#include "trainkern/module/state/snapshot.hpp"
#include "trainkern/optim/gradients.hpp"

namespace trainkern {

/// The options of check_gradients. The defaults for double hold if the loss and all weights are double.
struct GradientCheckOptions {
  std::optional<double> step = {};       ///< The first that is tried, times max(1, |weight|): 1e-2, or 1e-5 for double.
  std::optional<double> tolerance = {};  ///< The largest error that passes: 1e-2, or 1e-6 for double.
  Index max_elements = 100;              ///< In a larger weight, up to this many are sampled.
};

/// The element whose gradient is furthest from its finite difference.
struct GradientCheck {
  bool passed = true;
  std::string path = {};
  std::int64_t row = 0;  ///< 0 in a vector, and the key in a hash table.
  Index col = 0;
  double analytic = 0, numeric = 0;
  double error = 0;  ///< Their relative difference, less what a kink explains. Infinite if either is not finite.

  explicit operator bool() const { return passed; }

  [[nodiscard]] std::string description() const {
    return detail::message_of(passed ? "the gradients agree" : "a gradient is wrong",
                              {"the worst is ", path, "(", row, ", ", col, "), where the backward gives ", analytic,
                               " and finite differences give ", numeric, ", an error of ", error});
  }
};

namespace detail {

template <class Loss>
class GradientChecker {
 public:
  GradientChecker(Module& model, Loss& loss) : model_(model), loss_(loss), before_(model) {}

  GradientCheck run(const GradientCheckOptions& options) {
    clear_grads(model_);
    static_cast<void>(loss_());  // so that hash tables have its keys
    start_.emplace(model_);
    const double first = evaluate(), second = evaluate();
    check_.that(first == second || std::isnan(first), "the loss is ", first, " and then ", second,
                ", but must repeat: use one batch, take no step, and keep generators in Saved members of the model");
    list_weights();
    step_ = options.step.value_or(all_double_ ? 1e-5 : 1e-2);
    tolerance_ = options.tolerance.value_or(all_double_ ? 1e-6 : 1e-2);
    base_loss_ = first;
    noise_ = rounding_error_of(first);

    GradientCheck worst{.error = -1};
    for (const Weight& weight : weights_) {
      for (const Index element : elements_to_compare(weight, options.max_elements)) {
        GradientCheck result = compare(weight, element);
        if (result.error > worst.error) worst = std::move(result);
      }
    }
    check_.that(worst.error >= 0, "the model has no trainable weight");
    return worst;
  }

  /// Restores the model's weights and saved state. It also works after a run that has thrown.
  void restore_model() {
    for (const Weight& weight : weights_) weight.write({0, weight.values.size()}, weight.values.data());
    before_.restore();
    clear_grads(model_);
  }

 private:
  using Write = std::function<void(Range range, const double* elements)>;

  struct Weight {
    std::string path;
    Index cols;
    Buffer<double> values, gradient;
    Write write;
    MatrixView<std::int64_t> keys = {};  // of a hash table
    double largest_gradient = 0;

    template <class C>
    void add_gradient(Index row, VectorView<C> terms) {
      for (Index c = 0; c < cols; ++c) gradient[row * cols + c] += terms[c];
    }
  };

  /// What moving some elements up and down did to the loss, and what their gradients predict.
  struct Change {
    double measured = 0, predicted = 0, distance = 0;
    double second_difference = 0;

    [[nodiscard]] double slope() const { return measured / distance; }
    /// Half the difference of the slopes on either side.
    [[nodiscard]] double bend() const { return second_difference / distance; }
  };

  double evaluate() {
    start_->restore();
    clear_grads(model_);
    return static_cast<double>(loss_());
  }

  void list_weights() {
    model_.for_each_parameter([&](const std::string& path, auto& parameter) { add_parameter(path, parameter); });
    model_.for_each_trainable([&](const std::string& path, Trainable& weight) {
      if (dynamic_cast<AnyParameter*>(&weight) != nullptr) return;
      const TensorInfo& rows = start_->tensor(join_path(path, "weights"));
      with_real_type(rows.dtype, [&]<class T>(T) { add_hash_table(path, weight, start_->template values<T>(rows)); });
    });
  }

  /// Returns null for a frozen weight.
  template <class T>
  Weight* add_weight(const std::string& path, bool trainable, MatrixView<const T> values, const Write& write) {
    all_double_ = all_double_ && std::is_same_v<T, double>;
    if (!trainable) return nullptr;
    check_.that(FullPrecision<T>, path, " has 16 bits, too few for finite differences: make it float, or freeze it");
    const Buffer<double> zeros(values.size());
    Weight& weight = weights_.emplace_back(
        Weight{.path = path, .cols = values.cols(), .values = zeros, .gradient = zeros, .write = write});
    for (Index i = 0; i < values.size(); ++i) weight.values[i] = static_cast<Compute<T>>(values.data()[i]);
    return &weight;
  }

  template <class T>
  void add_parameter(const std::string& path, Parameter<T>& parameter) {
    const auto write = [&parameter](Range range, const double* elements) {
      const auto values = parameter.edit();
      convert_elements(elements, range.size(), values.data() + range.begin);
    };
    Weight* const weight = add_weight(path, parameter.trainable(), parameter.value(), write);
    if (weight == nullptr) return;
    const auto dense = std::as_const(parameter).grad();
    for (Index r = 0; r < dense.rows(); ++r) weight->add_gradient(r, dense.row(r));
    if (!parameter.has_sparse_grad()) return;
    TrainableAccess::gradient(parameter).check_ids(check_, path);
    const SparseGradient<Compute<T>>& sparse = std::as_const(parameter).sparse_grad();
    for (Index i = 0; i < sparse.size(); ++i) weight->add_gradient(sparse.ids()[i], sparse.values().row(i));
  }

  /// Its rows are moved in the snapshot, from which each evaluation starts.
  template <class T>
  void add_hash_table(const std::string& path, Trainable& table, MatrixView<T> rows) {
    const auto write = [rows](Range range, const double* elements) {
      convert_elements(elements, range.size(), rows.data() + range.begin);
    };
    Weight* const weight = add_weight<T>(path, table.trainable(), rows, write);
    if (weight == nullptr) return;
    weight->keys = start_->template values<std::int64_t>(start_->tensor(join_path(path, "keys")));
    std::unordered_map<std::int64_t, Index> row_of;
    for (Index r = 0; r < rows.rows(); ++r) row_of[weight->keys(r, 0)] = r;
    const auto& sparse = static_cast<const Gradient<Compute<T>>&>(TrainableAccess::gradient(table)).sparse();
    for (Index i = 0; i < sparse.size(); ++i) {
      const auto found = row_of.find(sparse.ids()[i]);
      if (found != row_of.end()) weight->add_gradient(found->second, sparse.values().row(i));
    }
  }

  /// Estimates the rounding error of the loss, and sets each weight's largest_gradient. Each element's share of the
  /// loss is rounded too, which matters where the shares cancel.
  double rounding_error_of(double loss) {
    double squared_shares = 0;
    for (Weight& weight : weights_) {
      for (Index i = 0; i < weight.values.size(); ++i) {
        const double share = weight.values[i] * weight.gradient[i];
        if (!std::isfinite(share)) continue;
        squared_shares += share * share;
        weight.largest_gradient = std::max(weight.largest_gradient, std::abs(weight.gradient[i]));
      }
    }
    const double epsilon = all_double_ ? Limits<double>::epsilon : double{Limits<float>::epsilon};
    return 2 * epsilon * (std::abs(loss) + std::sqrt(squared_shares));
  }

  /// All elements of a small weight. Of a large one, a sample of those with a gradient, and two found by bisection.
  std::vector<Index> elements_to_compare(const Weight& weight, Index most) {
    const bool takes_all = weight.values.size() <= most;
    std::vector<Index> candidates, chosen;
    for (Index i = 0; i < weight.values.size(); ++i) {
      if (!std::isfinite(weight.gradient[i])) return {i};
      if (takes_all || weight.gradient[i] != 0) candidates.push_back(i);
    }
    if (takes_all) return candidates;
    const auto stride = static_cast<std::size_t>(ceil_div(std::ssize(candidates), most));
    for (std::size_t first = 0; first < candidates.size(); first += stride) {
      const std::size_t offset = hash_key(static_cast<std::int64_t>(first)) % stride;
      chosen.push_back(candidates[std::min(first + offset, candidates.size() - 1)]);
    }
    for (const bool only_without_gradient : {true, false}) chosen.push_back(bisect(weight, only_without_gradient));
    return chosen;
  }

  /// Finds a single bad element among many: moves each half at once, and goes on in the one that is predicted worse.
  Index bisect(const Weight& weight, bool only_without_gradient) {
    const auto mismatch = [&](Range half) {
      const Change change = perturb(weight, half, step_ / 4, only_without_gradient);
      return std::abs(change.measured - change.predicted);
    };
    Range range{0, weight.values.size()};
    while (range.size() > 1) {
      const Range lower{range.begin, range.begin + range.size() / 2}, upper{lower.end, range.end};
      const double in_lower = mismatch(lower);
      range = mismatch(upper) > in_lower ? upper : lower;
    }
    return range.begin;
  }

  /// A central difference. The elements move by unequal amounts, so that their errors do not cancel.
  Change perturb(const Weight& weight, Range range, double step, bool only_without_gradient = false) {
    const double* const original = weight.values.data() + range.begin;
    std::vector<double> moved(original, original + range.size());
    Change change;
    for (const double sign : {1.0, -1.0}) {
      for (Index i = range.begin; i < range.end; ++i) {
        const double value = weight.values[i];
        if (!std::isfinite(value) || (only_without_gradient && weight.gradient[i] != 0)) continue;
        const double share = range.size() == 1 ? 1 : 2 * unit_interval(low_word(hash_key(i))) - 1;
        const double exact = value + sign * share * step * std::max(1.0, std::abs(value));
        const double rounded = all_double_ ? exact : static_cast<float>(exact);
        moved.data()[i - range.begin] = rounded;
        change.distance += sign * (rounded - value);
        change.predicted += sign * (rounded - value) * weight.gradient[i];
      }
      weight.write(range, moved.data());
      const double loss = evaluate();
      change.measured += sign * loss;
      change.second_difference += loss - base_loss_;
    }
    weight.write(range, original);
    return change;
  }

  /// Compares one element's gradient with a finite difference. If they disagree, curvature or a kink may be the cause,
  /// so it tries shorter steps, down to the shortest that still resolves the gradient. The change between the last two
  /// steps estimates the uncertainty of the finite difference, which is deducted from the error.
  GradientCheck compare(const Weight& weight, Index element) {
    const double analytic = weight.gradient[element];
    // Gradients below this floor are lost in the rounding of the loss, or beside the others of their weight.
    const double resolution = noise_ / (step_ * std::max(1.0, std::abs(weight.values[element])));
    const double floor = resolution / tolerance_ + weight.largest_gradient / 100 + Limits<double>::smallest_normal;
    const auto scale_with = [&](const Change& change) {
      return std::max(std::abs(analytic), std::abs(change.slope())) + floor;
    };

    const Range one{element, element + 1};
    const bool is_masked = std::isinf(weight.values[element]);
    Change change = is_masked ? Change{.distance = 1} : perturb(weight, one, step_);
    double error = std::abs(analytic - change.slope()) / scale_with(change);
    double uncertainty = 0;
    for (const double share : {0x1p-2, 0x1p-4, 0x1p-6, 0x1p-8, 0x1p-10, 0x1p-12}) {
      if (error <= tolerance_) break;
      const Change longer = std::exchange(change, perturb(weight, one, share * step_));
      const double kink = 2 * std::abs(change.bend() - longer.bend() / 4);  // a smooth bend shrinks with the step
      uncertainty = std::abs(change.slope() - longer.slope()) + kink;
      error = std::abs(analytic - change.slope()) / scale_with(change);
      if (resolution / share > tolerance_ * scale_with(change)) break;
    }
    // Without the cap, a loss that is rough everywhere would let every gradient pass.
    const double allowance = std::min(uncertainty, weight.largest_gradient / 4);
    if (error > tolerance_) error = std::max(error - allowance / scale_with(change), 0.0);

    const Index row = element / weight.cols;
    return GradientCheck{.passed = error <= tolerance_,
                         .path = weight.path,
                         .row = weight.keys.given() ? weight.keys(row, 0) : row,
                         .col = element % weight.cols,
                         .analytic = analytic,
                         .numeric = change.slope(),
                         .error = std::isnan(error) ? Limits<double>::infinity : error};
  }

  Check check_{"check_gradients"};
  Module& model_;
  Loss& loss_;
  // void_t<Loss> makes the type dependent, so that only a program that checks gradients compiles it.
  StateSnapshot<std::void_t<Loss>> before_;
  std::optional<StateSnapshot<std::void_t<Loss>>> start_;  // of each evaluation
  std::vector<Weight> weights_;
  bool all_double_ = !std::is_same_v<std::invoke_result_t<Loss&>, float>;
  double step_ = 0, tolerance_ = 0, base_loss_ = 0, noise_ = 0;
};

}  // namespace detail

/// Compares the gradients of the trainable weights with central finite differences, and returns the worst element.
///
/// loss() runs the forward and the backward on one batch, and returns the loss. It is called many times, with cleared
/// gradients and from the same saved state, so dropout masks repeat. Afterwards, or if it throws, the weights and that
/// state are as they were, and the gradients are cleared. Throws Error on a bad option, a loss that does not repeat, a
/// trainable weight of 16 bits, a sharded table, or if nothing is trainable.
template <class Loss>
[[nodiscard]] GradientCheck check_gradients(Module& model, Loss&& loss, const GradientCheckOptions& options = {}) {
  const detail::Check check{"check_gradients"};
  const double step = options.step.value_or(1), tolerance = options.tolerance.value_or(0.5);
  check.range("step", step, step > 0 && std::isfinite(step), "(0, inf)");
  check.range("tolerance", tolerance, tolerance > 0 && tolerance < 1, "(0, 1)");
  check.that(options.max_elements >= 1, "max_elements is ", options.max_elements, ", but must be at least 1");
  for (const auto& [path, weight, parameter, table] : detail::Listing::of(model)->trainables)
    check.that(table == nullptr || !table->is_shard(), path, " is sharded: check the model with a whole table");

  detail::GradientChecker<std::remove_reference_t<Loss>> checker(model, loss);
  try {
    GradientCheck result = checker.run(options);
    checker.restore_model();
    return result;
  } catch (...) {
    checker.restore_model();
    throw;
  }
}

}  // namespace trainkern
