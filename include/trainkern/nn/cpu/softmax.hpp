#pragma once

#include <algorithm>

#include "trainkern/nn/cpu/rows.hpp"
#include "trainkern/nn/loss_options.hpp"
#include "trainkern/nn/softmax_equations.hpp"
#include "trainkern/simd/cache.hpp"

namespace trainkern::detail {

template <class T, class D>
struct CrossEntropyJob {
  MatrixView<const T> logits;
  IdVector targets;
  MatrixView<D> d_logits;
  VectorView<double> row_losses;
  SoftmaxLoss loss;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/softmax.inl"
#include "trainkern/simd/for_each_isa.inl"
