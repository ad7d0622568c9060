#pragma once

// A product that skips the zeros of one operand, such as those that a ReLU leaves.
//
// Each row of that operand is a tile of its own, and picks its terms by a mask of bits. So each multiply-add loads a
// vector of the other operand, a panel of which stays in the first-level cache. The sums have the order of a
// BlockedProduct, and so its values, unless a zero meets a term that is not finite.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "trainkern/matmul/cpu/block_ahead.hpp"
#include "trainkern/matmul/cpu/blocked_product.hpp"

namespace trainkern::detail {

/// In vectors: a tile is one to three grains wide.
inline constexpr Index sparse_tile_grain = 4, widest_sparse_tile = 3 * sparse_tile_grain;

/// So many rows are marked, multiplied and finished together.
inline constexpr Index sparse_strip_rows = 16;

/// Row r of the sums gets the rows of the panel that masks[r] picks, each times its element of a.
template <class T>
struct SparseStrip {
  Operand<T> a;
  std::uint64_t* masks;
  const T* panel;
  Rows<T> sums;  // whose stride is the width of the panel
  bool starts;   // then the sums start from zero
  BlockAhead next_a, next_b, out;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/sparse_product.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// The operand whose zeros are skipped.
enum class SparseSide { a, b };

/// T is float. With SparseSide::b it computes the transposed product, so that a_ is always the sparse operand.
template <class T>
class SparseProduct {
 public:
  /// No size is zero, and b is not packed. SparseSide::b takes no bias or epilogue, and SparseSide::a no reader.
  SparseProduct(const Product<T>& job, SparseSide side, const Context& context)
      : job_(job), context_(context), exchanged_(side == SparseSide::b), lanes_(Tiling::of<T>(context.isa).lanes) {
    const Operand<T> left{
        .elements = rows_in(job.a), .count = job.out.rows(), .terms = job.depth(), .transposed = job.transpose_a};
    const Operand<T> right{
        .elements = rows_in(job.b), .count = job.out.cols(), .terms = job.depth(), .transposed = job.transpose_b};
    a_ = exchanged_ ? right : left;
    b_ = exchanged_ ? left : right;
    if (exchanged_) {
      a_.transposed = !a_.transposed;
      b_.transposed = !b_.transposed;
    }
    const Grid whole{.rows = a_.count,
                     .cols = b_.count,
                     .row_grain = sparse_strip_rows,
                     .col_grain = 2 * sparse_tile_grain * lanes_};
    grid_ = whole.cut_into(task_count(context, job.out.size(), ceil_div(2 * product_task_size, job.depth())));

    // A panel takes three quarters of the first-level cache, and a block's sums three eighths of the second.
    const Index tile_bytes = widest_sparse_tile * lanes_ * size_of<T>;
    block_terms_ = block_depth(job.depth());
    panel_terms_ = std::clamp<Index>(level1_bytes() * 3 / 4 / tile_bytes / 16 * 16, 16, 64);
    block_rows_ =
        round_up(std::clamp<Index>(level2_bytes() * 3 / 8 / tile_bytes, 1, grid_.rows_of(0).size()), sparse_strip_rows);
  }

  /// Makes room in the workspace, after which run() cannot fail.
  void allocate(Workspace& workspace) {
    const Index widest = widest_sparse_tile * lanes_, parts = grid_.parts();
    masks_.stride = ceil_div(block_terms_, panel_terms_) * block_rows_;
    panels_.stride = panel_terms_ * widest;
    sums_.stride = block_rows_ * widest;
    Arena::allocate(workspace, [&](Arena& arena) {
      masks_.data = arena.take<std::uint64_t>(parts * masks_.stride);
      panels_.data = arena.take<T>(parts * panels_.stride);
      sums_.data = arena.take<T>(parts * sums_.stride);
    });
  }

  void run(Workspace& workspace) {
    allocate(workspace);
    run_tasks(context_, grid_.parts(), [&](Index task) {
      const Range rows = grid_.rows_of(task);
      const Index blocks = ceil_div(rows.size(), block_rows_);
      for (Index i = 0; i < blocks; ++i) {
        const Range block = shifted(split(rows.size(), blocks, i, sparse_strip_rows), rows.begin);
        for (Index k = 0; k < a_.terms; k += block_terms_)
          multiply_block(block, {k, std::min(a_.terms, k + block_terms_)}, task);
      }
    });
  }

 private:
  /// A block of rows and terms, and one tile's columns.
  struct Column {
    Range rows, terms, cols, next_cols;
    Index task;
    bool is_first;  // of its block, whose masks it makes
  };

  static Range shifted(Range range, Index by) { return {range.begin + by, range.end + by}; }

  /// Some rows or columns of an operand, with some of their terms.
  static Operand<T> part_of(const Operand<T>& whole, Range some, Range terms, bool terms_lie_together) {
    return {.elements = terms_lie_together ? whole.elements.from(some.begin, terms.begin)
                                           : whole.elements.from(terms.begin, some.begin),
            .count = some.size(),
            .terms = terms.size(),
            .transposed = whole.transposed};
  }
  [[nodiscard]] Operand<T> part_of_a(Range rows, Range terms) const { return part_of(a_, rows, terms, !a_.transposed); }
  [[nodiscard]] Operand<T> part_of_b(Range cols, Range terms) const { return part_of(b_, cols, terms, b_.transposed); }

  static BlockAhead prefetcher_for(const Operand<T>& part, bool terms_lie_together, Index calls) {
    return terms_lie_together ? BlockAhead(part.elements, part.count, part.terms, calls)
                              : BlockAhead(part.elements, part.terms, part.count, calls);
  }

  void multiply_block(Range rows, Range terms, Index task) const {
    const Range cols = grid_.cols_of(task);
    const Index tiles = ceil_div(cols.size(), widest_sparse_tile * lanes_);
    const auto tile = [&](Index i) {
      return shifted(split(cols.size(), tiles, i % tiles, sparse_tile_grain * lanes_), cols.begin);
    };
    for (Index i = 0; i < tiles; ++i) {
      const Column column{
          .rows = rows, .terms = terms, .cols = tile(i), .next_cols = tile(i + 1), .task = task, .is_first = i == 0};
      for (Index k = terms.begin; k < terms.end; k += panel_terms_) multiply_panel(column, k);
    }
    if (job_.b_reader != nullptr && cols.begin == 0) job_.b_reader->read(context_.isa, terms, rows);
  }

  [[nodiscard]] Range panel_from(Index k, const Column& column) const {
    return {k, std::min(column.terms.end, k + panel_terms_)};
  }
  [[nodiscard]] static Range strip_from(Index r, const Column& column) {
    return {r, std::min(column.rows.end, r + sparse_strip_rows)};
  }

  void multiply_panel(const Column& column, Index first_term) const {
    const Range terms = panel_from(first_term, column);
    const bool is_last = terms.end == column.terms.end;
    const Range next_terms = panel_from(is_last ? column.terms.begin : terms.end, column);
    const Index width = round_up(column.cols.size(), sparse_tile_grain * lanes_);
    const Rows<T> panel{.data = panels_[column.task], .stride = width};
    dispatch(context_.isa, [&](auto target) { pack_sparse_panel(target, part_of_b(column.cols, terms), panel); });

    const Operand<T> next_b = part_of_b(is_last ? column.next_cols : column.cols, next_terms);
    SparseStrip<T> strip{.a = {},
                         .masks = masks_[column.task] + (first_term - column.terms.begin) / panel_terms_ * block_rows_,
                         .panel = panel.data,
                         .sums = {.data = sums_[column.task], .stride = width},
                         .starts = first_term == column.terms.begin,
                         .next_a = {},
                         .next_b = prefetcher_for(next_b, b_.transposed, column.rows.size()),
                         .out = {}};
    for (Index r = column.rows.begin; r < column.rows.end; r += sparse_strip_rows) {
      const Range rows = strip_from(r, column);
      const Operand<T> next_a = rows.end < column.rows.end
                                    ? part_of_a(strip_from(rows.end, column), terms)
                                    : part_of_a(strip_from(column.rows.begin, column), next_terms);
      strip.a = part_of_a(rows, terms);
      strip.next_a = prefetcher_for(next_a, !a_.transposed, sparse_strip_rows);
      if (is_last) strip.out = prefetcher_for(part_of_out(rows, column.cols), !exchanged_, sparse_strip_rows);
      dispatch(context_.isa, [&](auto target) {
        if (column.is_first) mark_nonzeros(target, strip.a, strip.masks);
        multiply_sparse_strip(target, strip);
      });
      if (is_last) store(strip.sums, rows, column);
      strip.masks += sparse_strip_rows;
      strip.sums = strip.sums.from(sparse_strip_rows);
    }
  }

  [[nodiscard]] Operand<T> part_of_out(Range rows, Range cols) const {
    return part_of({.elements = rows_in(job_.out)}, rows, cols, !exchanged_);
  }

  void store(Rows<const T> sums, Range rows, const Column& column) const {
    const Range cols = column.cols;
    const bool accumulate = job_.accumulate || column.terms.begin > 0;
    const Rows<T> out = rows_in(job_.out);
    dispatch(context_.isa, [&](auto target) {
      if (exchanged_) {
        store_sums_transposed(target, sums, rows.size(), cols.size(), out.from(cols.begin, rows.begin), accumulate);
      } else {
        store_sums(target, sums, rows.size(), cols.size(), out.from(rows.begin, cols.begin), accumulate);
        if (column.terms.end == a_.terms) finish_product(target, job_, rows, cols);
      }
    });
  }

  Product<T> job_;
  Context context_;
  bool exchanged_;
  Index lanes_;
  Operand<T> a_, b_;
  Grid grid_;
  Index block_terms_ = 0, panel_terms_ = 0, block_rows_ = 0;
  Rows<std::uint64_t> masks_;  // these three have a row for each task
  Rows<T> panels_, sums_;
};

TRAINKERN_DETAIL_PRECOMPILED(class SparseProduct<float>);

/// The share of a matrix that is not zero, from a sample of it.
template <class T>
double sampled_density(MatrixView<const T> matrix) {
  constexpr Index most_rows = 16, most_cols = 64;
  const Index rows = std::min(matrix.rows(), most_rows), cols = std::min(matrix.cols(), most_cols);
  Index count = 0;
  for (Index i = 0; i < rows; ++i) {
    // The samples lie along the diagonal.
    const Index r = i * matrix.rows() / rows, first_col = i * (matrix.cols() - cols + 1) / rows;
    const T* const row = row_data(matrix, r) + first_col;
    for (Index c = 0; c < cols; ++c) count += row[c] != 0 ? 1 : 0;
  }
  return static_cast<double>(count) / static_cast<double>(rows * cols);
}

/// The density of the operand `side` below which a SparseProduct beats the usual one. It is at most 0 where none does.
template <class T>
double break_even_density(const Product<T>& job, SparseSide side, const Context& context) {
  const Index grain = sparse_tile_grain * Tiling::of<T>(context.isa).lanes;
  const Index cols = side == SparseSide::a ? job.out.cols() : job.out.rows();
  const bool is_large = job.depth() > 0 && job.out.size() >= product_task_size / job.depth();
  if (!is_large || cols <= grain || product_method(context) != ProductMethod::float_vectors) return 0;

  // A model of its time, as a share of the usual product's, measured with AVX2 on a Zen 3:
  //   factor * (per_density * density + per_term + terms_to_store_a_sum / depth)
  // The other instruction sets are unmeasured, and get a margin.
  constexpr double per_density = 1.15, per_term = 0.2, terms_to_store_a_sum = 20, gain_with_transposed_a = 0.95;
  constexpr double margin_if_unmeasured = 1.25;
  double factor = static_cast<double>(round_up(cols, grain)) / static_cast<double>(cols);
  if (job.transpose_a) factor *= gain_with_transposed_a;
  if (context.isa != Isa::avx2) factor *= margin_if_unmeasured;
  return (1 / factor - per_term - terms_to_store_a_sum / static_cast<double>(job.depth())) / per_density;
}

}  // namespace trainkern::detail
