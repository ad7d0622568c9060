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
  require_mixable<X, Bias, Residual, Sum, Out>();
  check_dropout_inputs(check, x, bias, residual, context);
  check.shape("sum", sum, x.rows(), x.cols());
  check.required("out", out, x.rows(), x.cols());
  check_norm(check, norm, x.cols());
  check.apart({{.name = "sum", .bytes = sum, .may_be = {"x", "residual"}},
               {.name = "out", .bytes = out, .may_be = {"x", "residual"}}},
              {{"x", x}, {"residual", residual}, {"bias", bias}, {"gamma", norm.gamma}, {"beta", norm.beta}});
  if constexpr (std::same_as<Sum, Out>) {
    if (!sum.given()) sum = out;
  }
  check.that(sum.given(), "sum is absent, so it must have the type of out");

  const DropoutForward<X, Bias, Residual, Sum> first{
      .x = x, .bias = bias, .residual = residual, .out = sum, .rule = mask_rule(check, dropout, x.rows(), x.cols())};
  const auto write_sum = [&](auto target, Range band) {
    dropout_forward(target, first, {.rows = band, .cols = {0, x.cols()}});
  };
  norm_forward_pass<Sum, Out>({.x = sum, .out = out, .norm = norm}, context, write_sum, x, residual);
}

/// `job` is the norm's part, whose x is the sum, and whose d_x is the residual's gradient.
template <class DOut, class Sum, class DResidual, class DX, class DBias>
void run_dropout_norm_backward(const Check& check, const NormBackward<DOut, Sum, DResidual>& job, MatrixView<DX> d_x,
                               VectorView<DBias> d_bias, const Dropout& dropout, const Context& context) {
  require_mixable<DOut, Sum, DResidual, DX, DBias>();
  const Index rows = job.x.rows(), cols = job.x.cols();
  check_context(check.function, context);
  check.given("sum", job.x);
  check.required("d_out", job.d_out, rows, cols);
  check.shape("d_sum", job.addend, rows, cols);
  check.required("d_residual", job.d_x, rows, cols);
  check.shape("d_x", d_x, rows, cols);
  check.shape("d_bias", d_bias, cols);
  check_norm(check, job.norm, cols);
  check.apart({{.name = "d_residual", .bytes = job.d_x, .may_be = {"d_out", "d_sum"}},
               {.name = "d_x", .bytes = d_x, .may_be = {"d_out", "sum"}},
               {"d_bias", d_bias},
               {"d_gamma", job.norm.d_gamma},
               {"d_beta", job.norm.d_beta}},
              {{"d_out", job.d_out}, {"d_sum", job.addend}, {"sum", job.x}, {"gamma", job.norm.gamma}});

  DropoutBackward<DResidual, DX> second{.d_out = job.d_x, .d_x = d_x, .rule = mask_rule(check, dropout, rows, cols)};
  second.streaming = should_stream(second.rule, d_x, job.d_out, job.x);
  norm_backward_pass(job, d_bias, context, [&](auto target, Range band, Compute<Sum>* bias_sums) {
    dropout_backward(target, second, {.rows = band, .cols = {0, cols}}, bias_sums);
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
/// x, residual, sum and out are rows x cols, with bias and types as in bias_dropout_add. The backward needs sum;
/// without one it may be {}. Either of sum and out may be x or residual. Throws Error on a shape mismatch, any other
/// overlap, a bad Dropout or a bad epsilon, before anything is written.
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
/// Pass the sum and the options of the forward call. d_sum is the gradient that reaches the sum around the norm, and
/// has the type of d_residual. d_sum, d_x and d_bias may be {}. d_residual may be d_out or d_sum, and d_x may be d_out
/// or sum. Scratch comes from the context's workspace, or is allocated if there is none. Throws Error as the forward
/// does.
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
