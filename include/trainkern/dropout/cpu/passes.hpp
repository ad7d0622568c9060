#pragma once

// How the forward and backward passes of bias-dropout-add are shared out, once their arguments are checked.

#include <algorithm>
#include <array>
#include <cstdint>

#include "trainkern/dropout/checks.hpp"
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

/// Adds a patch's column sums to the totals of its columns. Those start from d_bias at the first row, and go back there
/// after the last.
template <class C, class DBias>
void add_patch_sums(const Patch& patch, Index rows, const C* sums, double* totals, VectorView<DBias> d_bias) {
  DBias* const bias = d_bias.data() + patch.cols.begin;
  const Index cols = patch.cols.size();
  if (patch.rows.begin == 0) {
    for (Index c = 0; c < cols; ++c) totals[c] = static_cast<C>(bias[c]);
  }
  for (Index c = 0; c < cols; ++c) totals[c] += sums[c];
  if (patch.rows.end == rows) {
    for (Index c = 0; c < cols; ++c) bias[c] = static_cast<DBias>(static_cast<C>(totals[c]));
  }
}

/// The backward pass with d_bias.
///
/// The matrix is cut into patches by its shape alone. Threads sum the columns of a few patches at a time, and
/// those sums are then added up in order, in double: the bits do not depend on the threads, the error does
/// not grow with the rows, and the scratch fits on the stack.
template <class DOut, class DX, class DBias>
void backward_pass(DropoutBackward<DOut, DX> job, VectorView<DBias> d_bias, const Context& context) {
  using C = Compute<DOut>;
  const Index rows = job.d_out.rows(), cols = job.d_out.cols();
  if (rows == 0 || cols == 0) return;
  job.streaming = should_stream(job.rule, job.d_x, job.d_out);

  constexpr Index most_cols = 2048, room = (Index{64} << 10) / size_of<C>;
  alignas(cache_line) std::array<C, room> sums;
  std::array<double, most_cols> totals;
  const Index width = round_up(ceil_div(cols, ceil_div(cols, most_cols)), cache_line);
  const Index height = std::clamp<Index>(ceil_div(rows, 2), 16, 128);
  const Index patches_down = ceil_div(rows, height);
  const Index patches = patches_down * ceil_div(cols, width);
  const auto patch_at = [&](Index i) {
    const Index top = i % patches_down * height;
    const Index left = i / patches_down * width;
    return Patch{.rows = {top, std::min(rows, top + height)}, .cols = {left, std::min(cols, left + width)}};
  };

  const Index patches_at_once = room / width;
  for (Index first = 0; first < patches; first += patches_at_once) {
    const Index count = std::min(patches_at_once, patches - first);
    const Index elements = count * height * std::min(cols, width);
    const Index tasks = std::min(count, task_count(context, elements, dropout_task_size));
    for_each_share(context, {.size = count, .tasks = tasks}, [&](Range share) {
      std::fill_n(sums.data() + share.begin * width, share.size() * width, C{0});
      for (Index i = share.begin; i < share.end; ++i) {
        dispatch(context.isa,
                 [&](auto target) { dropout_backward(target, job, patch_at(first + i), sums.data() + i * width); });
      }
    });
    for (Index i = 0; i < count; ++i)
      add_patch_sums(patch_at(first + i), rows, sums.data() + i * width, totals.data(), d_bias);
  }
}

}  // namespace trainkern::detail
