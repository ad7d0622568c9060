#pragma once

// How the forward and backward passes of bias-dropout-add are shared out, once their arguments are checked.

#include <algorithm>
#include <array>
#include <cstdint>

#include "trainkern/dropout/cpu/draws.hpp"
#include "trainkern/simd/streaming.hpp"

namespace trainkern::detail {

template <class... T>
inline constexpr bool all_bfloat16 = (std::is_same_v<T, Eigen::bfloat16> && ...);

template <class X, class Bias, class Residual, class Out>
struct DropoutForward {
  MatrixView<const X> x;
  VectorView<const Bias> bias;
  MatrixView<const Residual> residual;
  MatrixView<Out> out;
  MaskRule rule;
  bool streaming = false;
};

template <class DOut, class DX>
struct DropoutBackward {
  MatrixView<const DOut> d_out;
  MatrixView<DX> d_x;
  MaskRule rule;
  bool streaming = false;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/dropout/cpu/passes.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Streaming pays for a large output that is not also read, and works if every run is whole, aligned vectors.
template <class Out, class... In>
bool should_stream(const MaskRule& rule, const MatrixView<Out>& out, const MatrixView<In>&... inputs) {
  constexpr Index widest_vector = 16, long_row = 256;
  return out.given() && outruns_caches(((out.size() * size_of<Out>)+... + (inputs.size() * size_of<In>))) &&
         ((static_cast<const void*>(inputs.data()) != out.data()) && ...) &&
         reinterpret_cast<std::uintptr_t>(out.data()) % stream_alignment == 0 &&
         (rule.offset | rule.row_pitch | out.cols() | out.row_stride()) % widest_vector == 0 &&
         (out.row_stride() == out.cols() || out.cols() >= long_row);
}

template <class X, class Bias, class Residual, class Out>
void forward_pass(DropoutForward<X, Bias, Residual, Out> job, const Context& context) {
  job.streaming = should_stream(job.rule, job.out, job.x, job.residual);
  for_each_patch(context, job.x.rows(), job.x.cols(), [&](Patch patch) {
    dispatch(context.isa, [&](auto target) { dropout_forward(target, job, patch); });
  });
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
  const Index down = ceil_div(rows, height), patches = down * ceil_div(cols, width);
  const auto patch_at = [&](Index i) {
    const Index r = i % down * height, c = i / down * width;
    return Patch{{r, std::min(rows, r + height)}, {c, std::min(cols, c + width)}};
  };

  for (Index first = 0; first < patches; first += room / width) {
    const Index count = std::min(room / width, patches - first);
    const Index tasks = std::min(count, task_count(context, count * height * std::min(cols, width), dropout_task_size));
    run_tasks(context, tasks, [&](Index task) {
      const Range mine = split(count, tasks, task);
      std::fill_n(sums.data() + mine.begin * width, mine.size() * width, C{0});
      for (Index i = mine.begin; i < mine.end; ++i) {
        dispatch(context.isa,
                 [&](auto target) { dropout_backward(target, job, patch_at(first + i), sums.data() + i * width); });
      }
    });
    for (Index i = 0; i < count; ++i) {
      const Patch patch = patch_at(first + i);
      DBias* const bias = d_bias.data() + patch.cols.begin;
      const C* const sum = sums.data() + i * width;
      double* const total = totals.data();
      for (Index c = 0; c < patch.cols.size() && patch.rows.begin == 0; ++c) total[c] = static_cast<C>(bias[c]);
      for (Index c = 0; c < patch.cols.size(); ++c) total[c] += sum[c];
      for (Index c = 0; c < patch.cols.size() && patch.rows.end == rows; ++c)
        bias[c] = static_cast<DBias>(static_cast<C>(total[c]));
    }
  }
}

}  // namespace trainkern::detail
