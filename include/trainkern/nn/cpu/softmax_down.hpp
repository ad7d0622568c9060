#pragma once

// Softmax down the columns of transposed logits, where a row is a class and each lane has a sample of its own.

#include "trainkern/matmul/cpu/rows.hpp"
#include "trainkern/nn/softmax_equations.hpp"

namespace trainkern::detail {

/// The logits of some classes. `samples` is a multiple of any vector's length.
template <class T>
struct LogitChunk {
  Rows<T> values;
  T* largest;  // of each sample: what was subtracted from the logits for the exponentials in `values`
  Index classes, samples;
  const T* weights = nullptr;  // of each class, which smoothing needs

  [[nodiscard]] LogitChunk of_samples(Range some) const {
    return {.values = values.from(0, some.begin),
            .largest = largest + some.begin,
            .classes = classes,
            .samples = some.size(),
            .weights = weights};
  }
};

/// SoftmaxSums, with an element for each sample.
template <class T>
struct SampleSums {
  T *largest, *exponentials, *unmasked, *weight, *shortfall;

  [[nodiscard]] SampleSums from(Index i) const {
    return {.largest = largest + i,
            .exponentials = exponentials + i,
            .unmasked = unmasked + i,
            .weight = weight + i,
            .shortfall = shortfall + i};
  }
  [[nodiscard]] SoftmaxSums of(Index i) const {
    return {.largest = largest[i],
            .exponentials = exponentials[i],
            .unmasked = unmasked[i],
            .weight = weight[i],
            .shortfall = shortfall[i]};
  }
};

/// The terms of SoftmaxLoss's gradient, with an element for each sample.
template <class T>
struct SampleFactors {
  T *largest, *factor, *negative_spread, *on_target;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/softmax_down.inl"
#include "trainkern/simd/for_each_isa.inl"
