#pragma once

#include <utility>

#include "trainkern/dropout/bias_dropout_add.hpp"
#include "trainkern/nn/cpu/norm.hpp"

namespace trainkern {
namespace detail {

template <class X, class Bias, class Residual, class Sum, class Out>
void run_dropout_norm(const Check& check, MatrixView<const X> x, VectorView<const Bias> bias,
                      MatrixView<const Residual> residual, MatrixView<Sum> sum, MatrixView<Out> out,
                      const Dropout& dropout, const NormOptions<Compute<X>>& norm, const Context& context) {
  check_context(check.function, context);
  const auto dropout_job = checked_dropout_norm(check, x, bias, residual, sum, out, dropout, norm);
  const auto write_sum = [&](auto target, Range band) {
    dropout_forward(target, dropout_job, {.rows = band, .cols = {0, x.cols()}});
  };
  norm_forward_pass<Sum, Out>({.x = dropout_job.out, .out = out, .norm = norm}, context, write_sum, x, residual);
}

template <class DOut, class Sum, class DResidual, class DX, class DBias>
void run_dropout_norm_backward(const Check& check, const NormBackward<DOut, Sum, DResidual>& job, MatrixView<DX> d_x,
                               VectorView<DBias> d_bias, const Dropout& dropout, const Context& context) {
  check_context(check.function, context);
  DropoutBackward<DResidual, DX> dropout_job = checked_dropout_norm_backward(check, job, d_x, d_bias, dropout);
  dropout_job.streaming = should_stream(dropout_job.rule, d_x, job.d_out, job.x);
  norm_backward_pass(job, d_bias, context, [&](auto target, Range band, Compute<Sum>* bias_sums) {
    dropout_backward(target, dropout_job, {.rows = band, .cols = {0, job.x.cols()}}, bias_sums);
  });
}

TRAINKERN_DETAIL_PRECOMPILED(void run_dropout_norm(const Check&, MatrixView<const float>, VectorView<const float>,
                                                   MatrixView<const float>, MatrixView<float>, MatrixView<float>,
                                                   const Dropout&, const NormOptions<float>&, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void run_dropout_norm_backward(const Check&, const NormBackward<float, float, float>&,
                                                            MatrixView<float>, VectorView<float>, const Dropout&,
                                                            const Context&));

}  // namespace detail

/// sum = residual + dropout(x + bias), and out = its norm, in one pass: bias_dropout_add, then normalize.
///
/// x, residual, sum and out are rows x cols, with bias and types as in bias_dropout_add. The backward needs sum; if no
/// backward follows, sum may be {}. Either of sum and out may be x or residual. Throws Error on a shape mismatch, any
/// other overlap, a bad Dropout or a bad epsilon, before anything is written.
template <class X, class Bias = detail::Absent, class Residual = detail::Absent, class Sum = detail::Absent, class Out>
void bias_dropout_add_norm(const X& x, const Bias& bias, const Residual& residual, Sum&& sum, Out&& out,
                           const Dropout& dropout, const NormOptions<Compute<detail::ScalarOf<X>>>& norm = {},
                           const Context& context = {}) {
  using namespace detail;
  run_dropout_norm({"bias_dropout_add_norm"}, read_matrix(x), read_vector<ScalarOf<X>>(bias),
                   read_matrix<ScalarOf<Out>>(residual), write_matrix<ScalarOf<Out>>(std::forward<Sum>(sum)),
                   write_matrix(std::forward<Out>(out)), dropout, norm, context);
}

/// Overwrites d_x and d_residual, and adds to d_bias, norm.d_gamma and norm.d_beta, in one pass.
///
/// Pass the sum and the options of the forward call. All matrices are rows x cols, and d_bias has cols elements. d_sum
/// is the gradient that reaches the sum without passing through the norm, and has the type of d_residual. d_sum, d_x
/// and d_bias may be {}. d_residual may be d_out or d_sum, and d_x may be d_out or sum. Scratch comes from the
/// context's workspace, or is allocated if there is none. Throws Error as the forward does.
template <class DOut, class DSum = detail::Absent, class Sum, class DX = detail::Absent, class DBias = detail::Absent,
          class DResidual>
void bias_dropout_add_norm_backward(const DOut& d_out, const DSum& d_sum, const Sum& sum, DX&& d_x, DBias&& d_bias,
                                    DResidual&& d_residual, const Dropout& dropout,
                                    const NormOptions<Compute<detail::ScalarOf<Sum>>>& norm = {},
                                    const Context& context = {}) {
  using namespace detail;
  using R = ScalarOf<DResidual>;
  const NormBackward<ScalarOf<DOut>, ScalarOf<Sum>, R> job{.d_out = read_matrix(d_out),
                                                           .x = read_matrix(sum),
                                                           .d_x = write_matrix(std::forward<DResidual>(d_residual)),
                                                           .addend = view_of<MatrixView<const R>>(d_sum),
                                                           .norm = norm};
  run_dropout_norm_backward({"bias_dropout_add_norm_backward"}, job, write_matrix<R>(std::forward<DX>(d_x)),
                            write_vector<Compute<R>>(std::forward<DBias>(d_bias)), dropout, context);
}

}  // namespace trainkern
