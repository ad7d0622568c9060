#pragma once

// Sums down the columns, without atomics: the shape alone cuts the rows into pieces, and those are added in double.

#include <algorithm>

#include "trainkern/simd/cuda/fragment.hpp"

namespace trainkern::detail::gpu {

/// The rows of a matrix, cut into `count` pieces of `height` rows. The last may be shorter.
struct Pieces {
  Index rows = 0, height = 1, count = 0;

  /// As many as keep a large GPU busy, if `threads` work on each.
  Pieces(Index all_rows, Index threads) : rows(all_rows) {
    constexpr Index wanted_threads = Index{1} << 17, most_pieces = 4096, least_height = 4;
    const Index wanted = std::clamp<Index>(wanted_threads / std::max<Index>(threads, 1), 1, most_pieces);
    height = std::max(ceil_div(rows, wanted), least_height);
    count = ceil_div(rows, height);
  }

  [[nodiscard]] __device__ Range rows_of(Index piece) const {
    return {piece * height, min_of(rows, (piece + 1) * height)};
  }
};

/// A warp for each fragment of the gradient.
template <class D>
struct AddPieces {
  MatrixView<const float> sums;
  VectorView<D> gradient;

  __device__ void operator()(const Team& team, Index fragment) const {
    const Place at = fragment_at(0, fragment * fragment_size, sums.cols());
    double totals[fragment_size]{};
    for (Index piece = team.lane; piece < sums.rows(); piece += team.lanes) {
      const Fragment part = load(sums, in_row(piece, at));
      for_each_element([&](int i) { totals[i] += part[i]; });
    }
    for_each_element([&](int i) { totals[i] = team.sum(totals[i]); });
    if (team.lane != 0) return;
    const Fragment old = load(gradient, at);
    store(&gradient[at.col], at.count, fragment_of([&](int i) { return static_cast<float>(old[i] + totals[i]); }));
  }
};

/// gradient += the sums of all pieces, which are the rows of `sums`. An absent gradient is left out.
template <class D>
void add_pieces(Call& call, MatrixView<const float> sums, VectorView<D> gradient) {
  if (!gradient.given() || sums.rows() == 0) return;
  const AddPieces<D> kernel{.sums = sums, .gradient = gradient};
  call.for_teams(ceil_div(gradient.size(), fragment_size), lanes_for(sums.rows(), warp_threads), kernel);
}

template <class Terms>
struct SumPiece {
  Pieces pieces;
  Terms terms;
  MatrixView<float> sums;

  __device__ void operator()(Place at) const {
    const Range rows = pieces.rows_of(at.row);
    Fragment sum = filled_with(0);
    for (Index r = rows.begin; r < rows.end; ++r) sum = sum + terms(in_row(r, at));
    store(sums, at, sum);
  }
};

/// For terms that a thread can make a fragment at a time.
class ColumnSums {
 public:
  ColumnSums(Index rows, Index cols) : pieces_(rows, ceil_div(cols, fragment_size)), cols_(cols) {}

  void allocate(Arena& arena) { sums_ = take_matrix<float>(arena, pieces_.count, cols_); }

  /// gradient += the column sums of terms(place), which is called once for each fragment.
  template <class Terms, class D>
  void add(Call& call, const Terms& terms, VectorView<D> gradient) const {
    for_fragments(call, pieces_.count, cols_, SumPiece<Terms>{.pieces = pieces_, .terms = terms, .sums = sums_});
    add_pieces(call, sums_, gradient);
  }

 private:
  Pieces pieces_;
  Index cols_;
  MatrixView<float> sums_;
};

}  // namespace trainkern::detail::gpu
