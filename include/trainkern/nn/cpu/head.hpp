#pragma once

// The product, loss and gradients of linear_cross_entropy.
//
// Logits are computed transposed, a class in each row. That makes the weights the left operand of a product, which
// needs no packing; only a block of x and a chunk's gradient are packed, and both are small:
//
//   logits' = W x'      d_W += d_logits' x      d_x' += W' d_logits'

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
        context_(context),
        ignored_(ignored_class(options)),
        counted_(counted),
        inputs_(a_.x.cols()),
        classes_(a_),
        plan_(a_.x.rows(), inputs_, classes_.size(), size_of<T>),
        scales_(options, counted) {
    const Index block_work = classes_.size() * plan_.block_samples;
    tasks_ = std::min(plan_.groups, task_count(context, block_work, ceil_div(product_task_size, inputs_ + 1)));
    Arena::allocate(workspace, [&](Arena& arena) {
      classes_.take_memory(arena);
      memory_.take(arena, plan_, classes_, a_, tasks_, context.isa);
    });
    classes_.list(ignored_);
    loss_ = SoftmaxLoss{.smoothing = options.label_smoothing,
                        .gradient_scale = scales_.gradient,
                        .scale_of_shortfalls = shortfall_scale(classes_.size())};
  }

  double run() {
    clear_ignored_rows();
    double sum = 0;
    Index next_row = 0;
    for (Index block = 0; block < plan_.blocks(counted_); ++block) {
      next_row = load_block(next_row, plan_.block(counted_, block).size());
      for_each_chunk([&](const Chunk& chunk) { forward(chunk); });
      sum += finish_losses();
      if (!wants_gradients(a_)) continue;
      for_each_chunk([&](const Chunk& chunk) { backward(chunk); });
      if (a_.d_x.given()) store_d_x();
    }
    return sum / scales_.divisor;
  }

 private:
  struct Chunk {
    Range places;
    Index group, task;
    bool starts_group;
    LogitChunk<T> logits;
  };

  void clear_ignored_rows() const {
    for (Index r = 0; r < a_.x.rows(); ++r) {
      if (a_.targets[r] != ignored_) continue;
      if (a_.d_x.given()) std::fill_n(row_data(a_.d_x, r), inputs_, T{0});
      if (row_losses_.given()) row_losses_[r] = 0;
    }
  }

  /// Gathers and packs the next rows that are not ignored. Returns the row after them.
  Index load_block(Index row, Index samples) {
    samples_ = samples;
    padded_ = round_up(samples, HeadPlan::widest_vector);
    for (Index i = 0; i < samples; ++i, ++row) {
      while (a_.targets[row] == ignored_) ++row;
      memory_.rows[i] = row;
      memory_.targets[i] = classes_.place_of(a_.targets[row]);
      std::copy_n(row_data(a_.x, row), inputs_, memory_.x[i]);
    }
    std::fill(memory_.x[samples], memory_.x[padded_], T{0});
    x_transposed_ = PackedLayout<T>(inputs_, padded_, context_.isa);
    x_transposed_.pack(memory_.x, true, {0, padded_}, memory_.packed_x_transposed);
    if (!wants_table_gradient(a_)) return row;
    x_ = PackedLayout<T>(samples, inputs_, context_.isa);
    x_.pack(memory_.x, false, {0, inputs_}, memory_.packed_x);
    return row;
  }

  /// Calls work(chunk) for the chunks of each group in order, on the context's threads.
  template <class Work>
  void for_each_chunk(const Work& work) const {
    const Index per_group = plan_.chunks_per_group(classes_.size());
    for_each_share(context_, {.size = plan_.groups, .tasks = tasks_}, [&](Share groups) {
      const FlushSubnormals flush;
      for (Index number = groups.begin * per_group; number < groups.end * per_group; ++number) {
        const Range places = plan_.chunk(classes_.size(), number);
        if (places.size() == 0) continue;
        work(Chunk{.places = places,
                   .group = number / per_group,
                   .task = groups.task,
                   .starts_group = number % per_group == 0,
                   .logits = memory_.logits(number, groups.task, places.size(), padded_)});
      }
    });
  }

  /// Where classes are very few, the last groups have none.
  [[nodiscard]] Index groups_in_use() const {
    return std::min(plan_.groups, ceil_div(classes_.size(), HeadPlan::group_grain));
  }

  /// Calls visit(sample, class within the chunk) for the targets in a chunk.
  template <class Visit>
  void for_each_target(const Chunk& chunk, const Visit& visit) const {
    for (Index i = 0; i < samples_; ++i) {
      const Index c = memory_.targets[i] - chunk.places.begin;
      if (static_cast<std::size_t>(c) < static_cast<std::size_t>(chunk.places.size())) visit(i, c);
    }
  }

  void forward(const Chunk& chunk) const {
    const SampleSums<T> sums = memory_.sums(chunk.group);
    if (chunk.starts_group) {
      std::fill_n(sums.largest, padded_, std::numeric_limits<T>::lowest());
      for (T* const sum : std::array{sums.exponentials, sums.unmasked, sums.shortfall}) std::fill_n(sum, padded_, T{0});
    }
    const Rows<T> logits = chunk.logits.values;
    if (inputs_ == 0) {
      std::fill(logits[0], logits[chunk.places.size()], T{0});
    } else {
      BlockProduct<T> product = classes_.weights(chunk.places, memory_.staged(chunk.task));
      product.out = logits;
      x_transposed_.multiply(product, memory_.packed_x_transposed, {0, padded_});
    }

    T* const biases = memory_.per_class(chunk.task);
    classes_.read_biases(chunk.places, biases);
    for_each_target(chunk, [&](Index i, Index c) { memory_.target_logits[i] = logits[c][i] + biases[c]; });
    dispatch(context_.isa, [&](auto target) { exponentiate_chunk(target, chunk.logits, biases, sums, loss_); });
  }

  /// Merges the sums of the groups. Returns the sum of the block's losses, and leaves the factors of their gradients.
  [[nodiscard]] double finish_losses() const {
    const SampleFactors<T>& factors = memory_.factors;
    double total = 0;
    for (Index i = 0; i < padded_; ++i) {
      SoftmaxSums sums = memory_.sums(0).of(i);
      for (Index group = 1; group < groups_in_use(); ++group)
        sums = merged(sums, memory_.sums(group).of(i), loss_.scale_of_shortfalls);
      const bool is_sample = i < samples_;
      factors.largest[i] = static_cast<T>(sums.largest);
      factors.factor[i] = is_sample ? static_cast<T>(loss_.factor(sums)) : 0;
      factors.negative_spread[i] = is_sample ? static_cast<T>(-loss_.spread(sums)) : 0;
      if (!is_sample) continue;
      const double loss = loss_.value(sums, memory_.target_logits[i]);
      if (row_losses_.given()) row_losses_[memory_.rows[i]] = loss;
      total += loss;
    }
    return total;
  }

  void backward(const Chunk& chunk) const {
    if (!memory_.keeps_logits) forward(chunk);
    const Rows<T> d_logits = chunk.logits.values;
    T* const d_biases = memory_.per_class(chunk.task);
    dispatch(context_.isa, [&](auto target) { differentiate_chunk(target, chunk.logits, memory_.factors, d_biases); });
    const auto on_target = static_cast<T>(loss_.on_target());
    for_each_target(chunk, [&](Index i, Index c) {
      d_logits[c][i] -= on_target;
      d_biases[c] -= on_target;
    });
    classes_.add_bias_gradients(chunk.places, d_biases);
    if (inputs_ == 0) return;

    if (wants_table_gradient(a_)) add_to_d_table(chunk);
    if (a_.d_kernel.given()) add_to_d_kernel(chunk);
    if (a_.d_x.given()) add_to_d_x(chunk);
  }

  void add_to_d_table(const Chunk& chunk) const {
    classes_.update_table_gradient(chunk.places, memory_.staged(chunk.task), [&](Rows<T> d_table) {
      x_.multiply({.a = chunk.logits.values, .rows = chunk.places.size(), .out = d_table, .accumulate = true},
                  memory_.packed_x, {0, inputs_});
    });
  }

  void add_to_d_kernel(const Chunk& chunk) const {
    const Range classes{0, chunk.places.size()};
    const PackedLayout<T> layout(samples_, classes.size(), context_.isa);
    layout.pack(chunk.logits.values, true, classes, memory_.packed_gradient(chunk.task));
    const BlockProduct<T> product{.a = memory_.x,
                                  .a_layout = LeftLayout::transposed,
                                  .rows = inputs_,
                                  .out = rows_in(a_.d_kernel).from(0, chunk.places.begin),
                                  .accumulate = true};
    layout.multiply(product, memory_.packed_gradient(chunk.task), classes);
  }

  void add_to_d_x(const Chunk& chunk) const {
    const PackedLayout<T> layout(chunk.places.size(), padded_, context_.isa);
    layout.pack(chunk.logits.values, false, {0, padded_}, memory_.packed_gradient(chunk.task));
    BlockProduct<T> product = classes_.weights_transposed(chunk.places, memory_.staged(chunk.task));
    product.out = memory_.d_x(chunk.group);
    product.accumulate = !chunk.starts_group;
    layout.multiply(product, memory_.packed_gradient(chunk.task), {0, padded_});
  }

  /// Adds up the groups' parts in order, and hands each sample's gradient to its row.
  void store_d_x() const {
    const Sharing sharing{.size = inputs_, .tasks = tasks_, .grain = HeadPlan::widest_vector};
    for_each_share(context_, sharing, [&](Range inputs) {
      const Rows<T> sum = memory_.d_x(0).from(inputs.begin);
      for (Index group = 1; group < groups_in_use(); ++group) {
        for (Index k = 0; k < inputs.size(); ++k) add_elements(sum[k], memory_.d_x(group)[inputs.begin + k], samples_);
      }
      const Rows<T> staged = memory_.x.from(0, inputs.begin);
      dispatch(context_.isa,
               [&](auto target) { transpose(target, Rows<const T>(sum), inputs.size(), samples_, staged); });
      for (Index i = 0; i < samples_; ++i)
        std::copy_n(staged[i], inputs.size(), row_data(a_.d_x, memory_.rows[i]) + inputs.begin);
    });
  }

  const LinearCrossEntropy<T>& a_;
  VectorView<double> row_losses_;
  Context context_;
  std::int64_t ignored_;
  Index counted_, inputs_, tasks_ = 1;
  HeadClasses<T> classes_;
  HeadPlan plan_;
  LossScales scales_;
  SoftmaxLoss loss_;
  HeadMemory<T> memory_;

  // Of the block at hand.
  Index samples_ = 0, padded_ = 0;
  PackedLayout<T> x_, x_transposed_;
};

}  // namespace trainkern::detail
