#pragma once

// Sums down the columns of a matrix, which are the gradient of a bias.

#include <algorithm>
#include <array>

#include "trainkern/dropout/cpu/draws.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/dropout/cpu/column_sums.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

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

/// Adds to d_bias what sum_patch(patch, sums) adds to sums, which have room for whole vectors.
///
/// The matrix is cut into patches by its shape alone. Threads sum the columns of a few patches at a time, and
/// those sums are then added up in order, in double: the bits do not depend on the threads, the error does
/// not grow with the rows, and the scratch fits on the stack.
template <class C, class DBias, class SumPatch>
void sum_patches(Index rows, VectorView<DBias> d_bias, const Context& context, const SumPatch& sum_patch) {
  const Index cols = d_bias.size();
  if (rows == 0 || cols == 0) return;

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
      for (Index i = share.begin; i < share.end; ++i) sum_patch(patch_at(first + i), sums.data() + i * width);
    });
    for (Index i = 0; i < count; ++i)
      add_patch_sums(patch_at(first + i), rows, sums.data() + i * width, totals.data(), d_bias);
  }
}

template <class DOut, class DBias>
void column_sums_pass(MatrixView<const DOut> d_out, VectorView<DBias> d_bias, const Context& context) {
  sum_patches<Compute<DOut>>(d_out.rows(), d_bias, context, [&](Patch patch, Compute<DOut>* sums) {
    dispatch(context.isa, [&](auto target) { sum_columns(target, d_out, patch, sums); });
  });
}

}  // namespace trainkern::detail
