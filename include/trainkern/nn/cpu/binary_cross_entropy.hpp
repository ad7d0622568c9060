#pragma once

#include "trainkern/nn/cpu/rows.hpp"
#include "trainkern/nn/loss_options.hpp"
#include "trainkern/simd/activations.hpp"

namespace trainkern::detail {

template <class T, class Y, class D>
struct BinaryCrossEntropyJob {
  MatrixView<const T> logits;
  MatrixView<const Y> targets;
  Compute<Y> ignored;
  MatrixView<D> d_logits;
  VectorView<double> row_losses;
  double smoothing, gradient_scale;

  /// Whether some rows can be taken as one long one, which fills the vectors where rows are short.
  [[nodiscard]] bool rows_join() const {
    const auto contiguous = [](const auto& view) { return view.row_stride() == view.cols(); };
    return !row_losses.given() && contiguous(logits) && contiguous(targets) && contiguous(d_logits);
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/binary_cross_entropy.inl"
#include "trainkern/simd/for_each_isa.inl"
