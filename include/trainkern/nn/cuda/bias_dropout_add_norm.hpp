#pragma once

// A team takes a row. Its later passes find the row in the cache, so the row crosses the memory bus once.

#include <cmath>
#include <type_traits>

#include "trainkern/dropout/cuda/bias_dropout_add.hpp"
#include "trainkern/nn/norm_arguments.hpp"

namespace trainkern::detail::gpu {

/// Calls visit(column) for the elements of this thread's fragments.
template <class Visit>
__device__ void for_own_columns(const Team& team, Index cols, Visit visit) {
  for_own_fragments(team, 0, cols, [&](Place at) {
    for (int i = 0; i < at.count; ++i) visit(at.col + i);
  });
}

}  // namespace trainkern::detail::gpu

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/norm_equations.inl"
#include "trainkern/simd/cuda/for_device.inl"
#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/rescaled_norm.inl"
#include "trainkern/simd/cuda/for_device.inl"

namespace trainkern {
namespace detail::gpu {

/// `own_sum` is the sum of this thread's elements of the row.
template <class X>
__device__ RowScaling<float> scaling_of(const Team& team, const MatrixView<const X>& x, Index r,
                                        const NormOptions<float>& norm, float own_sum) {
  RowScaling<float> scaling(norm, x.cols(), team.sum(own_sum));
  float offsets = 0, squares = 0;
  for_own_fragments(team, r, x.cols(), [&](Place at) {
    const Fragment values = load(x, at);
    for_each_element([&](int i) {
      const float offset = i < at.count ? scaling.offset(values[i]) : 0;
      offsets += offset;
      squares = mul_add(offset, offset, squares);
    });
  });
  const float all_offsets = team.sum(offsets);
  scaling.refine(norm, all_offsets, team.sum(squares));
  return scaling;
}

template <class X, class Bias, class Residual, class Sum, class Out>
struct DropoutAddNorm {
  BiasDropoutAdd<X, Bias, Residual, Sum> write_sum;
  NormForward<Sum, Out> job;

  __device__ void operator()(const Team& team, Index r) const {
    const Index cols = job.x.cols();
    float own_sum = 0;
    for_own_fragments(team, r, cols, [&](Place at) { own_sum += sum_of(rounded_to<Sum>(write_sum(at))); });
    const RowScaling<float> scaling = scaling_of(team, job.x, r, job.norm, own_sum);
    if (!scaling.is_ordinary()) return write_rescaled_out(team, job, r);
    for_own_fragments(team, r, cols, [&](Place at) {
      const Fragment x = load(job.x, at), gamma = load(job.norm.gamma, at, 1), beta = load(job.norm.beta, at);
      store(job.out, at, fragment_of([&](int i) { return mul_add(scaling.normalized(x[i]), gamma[i], beta[i]); }));
    });
  }
};

/// A team takes a piece of the rows, and adds up their terms of the parameters' gradients in its row of the sums.
template <class DOut, class Sum, class DResidual, class DX>
struct DropoutAddNormBackward {
  NormBackward<DOut, Sum, DResidual> job;
  MatrixView<DX> d_x;
  DrawnMask mask;
  Pieces pieces;
  MatrixView<float> gamma_sums = {}, beta_sums = {}, bias_sums = {};

  __device__ void operator()(const Team& team, Index piece) const {
    const Range rows = pieces.rows_of(piece);
    for (Index r = rows.begin; r < rows.end; ++r) {
      const auto add_terms = [&](const MatrixView<float>& sums, Place at, const Fragment& terms) {
        if (!sums.given()) return;
        const Place in_sums = in_row(piece, at);
        store(sums, in_sums, r == rows.begin ? terms : load(sums, in_sums) + terms);
      };
      backward_row(team, r, add_terms);
    }
  }

  /// add_terms(sums, place, terms) takes the row's terms of a parameter's gradient.
  template <class AddTerms>
  __device__ void backward_row(const Team& team, Index r, const AddTerms& add_terms) const {
    const Index cols = job.x.cols();
    float own_sum = 0;
    for_own_fragments(team, r, cols, [&](Place at) { own_sum += sum_of(load(job.x, at)); });
    const RowScaling<float> scaling = scaling_of(team, job.x, r, job.norm, own_sum);

    float sum_of_g = 0, sum_of_gn = 0;
    const auto add_up_row = [&](const auto& row) {
      for_own_fragments(team, r, cols, [&](Place at) {
        const Fragment x = load(job.x, at), d_out = load(job.d_out, at), gamma = load(job.norm.gamma, at, 1);
        const Fragment d_gamma = fragment_of(
            [&](int i) { return i < at.count ? static_cast<float>(d_out[i] * row.normalized(x[i])) : 0.0F; });
        add_terms(gamma_sums, at, d_gamma);
        add_terms(beta_sums, at, d_out);
        for_each_element([&](int i) {
          sum_of_g = mul_add(gamma[i], d_out[i], sum_of_g);
          sum_of_gn = mul_add(gamma[i], d_gamma[i], sum_of_gn);
        });
      });
    };
    if (scaling.is_ordinary()) {
      add_up_row(scaling);
    } else {
      add_up_row(rescaled_row(team, job.x, r, job.norm));
    }
    const float all_g = team.sum(sum_of_g);
    const RowGradient<float> gradient(job.norm, scaling, all_g, team.sum(sum_of_gn));

    if (!gradient.is_ordinary()) write_rescaled_d_x(team, job, r);
    for_own_fragments(team, r, cols, [&](Place at) {
      const Fragment x = load(job.x, at), d_out = load(job.d_out, at);
      const Fragment gamma = load(job.norm.gamma, at, 1), d_sum = load(job.addend, at);
      const auto d_x_at = [&](int i) { return gradient.d_x(x[i], d_out[i], gamma[i], d_sum[i]); };
      const Fragment d_residual = gradient.is_ordinary() ? fragment_of(d_x_at) : load(job.d_x, at);
      store(job.d_x, at, d_residual);
      const Fragment dropped = mask.apply(rounded_to<DResidual>(d_residual), mask.draws(at));
      store(d_x, at, dropped);
      add_terms(bias_sums, at, dropped);
    });
  }
};

}  // namespace detail::gpu

namespace cuda {

using trainkern::Norm;

/// As the host's NormOptions<float>.
struct NormOptions {
  Norm kind = Norm::layer;
  VectorView<const float> gamma = {}, beta = {};
  double epsilon = 1e-5;
  VectorView<float> d_gamma = {}, d_beta = {};
};

}  // namespace cuda

namespace detail::gpu {

inline NormOptions<float> unwrap(const cuda::NormOptions& norm) {
  return {.kind = norm.kind,
          .gamma = unwrap(norm.gamma),
          .beta = unwrap(norm.beta),
          .epsilon = norm.epsilon,
          .d_gamma = unwrap(norm.d_gamma),
          .d_beta = unwrap(norm.d_beta)};
}

}  // namespace detail::gpu

namespace cuda {

/// sum = residual + dropout(x + bias), and out = its norm, in one kernel. As on the host.
template <class X, class Out, class Bias = X, class Residual = Out, class Sum = Out>
void bias_dropout_add_norm(MatrixView<X> x, VectorView<Bias> bias, MatrixView<Residual> residual, MatrixView<Sum> sum,
                           MatrixView<Out> out, const Dropout& dropout, const NormOptions& norm = {},
                           const Context& context = {}) {
  using namespace detail::gpu;
  Call call("cuda::bias_dropout_add_norm", context);
  const auto dropout_job = detail::checked_dropout_norm(call.check, input(x), input(bias), input(residual), output(sum),
                                                        output(out), dropout, unwrap(norm));
  if (x.size() == 0) return;
  const DropoutAddNorm<Scalar<X>, Scalar<Bias>, Scalar<Residual>, Scalar<Sum>, Scalar<Out>> kernel{
      .write_sum = kernel_for(call, dropout_job),
      .job = {.x = dropout_job.out, .out = output(out), .norm = unwrap(norm)}};
  call.for_teams(x.rows(), team_for(x.cols()), kernel);
}

/// Overwrites d_x and d_residual, and adds to d_bias, norm.d_gamma and norm.d_beta. As on the host.
template <class DOut, class Sum, class DResidual, class DX = DResidual, class DBias = float>
void bias_dropout_add_norm_backward(MatrixView<DOut> d_out, MatrixView<const std::type_identity_t<DResidual>> d_sum,
                                    MatrixView<Sum> sum, MatrixView<DX> d_x, VectorView<DBias> d_bias,
                                    MatrixView<DResidual> d_residual, const Dropout& dropout,
                                    const NormOptions& norm = {}, const Context& context = {}) {
  using namespace detail::gpu;
  Call call("cuda::bias_dropout_add_norm_backward", context);
  const detail::NormBackward<Scalar<DOut>, Scalar<Sum>, Scalar<DResidual>> job{
      .d_out = input(d_out), .x = input(sum), .d_x = output(d_residual), .addend = input(d_sum), .norm = unwrap(norm)};
  const auto dropout_job = detail::checked_dropout_norm_backward(call.check, job, output(d_x), output(d_bias), dropout);
  if (sum.size() == 0) return;

  const int lanes = team_for(sum.cols());
  DropoutAddNormBackward<Scalar<DOut>, Scalar<Sum>, Scalar<DResidual>, Scalar<DX>> kernel{
      .job = job, .d_x = dropout_job.d_x, .mask = drawn_mask(call, dropout_job.rule), .pieces = {sum.rows(), lanes}};
  call.allocate([&](detail::Arena& arena) {
    if (norm.d_gamma.given()) kernel.gamma_sums = take_matrix<float>(arena, kernel.pieces.count, sum.cols());
    if (norm.d_beta.given()) kernel.beta_sums = take_matrix<float>(arena, kernel.pieces.count, sum.cols());
    if (d_bias.given()) kernel.bias_sums = take_matrix<float>(arena, kernel.pieces.count, sum.cols());
  });
  call.for_teams(kernel.pieces.count, lanes, kernel);
  add_pieces(call, kernel.gamma_sums, job.norm.d_gamma);
  add_pieces(call, kernel.beta_sums, job.norm.d_beta);
  add_pieces(call, kernel.bias_sums, output(d_bias));
}

}  // namespace cuda
}  // namespace trainkern
