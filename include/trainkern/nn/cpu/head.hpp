#pragma once

// The product, loss and gradients of linear_cross_entropy.
//
// Logits are computed transposed, a class in each row. That makes the weights the left operand of a product, which
// needs no panels; only a block of x and a chunk's gradient are packed, and both are small:
//
//   logits' = W x'      d_W += d_logits' x      d_x' += W' d_logits'
//
// No sum is split between threads, so the results do not depend on their number. Threads share the first product by
// chunks and samples, the second by classes, and the third by groups, inputs and samples.
//
// head_plan.hpp explains blocks, groups and chunks, and head_classes.hpp the places of classes.

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "trainkern/matmul/cpu/transpose.hpp"
#include "trainkern/nn/cpu/head_memory.hpp"
#include "trainkern/simd/flush_subnormals.hpp"

namespace trainkern::detail {

template <class T>
class HeadPass {
 public:
  /// Does all that can fail. `counted` is the number of targets that are not ignored.
  HeadPass(const LinearCrossEntropy<T>& arguments, const CrossEntropyOptions& options, Index counted,
           Workspace& workspace, const Context& context)
      : a_(arguments),
        row_losses_(options.row_losses),
        class_weights_(options.class_weights),
        row_weights_(options.row_weights),
        context_(context),
        multiplier_(context),
        ignored_(ignored_class(options)),
        inputs_(a_.x.cols()),
        classes_(a_),
        plan_(a_.x.rows(), inputs_, classes_.size(), size_of<T>),
        scales_(softmax_scales(options, a_.targets, counted)) {
    const Index block_work = classes_.size() * plan_.block_samples;
    tasks_ = task_count(context, block_work, ceil_div(multiplier_.task_size(), inputs_ + 1));
    if (!plan_.keeps_logits) tasks_ = std::min(tasks_, plan_.groups);
    Arena::allocate(workspace, [&](Arena& arena) {
      classes_.take_memory(arena);
      memory_.take(arena, plan_, classes_, a_, tasks_, multiplier_);
    });
    classes_.list(ignored_);
    plan_.set_classes(classes_.size());
    loss_ = SoftmaxLoss{.smoothing = options.label_smoothing,
                        .gradient_scale = scales_.gradient,
                        .scale_of_shortfalls = shortfall_scale(classes_.size()),
                        .weighs_classes = class_weights_.given()};
    for (Index r = 0; r < a_.x.rows(); ++r) counted_ += is_skipped(r) ? 0 : 1;
  }

  double run() {
    clear_skipped_rows();
    double sum = 0;
    Index next_row = 0;
    for (Index block = 0; block < plan_.blocks(counted_); ++block) {
      next_row = list_block(next_row, plan_.block(counted_, block).size());
      load_block();
      forward();
      sum += finish_losses();
      if (!wants_gradients(a_)) continue;
      backward();
      if (a_.d_x.given()) store_d_x();
    }
    return sum / scales_.divisor;
  }

 private:
  /// Calls work(task) for each task, on a thread that is set up for it.
  TRAINKERN_DETAIL_NOINLINE void run_products(TaskRef work) const {
    run_tasks(context_, tasks_, [&](Index task) {
      const FlushSubnormals flush;
      const ProductScope scope(multiplier_);
      work(task);
    });
  }

  /// The number of tasks for a pass that copies or adds this many elements.
  [[nodiscard]] Index tasks_to_move(Index elements) const {
    constexpr Index task_size = 8192;
    return std::clamp<Index>(elements / task_size, 1, tasks_);
  }

  [[nodiscard]] bool is_skipped(Index row) const {
    return a_.targets[row] == ignored_ || weight_at(row_weights_, row) == 0;
  }

  void clear_skipped_rows() const {
    for (Index r = 0; r < a_.x.rows(); ++r) {
      if (!is_skipped(r)) continue;
      if (a_.d_x.given()) std::fill_n(row_data(a_.d_x, r), inputs_, T{0});
      if (row_losses_.given()) row_losses_[r] = 0;
    }
  }

  /// Starts a block with the next `samples` rows from `row` on that are not skipped. Returns the row after them.
  Index list_block(Index row, Index samples) {
    samples_ = samples;
    padded_ = round_up(samples, HeadPlan::widest_vector);
    for (Index i = 0; i < samples; ++i, ++row) {
      while (is_skipped(row)) ++row;
      memory_.rows[i] = row;
    }
    x_transposed_ = multiplier_.layout(inputs_, padded_);
    x_ = multiplier_.layout(samples, inputs_);
    return row;
  }

  /// Gathers the block's rows, and packs them for the logits.
  void load_block() const {
    const Index panel = x_transposed_.tiling().cols;
    const Index tasks = std::min(tasks_to_move(padded_ * inputs_), ceil_div(padded_, panel));
    for_each_share(context_, {.size = padded_, .tasks = tasks, .grain = panel}, [&](Range share) {
      for (Index i = share.begin; i < std::min(share.end, samples_); ++i) {
        memory_.targets[i] = classes_.place_of(a_.targets[memory_.rows[i]]);
        std::copy_n(row_data(a_.x, memory_.rows[i]), inputs_, memory_.x[i]);
      }
      if (share.end == padded_) std::fill(memory_.x[samples_], memory_.x[padded_], T{0});
      multiplier_.pack_right({.elements = memory_.x, .count = padded_, .terms = inputs_, .transposed = true},
                             x_transposed_, share, memory_.packed_x_transposed);
    });
  }

  /// Calls visit(sample, class within `places`) for those of the samples whose targets are there.
  template <class Visit>
  void for_each_target(Range places, Range samples, const Visit& visit) const {
    for (Index i = samples.begin; i < std::min(samples.end, samples_); ++i) {
      const Index c = memory_.targets[i] - places.begin;
      // 0 <= c < places.size(), in one comparison.
      if (static_cast<std::size_t>(c) < static_cast<std::size_t>(places.size())) visit(i, c);
    }
  }

  [[nodiscard]] LogitChunk<T> logits_of(const HeadChunk& chunk, Index task) const {
    return memory_.logits(chunk.number, task, chunk.places.size(), padded_);
  }

  /// Null without smoothing, where only the targets' weights count.
  [[nodiscard]] const T* class_weights_of(Range places, Index task) const {
    if (loss_.smoothing == 0) return nullptr;
    classes_.read_class_weights(class_weights_, places, memory_.class_weights(task));
    return memory_.class_weights(task);
  }

  /// Tasks take equal shares of the classes. Where a share ends inside a chunk, two tasks split that chunk's samples.
  void forward() const {
    run_products([&](Index task) {
      const Range places = plan_.keeps_logits ? split(classes_.size(), tasks_, task) : plan_.whole_groups(tasks_, task);
      const Index panel = x_transposed_.tiling().cols;
      plan_.for_each_chunk(places, [&](const HeadChunk& chunk) {
        const Range samples{chunk.sample_at(places.begin, padded_, panel), chunk.sample_at(places.end, padded_, panel)};
        if (samples.size() > 0) compute_exponentials(chunk, samples, task);
      });
    });
  }

  TRAINKERN_DETAIL_NOINLINE void compute_exponentials(const HeadChunk& chunk, Range samples, Index task) const {
    const SampleSums<T> sums = memory_.sums(plan_.run_of(chunk)).from(samples.begin);
    if (plan_.starts_run(chunk)) {
      std::fill_n(sums.largest, samples.size(), std::numeric_limits<T>::lowest());
      for (T* const sum : std::array{sums.exponentials, sums.unmasked, sums.weight, sums.shortfall})
        std::fill_n(sum, samples.size(), T{0});
    }
    LogitChunk<T> logits = logits_of(chunk, task);
    logits.weights = class_weights_of(chunk.places, task);
    if (inputs_ == 0) {
      for (Index c = 0; c < logits.classes; ++c) std::fill_n(logits.values[c] + samples.begin, samples.size(), T{0});
    } else {
      const Operand<T> weights = classes_.weights(chunk.places, memory_.staged(task));
      BlockProduct<T> product = multiplier_.left(weights, memory_.left_room(task));
      product.out = logits.values;
      product.prefetch_a = true;
      x_transposed_.multiply(product, memory_.packed_x_transposed, samples, multiplier_.kernel());
    }

    T* const biases = memory_.per_class(task);
    classes_.read_biases(chunk.places, biases);
    for_each_target(chunk.places, samples,
                    [&](Index i, Index c) { memory_.target_logits[i] = logits.values[c][i] + biases[c]; });
    dispatch(context_.isa,
             [&](auto target) { exponentiate_chunk(target, logits.of_samples(samples), biases, sums, loss_); });
  }

  /// Returns the sum of the block's losses, and leaves the factors of their gradients. The same tasks pack x for the
  /// gradient of the weights.
  [[nodiscard]] double finish_losses() const {
    constexpr Index cost_of_merging = 8;  // a run's sums of one sample, in elements moved
    const Index tasks = tasks_to_move(padded_ * (inputs_ + cost_of_merging * plan_.runs()));
    run_tasks(context_, tasks, [&](Index task) {
      const FlushSubnormals flush;
      finish_samples(split(padded_, tasks, task, HeadPlan::widest_vector));
      if (wants_table_gradient(a_)) {
        multiplier_.pack_right({.elements = memory_.x, .count = inputs_, .terms = samples_}, x_,
                               split(inputs_, tasks, tasks - 1 - task, x_.tiling().cols), memory_.packed_x);
      }
      if (a_.d_kernel.given())
        multiplier_.pack_left(x_as_left(), split(inputs_, tasks, task, tile_side), memory_.packed_x);
    });
    double total = 0;
    for (Index i = 0; i < samples_; ++i) total += memory_.losses[i];
    return total;
  }

  void finish_samples(Range samples) const {
    const SampleSums<T> all = memory_.sums(0);
    dispatch(context_.isa,
             [&](auto target) { merge_runs(target, all, memory_.sums_stride(), plan_.runs(), samples, loss_); });
    const SampleFactors<T>& factors = memory_.factors;
    for (Index i = samples.begin; i < samples.end; ++i) {
      const SoftmaxSums sums = all.of(i);
      factors.largest[i] = static_cast<T>(sums.largest);
      factors.factor[i] = factors.negative_spread[i] = 0;
      if (i >= samples_) continue;
      const Index row = memory_.rows[i];
      const SoftmaxWeights weights{.row = weight_at(row_weights_, row),
                                   .target = weight_at(class_weights_, a_.targets[row])};
      factors.factor[i] = static_cast<T>(loss_.factor(sums, weights));
      factors.negative_spread[i] = static_cast<T>(-loss_.spread(sums, weights));
      factors.on_target[i] = static_cast<T>(loss_.on_target(weights));
      memory_.losses[i] = loss_.value(sums, memory_.target_logits[i], weights);
      if (row_losses_.given()) row_losses_[row] = memory_.losses[i];
    }
  }

  /// By whole groups if the tasks can share those evenly, or if the logits must be computed again. Otherwise in two
  /// passes, which are cut finer.
  void backward() const {
    if (!plan_.keeps_logits || plan_.groups_in_use() % tasks_ == 0) return backward_by_groups();
    differentiate_by_classes();
    if (a_.d_x.given() && inputs_ > 0) sum_d_x_in_parts();
  }

  /// Each task has whole groups, and uses a chunk's gradient while it is in the cache.
  void backward_by_groups() const {
    run_products([&](Index task) {
      plan_.for_each_chunk(plan_.whole_groups(tasks_, task), [&](const HeadChunk& chunk) {
        if (!plan_.keeps_logits) compute_exponentials(chunk, {0, padded_}, task);
        differentiate(chunk, chunk.places, task);
        if (a_.d_x.given() && inputs_ > 0) add_to_d_x(chunk, {0, inputs_}, {0, padded_}, task);
      });
    });
  }

  void differentiate_by_classes() const {
    const Index grain = a_.d_kernel.given() ? HeadPlan::widest_vector : HeadPlan::group_grain;
    run_products([&](Index task) {
      const Range share = split(classes_.size(), tasks_, task, grain);
      plan_.for_each_chunk(share, [&](const HeadChunk& chunk) {
        differentiate(chunk, {std::max(share.begin, chunk.places.begin), std::min(share.end, chunk.places.end)}, task);
      });
    });
  }

  void sum_d_x_in_parts() const {
    const Grid grid = plan_.cut_d_x(
        {.rows = inputs_, .cols = padded_, .row_grain = multiplier_.strip_rows(), .col_grain = HeadPlan::widest_vector},
        tasks_);
    run_products([&](Index task) {
      const Range jobs = split(plan_.groups_in_use() * grid.parts(), tasks_, task);
      for (Index job = jobs.begin; job < jobs.end; ++job) {
        const Range inputs = grid.rows_of(job % grid.parts()), samples = grid.cols_of(job % grid.parts());
        plan_.for_each_chunk(plan_.group(job / grid.parts()),
                             [&](const HeadChunk& chunk) { add_to_d_x(chunk, inputs, samples, task); });
      }
    });
  }

  /// Turns some classes of a chunk into the gradient of their logits, and adds to those of their biases and weights.
  TRAINKERN_DETAIL_NOINLINE void differentiate(const HeadChunk& chunk, Range places, Index task) const {
    LogitChunk<T> logits = logits_of(chunk, task);
    logits.values = logits.values.from(places.begin - chunk.places.begin);
    logits.classes = places.size();
    logits.weights = class_weights_of(places, task);
    T* const d_biases = memory_.per_class(task);
    dispatch(context_.isa, [&](auto target) {
      differentiate_chunk(target, logits, memory_.factors, memory_.per_sample(task), d_biases);
    });
    for_each_target(places, {0, samples_}, [&](Index i, Index c) {
      logits.values[c][i] -= memory_.factors.on_target[i];
      d_biases[c] -= memory_.factors.on_target[i];
    });
    classes_.add_bias_gradients(places, d_biases);
    if (inputs_ == 0) return;
    if (wants_table_gradient(a_)) add_to_d_table(places, logits.values, task);
    if (a_.d_kernel.given()) add_to_d_kernel(places, logits.values, task);
  }

  void add_to_d_table(Range places, Rows<const T> d_logits, Index task) const {
    BlockProduct<T> product =
        multiplier_.left({.elements = d_logits, .count = places.size(), .terms = samples_}, memory_.left_room(task));
    product.accumulate = true;
    classes_.update_table_gradient(places, memory_.staged(task), [&](Rows<T> d_table) {
      product.out = d_table;
      x_.multiply(product, memory_.packed_x, {0, inputs_}, multiplier_.kernel());
    });
  }

  [[nodiscard]] Operand<T> x_as_left() const {
    return {.elements = memory_.x, .count = inputs_, .terms = samples_, .transposed = true};
  }

  void add_to_d_kernel(Range places, Rows<const T> d_logits, Index task) const {
    BlockProduct<T> product = multiplier_.packed_left(x_as_left(), memory_.packed_x);
    product.out = rows_in(a_.d_kernel).from(0, places.begin);
    product.accumulate = true;
    multiply_by_gradient(product, {.elements = d_logits, .count = places.size(), .terms = samples_, .transposed = true},
                         task);
  }

  TRAINKERN_DETAIL_NOINLINE void add_to_d_x(const HeadChunk& chunk, Range inputs, Range samples, Index task) const {
    const Operand<T> weights = classes_.weights_transposed(chunk.places, inputs, memory_.staged(task));
    BlockProduct<T> product = multiplier_.left(weights, memory_.left_room(task));
    product.out = memory_.d_x(chunk.group).from(inputs.begin, samples.begin);
    product.accumulate = !chunk.starts_group;
    product.prefetch_a = true;
    const Rows<const T> d_logits = logits_of(chunk, task).values.from(0, samples.begin);
    multiply_by_gradient(product, {.elements = d_logits, .count = samples.size(), .terms = chunk.places.size()}, task);
  }

  void multiply_by_gradient(const BlockProduct<T>& product, const Operand<T>& d_logits, Index task) const {
    const PackedLayout<T> layout = multiplier_.layout(d_logits.terms, d_logits.count);
    const Range cols{0, d_logits.count};
    multiplier_.pack_right(d_logits, layout, cols, memory_.packed_gradient(task));
    layout.multiply(product, memory_.packed_gradient(task), cols, multiplier_.kernel());
  }

  /// Adds up the groups' parts in order, and hands each sample's gradient to its row.
  void store_d_x() const {
    if (inputs_ == 0) return;
    constexpr Index grain = HeadPlan::widest_vector;
    const Index groups = plan_.groups_in_use();
    const Grid grid = Grid{.rows = samples_, .cols = inputs_, .row_grain = grain, .col_grain = grain}.cut_into(
        tasks_to_move(groups * samples_ * inputs_));
    run_tasks(context_, grid.parts(), [&](Index part) {
      const Range samples = grid.rows_of(part), inputs = grid.cols_of(part);
      const Rows<T> sum = memory_.d_x(0).from(inputs.begin, samples.begin);
      for (Index k = 0; k < inputs.size(); ++k) {
        for (Index group = 1; group < groups; ++group)
          add_elements(sum[k], memory_.d_x(group)[inputs.begin + k] + samples.begin, samples.size());
      }
      const Rows<T> staged = memory_.x.from(0, inputs.begin);
      dispatch(context_.isa, [&](auto target) {
        transpose(target, Rows<const T>(sum), inputs.size(), samples.size(), staged.from(samples.begin));
      });
      for (Index i = samples.begin; i < samples.end; ++i)
        std::copy_n(staged[i], inputs.size(), row_data(a_.d_x, memory_.rows[i]) + inputs.begin);
    });
  }

  const LinearCrossEntropy<T>& a_;
  VectorView<double> row_losses_;
  RealVector class_weights_, row_weights_;
  Context context_;
  Multiplier<T> multiplier_;
  std::int64_t ignored_;
  Index counted_ = 0;  // the rows that are not skipped
  Index inputs_, tasks_ = 1;
  HeadClasses<T> classes_;
  HeadPlan plan_;
  LossScales scales_;
  SoftmaxLoss loss_;
  HeadMemory<T> memory_;

  // Of the block at hand.
  Index samples_ = 0;
  Index padded_ = 0;  // samples_, rounded up to whole vectors
  PackedLayout<T> x_, x_transposed_;
};

}  // namespace trainkern::detail
