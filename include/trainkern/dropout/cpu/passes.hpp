#pragma once

// How the forward and backward passes of bias-dropout-add are shared out, once their arguments are checked.

#include <algorithm>
#include <cstdint>

#include "trainkern/dropout/checks.hpp"
#include "trainkern/dropout/cpu/column_sums.hpp"
#include "trainkern/dropout/cpu/draws.hpp"
#include "trainkern/simd/streaming.hpp"

namespace trainkern::detail {

template <class... T>
inline constexpr bool all_bfloat16 = (std::is_same_v<T, Eigen::bfloat16> && ...);

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/dropout/equations.inl"
#include "trainkern/simd/for_each_isa.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/dropout/cpu/passes.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Streaming pays for a large output that is not also read, and works if every run is whole, aligned vectors.
template <class Out, class... In>
bool should_stream(const MaskRule& rule, const MatrixView<Out>& out, const MatrixView<In>&... inputs) {
  constexpr Index widest_vector = 16, long_row = 256;
  if (!out.given()) return false;
  const Index bytes = ((out.size() * size_of<Out>)+... + (inputs.size() * size_of<In>));
  if (!outruns_caches(bytes)) return false;
  const bool in_place = ((static_cast<const void*>(inputs.data()) == out.data()) || ...);
  const bool aligned = reinterpret_cast<std::uintptr_t>(out.data()) % stream_alignment == 0;
  const bool whole_vectors = (rule.offset | rule.row_pitch | out.cols() | out.row_stride()) % widest_vector == 0;
  const bool fills_lines = out.row_stride() == out.cols() || out.cols() >= long_row;
  return !in_place && aligned && whole_vectors && fills_lines;
}

template <class X, class Bias, class Residual, class Out>
void forward_pass(DropoutForward<X, Bias, Residual, Out> job, const Context& context) {
  job.streaming = should_stream(job.rule, job.out, job.x, job.residual);
  for_each_patch(context, job.x.rows(), job.x.cols(), [&](Patch patch) {
    dispatch(context.isa, [&](auto target) { dropout_forward(target, job, patch); });
  });
}

/// The backward pass with d_bias.
template <class DOut, class DX, class DBias>
void backward_pass(DropoutBackward<DOut, DX> job, VectorView<DBias> d_bias, const Context& context) {
  job.streaming = should_stream(job.rule, job.d_x, job.d_out);
  sum_patches<Compute<DOut>>(job.d_out.rows(), d_bias, context, [&](Patch patch, Compute<DOut>* sums) {
    dispatch(context.isa, [&](auto target) { dropout_backward(target, job, patch, sums); });
  });
}

}  // namespace trainkern::detail
