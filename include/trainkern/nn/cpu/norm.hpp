#pragma once

// How the norms, and the dropout before them, are shared out.
//
// The fusion goes band by band: dropout's own kernel does a few rows, and the norm's finds them in the first-level
// cache. So it gives the same masks and results as the separate calls, bit for bit, and goes over memory once.

#include <algorithm>
#include <array>
#include <cmath>

#include "trainkern/dropout/cpu/passes.hpp"
#include "trainkern/nn/cpu/rows.hpp"
#include "trainkern/nn/norm_arguments.hpp"

namespace trainkern::detail {

/// Where the rows of one piece add up their terms of the parameters' gradients.
template <class C>
struct ColumnSums {
  C *gamma, *beta, *bias;
};

/// The rescaled norms use no vectors, so one copy serves every instruction set.
namespace scalar {

/// One thread takes the whole row.
struct Team {
  static double sum(double own) { return own; }
  static int largest(int own) { return own; }
};

template <class Visit>
void for_own_columns(const Team& /*team*/, Index cols, const Visit& visit) {
  for (Index c = 0; c < cols; ++c) visit(c);
}

template <class T>
Compute<T> read(T element) {
  return element;
}

template <class T>
void write(T& element, Compute<T> value) {
  element = static_cast<T>(value);
}

#include "trainkern/nn/rescaled_norm.inl"

template <class DOut, class X, class DX>
TRAINKERN_DETAIL_COLD void rescaled_backward(const NormBackward<DOut, X, DX>& job, Index r,
                                             ColumnSums<Compute<X>> sums) {
  const RescaledRow row = rescaled_row({}, job.x, r, job.norm);
  for (Index c = 0; c < job.x.cols(); ++c) {
    const Compute<X> d_out = read(job.d_out(r, c));
    sums.gamma[c] += static_cast<Compute<X>>(d_out * row.normalized(read(job.x(r, c))));
    sums.beta[c] += d_out;
  }
  if (job.d_x.given()) write_rescaled_d_x({}, job, r);
}

}  // namespace scalar
}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/norm_equations.inl"
#include "trainkern/simd/for_each_isa.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/norm.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Calls work(band) for bands of some rows.
template <class Work>
void for_each_band(Range rows, Index cols, const Work& work) {
  constexpr Index band_elements = 2048;
  const Index height = std::max<Index>(1, band_elements / cols);
  for (Index r = rows.begin; r < rows.end; r += height) work(Range{r, std::min(rows.end, r + height)});
}

/// Normalises all rows. before(target, band) first writes that band of x; `sources` are what it reads, for prefetching.
template <class X, class Out, class Before, class... Source>
void norm_forward_pass(NormForward<X, Out> job, const Context& context, const Before& before,
                       const MatrixView<Source>&... sources) {
  if (job.x.size() == 0) return;
  job.streaming = should_stream(MaskRule{}, job.out, job.x);
  share_rows(context, job.x.rows(), job.x.cols(), [&](Range rows) {
    for_each_band(rows, job.x.cols(), [&](Range band) {
      dispatch(context.isa, [&](auto target) {
        before(target, band);
        normalize_rows(target, job, band, sources...);
      });
    });
    if (job.streaming) finish_streaming();
  });
}

/// The rows are cut into pieces by the shape alone. Each has column sums of its own, which are then added in order.
template <class C>
class PiecewiseColumnSums {
 public:
  PiecewiseColumnSums(Index rows, Index cols, Workspace& workspace)
      : rows_(rows),
        stride_(round_up(cols, block)),
        height_(std::clamp<Index>(ceil_div(rows, 2), 16, 128)),
        pieces_(ceil_div(rows, height_)) {
    Arena::allocate(workspace, [&](Arena& arena) { sums_ = arena.take<C>(pieces_ * kinds * stride_); });
  }

  [[nodiscard]] Index pieces() const { return pieces_; }
  [[nodiscard]] Range rows_of(Index piece) const { return {piece * height_, std::min(rows_, (piece + 1) * height_)}; }

  [[nodiscard]] ColumnSums<C> zeroed(Index piece) const {
    std::fill_n(of(piece).gamma, kinds * stride_, C{0});
    return of(piece);
  }

  /// Adds one kind of sums to a gradient, in double.
  template <class D>
  void add_to(VectorView<D> gradient, C* ColumnSums<C>::*kind, const Context& context) const {
    const Index blocks = ceil_div(gradient.size(), block);
    share_rows(context, blocks, block * pieces_, [&](Range share) {
      for (Index first = share.begin * block; first < share.end * block; first += block) {
        std::array<double, block> totals{};
        for (Index piece = 0; piece < pieces_; ++piece) {
          const C* const sums = of(piece).*kind + first;
          for (Index c = 0; c < block; ++c) totals.data()[c] += sums[c];
        }
        for (Index c = first; c < std::min(gradient.size(), first + block); ++c)
          gradient[c] = static_cast<D>(static_cast<C>(static_cast<C>(gradient[c]) + totals.data()[c - first]));
      }
    });
  }

 private:
  static constexpr Index kinds = 3, block = 32;

  [[nodiscard]] ColumnSums<C> of(Index piece) const {
    C* const first = sums_ + piece * kinds * stride_;
    return {.gamma = first, .beta = first + stride_, .bias = first + 2 * stride_};
  }

  Index rows_, stride_, height_, pieces_;
  C* sums_ = nullptr;
};

/// The backward of all rows. after(target, band, sums) reads a band of d_x, and adds its terms of d_bias to the sums.
template <class DOut, class X, class DX, class DBias, class After>
void norm_backward_pass(const NormBackward<DOut, X, DX>& job, VectorView<DBias> d_bias, const Context& context,
                        const After& after) {
  using C = Compute<X>;
  if (job.x.size() == 0) return;
  const Index rows = job.x.rows(), cols = job.x.cols();
  Workspace own;
  const PiecewiseColumnSums<C> columns(rows, cols, workspace_or(context, own));
  const Index tasks = std::min(columns.pieces(), tasks_for_rows(context, rows, cols));
  for_each_share(context, {.size = columns.pieces(), .tasks = tasks}, [&](Range pieces) {
    for (Index piece = pieces.begin; piece < pieces.end; ++piece) {
      const ColumnSums<C> sums = columns.zeroed(piece);
      for_each_band(columns.rows_of(piece), cols, [&](Range band) {
        dispatch(context.isa, [&](auto target) {
          normalize_backward_rows(target, job, band, sums);
          after(target, band, sums.bias);
        });
      });
    }
  });
  columns.add_to(job.norm.d_gamma, &ColumnSums<C>::gamma, context);
  columns.add_to(job.norm.d_beta, &ColumnSums<C>::beta, context);
  columns.add_to(d_bias, &ColumnSums<C>::bias, context);
}

}  // namespace trainkern::detail
