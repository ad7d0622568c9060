#pragma once

// Products of few columns or of little depth, as a layer with few outputs or inputs has. Memory sets their speed, so
// they scan their one large matrix once, without packing it. Their scratch is on the stack.

#include <algorithm>
#include <array>

#include "trainkern/matmul/cpu/few_rows.hpp"

namespace trainkern::detail {

inline constexpr Index most_few_cols = 7, most_shallow_depth = 8;

/// The columns of a shallow product that are done together.
inline constexpr Index most_shallow_cols = 512;

/// The elements of the large matrix that repay waking a thread.
inline constexpr Index thin_task_size = product_task_size / 16;

/// Copies a block of b, so that element (k, c) lands at to[k * depth_stride + c * col_stride].
template <class T>
TRAINKERN_DETAIL_NOINLINE void copy_from_b(const Product<T>& job, Range terms, Range cols, T* to, Index depth_stride,
                                           Index col_stride) {
  const Index depth = terms.size();
  if (depth == 0) return;  // an empty b may have no address
  const Index from_depth_stride = job.transpose_b ? 1 : job.b.row_stride();
  const Index from_col_stride = job.transpose_b ? job.b.row_stride() : 1;
  const T* const from = job.b.data() + terms.begin * from_depth_stride + cols.begin * from_col_stride;
  for (Index c = 0; c < cols.size(); ++c) {
    const T* const column = from + c * from_col_stride;
    T* const copy = to + c * col_stride;
    TRAINKERN_DETAIL_UNROLL_BY_4
    for (Index k = 0; k < depth; ++k) copy[k * depth_stride] = column[k * from_depth_stride];
  }
}

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/thin.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// It does not look at the rows, so a sample's result does not depend on the size of its batch.
constexpr bool has_few_cols(Index cols) { return cols <= most_few_cols; }

template <class T>
bool is_shallow(Index depth, Index cols, Isa isa) {
  return depth <= most_shallow_depth && cols >= Tiling::of<T>(isa).lanes;
}

/// Few columns, where a is not transposed: dot products. Threads share out the rows.
template <class T>
void dot_few_cols(const Product<T>& job, const Context& context) {
  const Index rows = job.out.rows();
  const Index tasks = std::min(rows, task_count(context, job.a.size() + job.out.size(), thin_task_size));
  for_each_share(context, {.size = rows, .tasks = tasks}, [&](Range share) {
    dispatch(context.isa, [&](auto target) { dot_rows_with_columns(target, job, share); });
  });
}

/// Few columns, where a is transposed. The transpose of this product has few rows, and is often very deep.
///
/// The shape alone cuts the depth into pieces, which threads share. Their sums are added in order, in double.
template <class T>
void sum_few_cols(const Product<T>& job, const Context& context) {
  constexpr Index room = (Index{64} << 10) / size_of<T>, line = cache_line / size_of<T>;
  constexpr Index least_piece_depth = 2 * max_block_depth, most_pieces = 64;
  alignas(cache_line) std::array<T, room> memory;
  const Index depth = job.depth(), cols = job.out.cols();
  const Index width = std::min(round_up(job.out.rows(), line), room / cols / line * line);
  const Index pieces = std::clamp<Index>(std::min(depth / least_piece_depth, room / (cols * width)), 1, most_pieces);
  const Rows<T> sums{.data = memory.data(), .stride = width};

  for (Index first = 0; first < job.out.rows(); first += width) {
    const Index count = std::min(width, job.out.rows() - first);
    const Index tasks = task_count(context, depth * count, thin_task_size);
    const Index parts = std::min(ceil_div(tasks, pieces), ceil_div(count, line));  // of each piece
    const Index jobs = pieces * parts;
    for_each_share(context, {.size = jobs, .tasks = std::min(tasks, jobs)}, [&](Range share) {
      for (Index i = share.begin; i < share.end; ++i) {
        const Range terms = split(depth, pieces, i / parts);
        const Product<T> piece{
            .a = job.transpose_b
                     ? MatrixView<const T>(job.b.data() + terms.begin, cols, terms.size(), job.b.row_stride())
                     : MatrixView<const T>(row_data(job.b, terms.begin), terms.size(), cols, job.b.row_stride()),
            .b = MatrixView<const T>(row_data(job.a, terms.begin) + first, terms.size(), count, job.a.row_stride()),
            .out = MatrixView<T>(sums[i / parts * cols], cols, count, width),
            .transpose_a = !job.transpose_b};
        const Range part = split(count, parts, i % parts, line);
        dispatch(context.isa, [&](auto target) { scale_and_add_rows(target, piece, part); });
      }
    });
    for (Index c = 0; c < cols && pieces > 1; ++c) {
      for (Index r = 0; r < count; ++r) {
        double total = 0;
        for (Index piece = 0; piece < pieces; ++piece) total += sums[piece * cols + c][r];
        sums[c][r] = static_cast<T>(total);
      }
    }
    dispatch(context.isa, [&](auto target) { store_columns<T>(target, job, {first, first + count}, sums); });
  }
}

/// Threads share out the rows of each block of columns.
template <class T>
void multiply_shallow(const Product<T>& job, const Context& context) {
  const Index rows = job.out.rows(), blocks = ceil_div(job.out.cols(), most_shallow_cols);
  const Sharing sharing{.size = blocks * rows, .tasks = task_count(context, job.out.size(), thin_task_size)};
  for_each_share(context, sharing, [&](Range share) {
    for (Index block = share.begin / rows; block * rows < share.end; ++block) {
      const Range some_rows{std::max<Index>(0, share.begin - block * rows), std::min(rows, share.end - block * rows)};
      const Range cols = split(job.out.cols(), blocks, block);
      dispatch(context.isa, [&](auto target) { add_outer_products(target, job, some_rows, cols); });
    }
  });
}

}  // namespace trainkern::detail
