#pragma once

#include <algorithm>
#include <cstdint>

#include "trainkern/nn/cpu/rows.hpp"
#include "trainkern/nn/loss_options.hpp"
#include "trainkern/nn/softmax_equations.hpp"
#include "trainkern/simd/cache.hpp"

namespace trainkern::detail {

template <class T, class D>
struct CrossEntropyJob {
  MatrixView<const T> logits;
  IdVector targets;
  std::int64_t ignored;
  MatrixView<D> d_logits;
  VectorView<double> row_losses;
  VectorView<const Compute<T>> class_weights, row_weights;
  SoftmaxLoss loss;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/softmax.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <class T, class Out>
void log_softmax_pass(MatrixView<const T> logits, MatrixView<Out> out, const Context& context) {
  share_rows(context, logits.rows(), logits.cols(), [&](Range rows) {
    dispatch(context.isa, [&](auto target) { log_softmax_rows(target, logits, out, rows); });
  });
}

template <class Out, class DOut, class D>
void log_softmax_backward_pass(MatrixView<const Out> out, MatrixView<const DOut> d_out, MatrixView<D> d_logits,
                               const Context& context) {
  share_rows(context, out.rows(), out.cols(), [&](Range rows) {
    dispatch(context.isa, [&](auto target) { log_softmax_backward_rows(target, out, d_out, d_logits, rows); });
  });
}

}  // namespace trainkern::detail
