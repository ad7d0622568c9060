#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "trainkern/nn/softmax.hpp"
#include "trainkern/simd/cuda/fragment.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/softmax_equations.inl"
#include "trainkern/simd/cuda/for_device.inl"

namespace trainkern {
namespace detail::gpu {

/// Counts the targets that are not ignored, and writes the scales of the loss. It runs as one block.
struct CountTargets {
  IdVector targets;
  std::int64_t ignored;
  Index rows;
  CrossEntropyOptions options;
  LossScales* scales;

  __device__ void operator()(const Team& team, Index /*row*/) const {
    long long counted = 0;
    for (Index r = team.lane; r < rows; r += team.lanes) counted += targets[r] != ignored ? 1 : 0;
    counted = team.sum(counted);
    if (team.lane == 0) *scales = LossScales(options, static_cast<double>(counted));
  }
};

/// A team for each row. A thread touches only its own fragments, so d_logits may be logits.
template <class T, class D>
struct CrossEntropyRow {
  MatrixView<const T> logits;
  IdVector targets;
  std::int64_t ignored_target;
  MatrixView<D> d_logits;
  SoftmaxLoss unscaled;  // without gradient_scale, which is known only on the device, in `scales`
  const LossScales* scales;
  double* row_losses;

  __device__ void operator()(const Team& team, Index r) const {
    const bool ignored = targets[r] == ignored_target;
    if (ignored) for_own_fragments(team, r, logits.cols(), [&](Place at) { store(d_logits, at, filled_with(0)); });
    const double loss = ignored ? 0 : loss_and_gradient(team, r);
    if (team.lane == 0) row_losses[r] = loss;
  }

  /// Calls visit(logit, its class) for this thread's part of the row. Those past the end are masked.
  template <class Visit>
  __device__ void for_own_logits(const Team& team, Index r, Visit visit) const {
    for_own_fragments(team, r, logits.cols(), [&](Place at) {
      const Fragment values = load(logits, at, masked_logit<float>());
      for_each_element([&](int i) { visit(values[i], at.col + i); });
    });
  }

  [[nodiscard]] __device__ double loss_and_gradient(const Team& team, Index r) const {
    const Index target = targets[r];
    float largest = lowest_finite<float>(), target_logit = 0;
    for_own_logits(team, r, [&](float logit, Index c) {
      largest = larger(largest, logit);
      if (c == target) target_logit = logit;
    });
    largest = team.largest(largest);
    target_logit = team.sum(target_logit);

    SoftmaxLoss loss = unscaled;
    loss.gradient_scale = scales->gradient;
    const SoftmaxSums sums = sums_of(team, r, largest);
    if (!d_logits.given()) return loss.value(sums, target_logit);

    const float factor = splat_as<float>(loss.factor(sums)), negative_spread = splat_as<float>(-loss.spread(sums));
    const float on_target = splat_as<float>(loss.on_target());
    for_own_fragments(team, r, logits.cols(), [&](Place at) {
      const Fragment values = load(logits, at, masked_logit<float>());
      store(d_logits, at, fragment_of([&](int i) {
              const float marked = marked_exponential<float>(values[i], exp_of_negative(values[i] - largest));
              return softmax_gradient<float>(marked, factor, negative_spread) - (at.col + i == target ? on_target : 0);
            }));
    });
    return loss.value(sums, target_logit);
  }

  [[nodiscard]] __device__ SoftmaxSums sums_of(const Team& team, Index r, float largest) const {
    const float scale = splat_as<float>(unscaled.scale_of_shortfalls);
    float exponentials = 0, unmasked = 0, shortfall = 0;
    for_own_logits(team, r, [&](float logit, Index /*c*/) {
      exponentials += exp_of_negative(logit - largest);
      unmasked += one_if_unmasked<float>(logit);
      shortfall += shortfall_of<float>(logit, largest, scale);
    });
    SoftmaxSums sums{.largest = largest, .exponentials = team.sum(double{exponentials})};
    if (unscaled.smoothing > 0) {
      sums.unmasked = team.sum(double{unmasked});
      sums.shortfall = team.sum(double{shortfall});
    }
    return sums;
  }
};

/// Reduces the rows' losses to one. It runs as one block.
struct ReduceLosses {
  VectorView<const double> row_losses;
  const LossScales* scales;
  double* loss;

  __device__ void operator()(const Team& team, Index /*row*/) const {
    const double sum = team.sum_of_all(row_losses);
    if (team.lane == 0) *loss = sum / scales->divisor;
  }
};

}  // namespace detail::gpu

namespace cuda {

using trainkern::Reduction;

/// As the host's, without weights.
struct CrossEntropyOptions {
  double label_smoothing = 0;
  Reduction reduction = Reduction::mean;
  double grad_scale = 1;
  VectorView<double> row_losses = {};
  std::optional<std::int64_t> ignore_index = {};
};

/// As the host's softmax_cross_entropy, but it writes the loss to `loss`, since returning it would wait for the GPU.
///
/// `loss` has one element or is {}. A target out of range stops the call.
template <class T, class Target, class D = std::remove_const_t<T>>
void softmax_cross_entropy(MatrixView<T> logits, VectorView<Target> targets, MatrixView<D> d_logits,
                           VectorView<double> loss, const CrossEntropyOptions& options = {},
                           const Context& context = {}) {
  using namespace detail;
  using namespace detail::gpu;
  Call call("cuda::softmax_cross_entropy", context);
  const Index rows = logits.rows(), classes = logits.cols();
  const IdVector ids = input_ids(targets);
  const trainkern::CrossEntropyOptions unwrapped{.label_smoothing = options.label_smoothing,
                                                 .reduction = options.reduction,
                                                 .grad_scale = options.grad_scale,
                                                 .row_losses = output(options.row_losses),
                                                 .ignore_index = options.ignore_index};
  const std::int64_t ignored = ignored_class(unwrapped);
  check_cross_entropy(call.check, input(logits), ids, output(d_logits), unwrapped);
  call.check.shape("loss", output(loss), 1);
  call.check.apart({{"loss", output(loss)}}, {{"logits", input(logits)},
                                              {"targets", ids},
                                              {"d_logits", input(d_logits)},
                                              {"row_losses", unwrapped.row_losses}});
  LossScales* scales = nullptr;
  double* row_losses = options.row_losses.data();
  call.allocate([&](Arena& arena) {
    scales = arena.take<LossScales>(1);
    if (!options.row_losses.given()) row_losses = arena.take<double>(rows);
  });

  const IntegersBelow<IdVector> in_range{.values = ids, .limit = classes, .exempt = ignored};
  call.check_each(rows, in_range, [](const Check& check, const Finding& bad) {
    refuse_target(check, bad.position, bad.integer, bad.limit, bad.exempt);
  });
  call.for_teams(
      1, block_threads,
      CountTargets{.targets = ids, .ignored = ignored, .rows = rows, .options = unwrapped, .scales = scales});
  const CrossEntropyRow<Scalar<T>, Scalar<D>> kernel{
      .logits = input(logits),
      .targets = ids,
      .ignored_target = ignored,
      .d_logits = output(d_logits),
      .unscaled = {.smoothing = options.label_smoothing, .scale_of_shortfalls = shortfall_scale(classes)},
      .scales = scales,
      .row_losses = row_losses};
  call.for_teams(rows, team_for(classes), kernel);
  if (!loss.given()) return;
  call.for_teams(1, block_threads,
                 ReduceLosses{.row_losses = {row_losses, rows}, .scales = scales, .loss = loss.data()});
}

}  // namespace cuda
}  // namespace trainkern
