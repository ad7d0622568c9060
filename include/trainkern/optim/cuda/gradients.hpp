#pragma once

// Clipping by the norm of all gradients, which never leaves the device.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "trainkern/optim/gradients.hpp"
#include "trainkern/sparse/cuda/sparse_gradient.hpp"

namespace trainkern {
namespace detail::gpu {
struct ClippedRows;
}

namespace cuda {

/// A dense or a sparse gradient, in a list of them.
class GradientRef {
 public:
  GradientRef(const MatrixView<float>& dense) : dense_(dense) {}
  GradientRef(const VectorView<float>& dense) : dense_(dense.data(), dense.given() ? 1 : 0, dense.size()) {}
  /// It follows the gradient as that grows.
  GradientRef(SparseGradient& sparse) : sparse_(&sparse) {}

 private:
  friend struct detail::gpu::ClippedRows;
  MatrixView<float> dense_;
  SparseGradient* sparse_ = nullptr;
};

}  // namespace cuda

namespace detail::gpu {

struct ClippedRows {
  MatrixView<float> values;
  VectorView<const std::int64_t> ids;  // absent for a dense one

  explicit ClippedRows(const cuda::GradientRef& gradient)
      : values(unwrap(gradient.sparse_ != nullptr ? gradient.sparse_->values() : gradient.dense_)) {
    if (gradient.sparse_ != nullptr) ids = unwrap(gradient.sparse_->ids());
  }

  [[nodiscard]] __device__ bool counts(Index r) const { return !ids.given() || ids[r] != no_row; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index fragments_per_row() const {
    return ceil_div(values.cols(), fragment_size);
  }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index fragments() const { return values.rows() * fragments_per_row(); }
  /// How many blocks add up its squares.
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index pieces() const {
    return min_of<Index>(ceil_div(fragments(), block_threads), 1024);
  }
};

/// A block for each piece.
struct SumSquares {
  ClippedRows gradient;
  double* sums;

  __device__ void operator()(const Team& team, Index piece) const {
    const Index per_row = gradient.fragments_per_row(), stride = gradient.pieces() * team.lanes;
    double sum = 0;
    for (Index fragment = piece * team.lanes + team.lane; fragment < gradient.fragments(); fragment += stride) {
      const Place at = fragment_at(fragment / per_row, fragment % per_row * fragment_size, gradient.values.cols());
      if (!gradient.counts(at.row)) continue;
      const Fragment g = load(gradient.values, at);
      for_each_element([&](int i) { sum += double{g[i]} * g[i]; });
    }
    sum = team.sum(sum);
    if (team.lane == 0) sums[piece] = sum;
  }
};

/// One block.
struct FindNorm {
  VectorView<const double> sums;
  double* norm;

  __device__ void operator()(Verdict verdict, const Team& team, Index /*row*/) const {
    const double root = std::sqrt(team.sum_of_all(sums));
    if (team.lane != 0) return;
    *norm = root;
    if (!(root <= Limits<double>::largest)) verdict.fail_at(0);
  }
  [[nodiscard]] __device__ Finding finding_at(Index /*position*/) const { return {.real = *norm}; }
};

struct ScaleToNorm {
  ClippedRows gradient;
  const double* norm;
  double max_norm;

  __device__ void operator()(Place at) const {
    if (*norm <= max_norm || !gradient.counts(at.row)) return;
    const auto factor = static_cast<float>(max_norm / *norm);
    const Fragment g = load(gradient.values, at);
    store(gradient.values, at, fragment_of([&](int i) { return g[i] * factor; }));
  }
};

}  // namespace detail::gpu

namespace cuda {

/// Scales the gradients so that their norm is at most max_norm. `norm` has one element or is {}, and gets the norm
/// that they had, even one that is not finite.
///
/// Throws Error if max_norm is negative or NaN, or if two of them overlap. A norm that is not finite stops the call.
inline void clip_grad_norm(std::span<const GradientRef> gradients, double max_norm, VectorView<double> norm = {},
                           const Context& context = {}) {
  using namespace detail::gpu;
  Call call("cuda::clip_grad_norm", context);
  detail::check_max_norm(call.check, max_norm);
  call.check.shape("norm", unwrap(norm), 1);
  Index pieces = 0;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const ClippedRows gradient(gradients[i]);
    pieces += gradient.pieces();
    call.check.apart({{"norm", unwrap(norm)}}, {{"a gradient", gradient.values}});
    for (const GradientRef& earlier : gradients.first(i))
      call.check.apart({{"a gradient", gradient.values}}, {{"another", ClippedRows(earlier).values}});
  }
  double *sums = nullptr, *found = norm.data();
  call.allocate([&](detail::Arena& arena) {
    sums = arena.take<double>(pieces);
    if (!norm.given()) found = arena.take<double>(1);
  });
  const auto find_norm =
      call.checking(FindNorm{.sums = {sums, pieces}, .norm = found},
                    [](const detail::Check& check, const Finding& bad) { detail::refuse_norm(check, bad.real); });

  for (const GradientRef& each : gradients) {
    const ClippedRows gradient(each);
    call.for_teams(gradient.pieces(), block_threads, SumSquares{.gradient = gradient, .sums = sums});
    sums += gradient.pieces();
  }
  call.for_teams(1, block_threads, find_norm);
  for (const GradientRef& each : gradients) {
    const ScaleToNorm kernel{.gradient = ClippedRows(each), .norm = found, .max_norm = max_norm};
    for_fragments(call, kernel.gradient.values.rows(), kernel.gradient.values.cols(), kernel);
  }
}

}  // namespace cuda
}  // namespace trainkern
