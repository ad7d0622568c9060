#pragma once

// The scratch of linear_cross_entropy.

#include "trainkern/matmul/cpu/multiplier.hpp"
#include "trainkern/nn/cpu/head_classes.hpp"
#include "trainkern/nn/cpu/head_plan.hpp"
#include "trainkern/nn/cpu/softmax_down.hpp"

namespace trainkern::detail {

/// Some is for the block of samples, some for each group or chunk of classes, and some for each task.
template <class T>
class HeadMemory {
 public:
  Index* rows = nullptr;     // of x, for each sample of a block
  Index* targets = nullptr;  // their places among the classes
  T* target_logits = nullptr;
  double* losses = nullptr;
  Rows<T> x;                         // the block's samples, and later their gradient
  T* packed_x = nullptr;             // for the gradient of the weights
  T* packed_x_transposed = nullptr;  // for the logits
  SampleFactors<T> factors = {};

  void take(Arena& arena, const HeadPlan& plan, const HeadClasses<T>& classes, const LinearCrossEntropy<T>& a,
            Index tasks, const Multiplier<T>& multiplier) {
    constexpr Index chunk = HeadPlan::most_chunk_classes;
    const Index samples = plan.block_samples, inputs = a.x.cols();
    const bool backward = wants_gradients(a);
    stride_ = spread_stride<T>(samples);
    rows = arena.take<Index>(samples);
    targets = arena.take<Index>(samples);
    target_logits = arena.take<T>(samples);
    losses = arena.take<double>(samples);
    x.stride = spread_stride<T>(inputs);
    x.data = arena.take<T>(samples * x.stride);
    packed_x = arena.take<T>(a.kernel.given() ? multiplier.left_room(inputs, samples)
                                              : multiplier.layout(samples, inputs).size());
    packed_x_transposed = arena.take<T>(multiplier.layout(inputs, samples).size());
    factors = {arena.take<T>(samples), arena.take<T>(samples), arena.take<T>(samples), arena.take<T>(samples)};

    constexpr Index kinds_of_sums = 5;  // the members of SampleSums
    sums_ = take_parts(arena, std::max<Index>(1, plan.runs()), kinds_of_sums * stride_);
    d_x_ = take_parts(arena, a.d_x.given() ? plan.groups : 0, inputs * stride_);
    keeps_logits_ = backward && plan.keeps_logits;
    // A chunk has a row for each class, after one for LogitChunk::largest.
    logits_ = take_parts(arena, keeps_logits_ ? plan.chunks() : tasks, (chunk + 1) * stride_);
    staged_stride_ = a.kernel.given() ? spread_stride<T>(chunk) : x.stride;
    staged_ = take_parts(arena, classes.in_place() ? 0 : tasks, (a.kernel.given() ? inputs : chunk) * staged_stride_);
    per_class_ = take_parts(arena, tasks, chunk);
    class_weights_ = take_parts(arena, tasks, chunk);
    per_sample_ = take_parts(arena, tasks, stride_);
    // Each of these two serves several products, and has room for the largest.
    const Index gradient_size =
        std::max(multiplier.layout(chunk, samples).size(), multiplier.layout(samples, chunk).size());
    packed_gradient_ = take_parts(arena, backward ? tasks : 0, gradient_size);
    const Index left_size =
        std::max(multiplier.left_room(chunk, std::max(inputs, samples)), multiplier.left_room(inputs, chunk));
    left_room_ = take_parts(arena, tasks, left_size);
  }

  /// From the sums of one run of chunks to those of the next.
  [[nodiscard]] Index sums_stride() const { return sums_.stride; }
  [[nodiscard]] SampleSums<T> sums(Index run) const {
    const Rows<T> parts{.data = sums_[run], .stride = stride_};
    return {
        .largest = parts[0], .exponentials = parts[1], .unmasked = parts[2], .weight = parts[3], .shortfall = parts[4]};
  }

  /// inputs x samples.
  [[nodiscard]] Rows<T> d_x(Index group) const { return {.data = d_x_[group], .stride = stride_}; }

  [[nodiscard]] LogitChunk<T> logits(Index chunk, Index task, Index classes, Index samples) const {
    T* const first = logits_[keeps_logits_ ? chunk : task];
    return {.values = {.data = first + stride_, .stride = stride_},
            .largest = first,
            .classes = classes,
            .samples = samples};
  }

  /// For a chunk's part of the weights, or of their gradient.
  [[nodiscard]] Rows<T> staged(Index task) const { return {.data = staged_[task], .stride = staged_stride_}; }
  [[nodiscard]] T* per_class(Index task) const { return per_class_[task]; }
  [[nodiscard]] T* class_weights(Index task) const { return class_weights_[task]; }
  [[nodiscard]] T* per_sample(Index task) const { return per_sample_[task]; }
  [[nodiscard]] T* left_room(Index task) const { return left_room_[task]; }
  [[nodiscard]] T* packed_gradient(Index task) const { return packed_gradient_[task]; }

 private:
  static Rows<T> take_parts(Arena& arena, Index count, Index size) {
    return {.data = arena.take<T>(checked_product("linear_cross_entropy", count, size)), .stride = size};
  }

  Index stride_ = 0;  // of a row with an element for each sample
  Index staged_stride_ = 0;
  bool keeps_logits_ = false;
  Rows<T> sums_, d_x_, logits_, staged_, per_class_, class_weights_, per_sample_, packed_gradient_, left_room_;
};

}  // namespace trainkern::detail
