#pragma once

// The options of the norms, and the checks that turn their arguments into jobs for the CPU or the GPU.

#include <concepts>

#include "trainkern/dropout/checks.hpp"

namespace trainkern {

/// How each row x is normalised.
enum class Norm {
  layer,  ///< (x - mean(x)) / sqrt(variance(x) + epsilon)
  rms     ///< x / sqrt(mean(x^2) + epsilon)
};

/// Describes a norm. C is the Compute type of the rows, and each vector has an element for each column.
template <class C>
struct NormOptions {
  Norm kind = Norm::layer;
  VectorView<const C> gamma = {}, beta = {};  ///< out = gamma * normalised x + beta. Either may be {}.
  double epsilon = 1e-5;
  VectorView<C> d_gamma = {}, d_beta = {};  ///< The backward adds to those that are given.
};

namespace detail {

template <class C>
void check_norm(const Check& check, const NormOptions<C>& norm, Index cols) {
  check.finite_and_not_negative("epsilon", norm.epsilon);
  check.shape("gamma", norm.gamma, cols);
  check.shape("beta", norm.beta, cols);
  check.shape("d_gamma", norm.d_gamma, cols);
  check.shape("d_beta", norm.d_beta, cols);
}

template <class X, class Out>
struct NormForward {
  MatrixView<const X> x;
  MatrixView<Out> out;
  NormOptions<Compute<X>> norm;
  bool streaming = false;
};

template <class DOut, class X, class DX>
struct NormBackward {
  MatrixView<const DOut> d_out;
  MatrixView<const X> x;
  MatrixView<DX> d_x;
  MatrixView<const DX> addend = {};  // added to d_x, if given
  NormOptions<Compute<X>> norm;
};

/// Checks bias_dropout_add_norm's arguments. Returns the dropout's job, which writes to `out` if `sum` is absent.
template <class X, class Bias, class Residual, class Sum, class Out>
DropoutForward<X, Bias, Residual, Sum> checked_dropout_norm(const Check& check, MatrixView<const X> x,
                                                            VectorView<const Bias> bias,
                                                            MatrixView<const Residual> residual, MatrixView<Sum> sum,
                                                            MatrixView<Out> out, const Dropout& dropout,
                                                            const NormOptions<Compute<X>>& norm) {
  require_mixable<X, Bias, Residual, Sum, Out>();
  check_dropout_inputs(check, x, bias, residual);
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

  return {
      .x = x, .bias = bias, .residual = residual, .out = sum, .rule = mask_rule(check, dropout, x.rows(), x.cols())};
}

/// The same for the backward. `job` is the norm's: its x is the sum, and its d_x is the residual's gradient.
template <class DOut, class Sum, class DResidual, class DX, class DBias>
DropoutBackward<DResidual, DX> checked_dropout_norm_backward(const Check& check,
                                                             const NormBackward<DOut, Sum, DResidual>& job,
                                                             MatrixView<DX> d_x, VectorView<DBias> d_bias,
                                                             const Dropout& dropout) {
  require_mixable<DOut, Sum, DResidual, DX, DBias>();
  const Index rows = job.x.rows(), cols = job.x.cols();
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

  return {.d_out = job.d_x, .d_x = d_x, .rule = mask_rule(check, dropout, rows, cols)};
}

}  // namespace detail
}  // namespace trainkern
