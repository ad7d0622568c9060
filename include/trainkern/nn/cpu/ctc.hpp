#pragma once

// The scratch of ctc_loss, and how threads share its samples.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "trainkern/nn/cpu/softmax.hpp"
#include "trainkern/nn/ctc_arguments.hpp"
#include "trainkern/simd/extended.hpp"

namespace trainkern::detail {

/// Extended numbers in memory.
template <class T>
struct ExtendedArray {
  T *mantissas, *exponents;

  [[nodiscard]] ExtendedArray from(Index i) const { return {mantissas + i, exponents + i}; }
};

/// The weight of the paths that stand in each state at one step. Blank j comes just before label j.
template <class T>
struct CtcStates {
  ExtendedArray<T> blanks, labels;  // labels starts with one that is always zero, so label j is at j + 1
};

/// One sample, and the scratch of the task that has it.
template <class T>
struct CtcSample {
  const T* logits = nullptr;
  T* d_logits = nullptr;
  Index logits_stride = 0, d_logits_stride = 0;
  Index steps = 0, classes = 0, blank = 0;
  Index count = 0;  // of labels
  double gradient_scale = 1;

  Index* labels = nullptr;
  SoftmaxSums* sums = nullptr;  // of each step
  T* numbers = nullptr;         // arrays of stride() elements: repeats, label_logits, and then sets of CtcStates

  static constexpr Index leading_arrays = 2;     // repeats and label_logits
  static constexpr Index arrays_per_set = 4;     // the mantissas and the exponents, of the blanks and of the labels
  static constexpr Index first_forward_set = 2;  // after backward_states and posteriors

  /// Any vector that starts at a blank, or at the label after it, lies within this.
  static Index stride_for(Index labels) {
    return round_up(labels + 2, cache_line / size_of<T>) + cache_line / size_of<T>;
  }
  /// The size of `numbers`. The forward pass keeps the states before the first step, and those after each kept step.
  static Index room_for(Index labels, Index steps_kept) {
    const Index sets = first_forward_set + 1 + steps_kept;
    return checked_product("ctc_loss", stride_for(labels), leading_arrays + arrays_per_set * sets);
  }

  [[nodiscard]] Index stride() const { return stride_for(count); }
  /// 1 at j if label j repeats the one before.
  [[nodiscard]] T* repeats() const { return numbers; }
  /// One step's logit of each label, in the places of CtcStates::labels, and minus infinity around them.
  [[nodiscard]] T* label_logits() const { return numbers + stride(); }
  [[nodiscard]] CtcStates<T> backward_states() const { return states(0); }
  [[nodiscard]] CtcStates<T> posteriors() const { return states(1); }
  /// The states after `done` steps. Without a gradient only the last are needed, so two sets take turns.
  [[nodiscard]] CtcStates<T> forward_states(Index done) const {
    return states(first_forward_set + (d_logits != nullptr ? done : done % 2));
  }

 private:
  [[nodiscard]] CtcStates<T> states(Index number) const {
    T* const first = numbers + (leading_arrays + arrays_per_set * number) * stride();
    return {.blanks = {first, first + stride()}, .labels = {first + 2 * stride(), first + 3 * stride()}};
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/ctc.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// One call of ctc_loss, once its arguments are checked. A task takes one whole sample at a time.
template <class T>
class CtcPass {
 public:
  /// Does all that can fail.
  CtcPass(const CtcLoss<T>& arguments, const CtcOptions& options, Workspace& workspace, const Context& context)
      : a_(arguments), options_(options), context_(context), batch_(a_.logits.batch()) {
    Index work = 0;
    for (Index sample = 0; sample < batch_; ++sample) {
      const Index steps = steps_of(sample), count = std::min<Index>(a_.label_lengths[sample], steps);
      most_labels_ = std::max(most_labels_, count);
      most_numbers_ = std::max(most_numbers_, CtcSample<T>::room_for(count, a_.d_logits.given() ? steps : 1));
      work += steps * (a_.logits.features() + 4 * CtcSample<T>::stride_for(count));
    }
    constexpr Index task_size = Index{1} << 15;
    tasks_ = std::clamp<Index>(batch_, 1, task_count(context, work, task_size));
    Arena::allocate(workspace, [&](Arena& arena) {
      first_labels_ = arena.take<Index>(batch_);
      losses_ = arena.take<double>(batch_);
      labels_ = arena.take<Index>(tasks_ * most_labels_);
      sums_ = arena.take<SoftmaxSums>(tasks_ * a_.logits.steps());
      numbers_ = arena.take<T>(checked_product("ctc_loss", tasks_, most_numbers_));
    });
  }

  double run() {
    Index first = 0;
    for (Index sample = 0; sample < batch_; ++sample) {
      first_labels_[sample] = first;
      first += a_.label_lengths[sample];
    }
    share_jobs(context_, tasks_, batch_, [&](Index sample, Index task) {
      const FlushSubnormals flush;
      losses_[sample] = loss_of(sample, task);
    });
    double total = 0;
    for (Index sample = 0; sample < batch_; ++sample) {
      if (options_.row_losses.given()) options_.row_losses[sample] = losses_[sample];
      total += losses_[sample] / divisor_of(sample);
    }
    return total;
  }

 private:
  static constexpr double infinity = std::numeric_limits<double>::infinity();

  [[nodiscard]] Index steps_of(Index sample) const { return length_of(a_.lengths, sample, a_.logits.steps()); }

  [[nodiscard]] double divisor_of(Index sample) const {
    if (options_.reduction == Reduction::sum) return 1;
    return static_cast<double>(batch_) * static_cast<double>(std::max<Index>(1, a_.label_lengths[sample]));
  }

  /// The weighted loss. It writes the sample's whole gradient.
  [[nodiscard]] double loss_of(Index sample, Index task) const {
    const double weight = weight_at(options_.row_weights, sample);
    const Index steps = steps_of(sample), count = a_.label_lengths[sample];
    double loss = count == 0 || weight == 0 ? 0 : infinity;
    const bool is_computed = weight > 0 && steps > 0 && count <= steps;
    if (is_computed) {
      const CtcSample<T> job = sample_at(sample, task, options_.grad_scale * weight / divisor_of(sample));
      loss = weight * dispatch(context_.isa, [&](auto target) { return ctc_of_sample(target, job); });
    }
    const Index written = is_computed && loss != infinity ? steps : 0;
    for (Index t = written; t < a_.d_logits.steps(); ++t)
      std::fill_n(&a_.d_logits(t, sample, 0), a_.logits.features(), T{0});
    return loss == infinity && options_.zero_infinity ? 0 : loss;
  }

  [[nodiscard]] CtcSample<T> sample_at(Index sample, Index task, double gradient_scale) const {
    const CtcSample<T> job{.logits = &a_.logits(0, sample, 0),
                           .d_logits = a_.d_logits.given() ? &a_.d_logits(0, sample, 0) : nullptr,
                           .logits_stride = a_.logits.step_stride(),
                           .d_logits_stride = a_.d_logits.step_stride(),
                           .steps = steps_of(sample),
                           .classes = a_.logits.features(),
                           .blank = options_.blank,
                           .count = a_.label_lengths[sample],
                           .gradient_scale = gradient_scale,
                           .labels = labels_ + task * most_labels_,
                           .sums = sums_ + task * a_.logits.steps(),
                           .numbers = numbers_ + task * most_numbers_};
    for (Index i = 0; i < job.count; ++i) job.labels[i] = label_of(a_, sample, first_labels_[sample], i);
    return job;
  }

  const CtcLoss<T>& a_;
  const CtcOptions& options_;
  Context context_;
  Index batch_, tasks_ = 1, most_labels_ = 0, most_numbers_ = 0;
  Index* first_labels_ = nullptr;  // for each sample, the number of labels in the samples before it
  double* losses_ = nullptr;
  Index* labels_ = nullptr;  // these three have a part for each task
  SoftmaxSums* sums_ = nullptr;
  T* numbers_ = nullptr;
};

}  // namespace trainkern::detail
