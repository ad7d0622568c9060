#pragma once

// From the arguments of bias-dropout-add to a job for the CPU or the GPU.

#include "trainkern/dropout/options.hpp"

namespace trainkern::detail {

template <class X, class Bias, class Residual, class Out>
struct DropoutForward {
  MatrixView<const X> x = {};
  VectorView<const Bias> bias = {};
  MatrixView<const Residual> residual = {};
  MatrixView<Out> out = {};
  MaskRule rule = {};
  bool streaming = false;  // whether the CPU writes out with non-temporal stores
};

template <class DOut, class DX>
struct DropoutBackward {
  MatrixView<const DOut> d_out;
  MatrixView<DX> d_x;
  MaskRule rule;
  bool streaming = false;
};

template <class X, class Bias, class Residual>
void check_dropout_inputs(const Check& check, MatrixView<const X> x, VectorView<const Bias> bias,
                          MatrixView<const Residual> residual) {
  check.given("x", x);
  check.that(!bias.given() || bias.size() == x.cols(), "bias has ", bias.size(), " elements, but x has ", x.cols(),
             " columns");
  check.shape("residual", residual, x.rows(), x.cols());
}

template <class X, class Bias, class Residual, class Out>
DropoutForward<X, Bias, Residual, Out> checked_dropout(const Check& check, MatrixView<const X> x,
                                                       VectorView<const Bias> bias, MatrixView<const Residual> residual,
                                                       MatrixView<Out> out, const Dropout& dropout) {
  require_mixable<X, Bias, Residual, Out>();
  check_dropout_inputs(check, x, bias, residual);
  check.required("out", out, x.rows(), x.cols());
  check.apart({{.name = "out", .bytes = out, .may_be = {"x", "residual"}}},
              {{"x", x}, {"residual", residual}, {"bias", bias}});
  const MaskRule rule = mask_rule(check, dropout, x.rows(), x.cols());
  return {.x = x, .bias = bias, .residual = residual, .out = out, .rule = rule};
}

template <class DOut, class DX, class DBias>
DropoutBackward<DOut, DX> checked_dropout_backward(const Check& check, MatrixView<const DOut> d_out, MatrixView<DX> d_x,
                                                   VectorView<DBias> d_bias, const Dropout& dropout) {
  require_mixable<DOut, DX, DBias>();
  const Index rows = d_out.rows(), cols = d_out.cols();
  check.given("d_out", d_out);
  check.shape("d_x", d_x, rows, cols);
  check.that(!d_bias.given() || d_bias.size() == cols, "d_bias has ", d_bias.size(), " elements, but d_out has ", cols,
             " columns");
  check.apart({{.name = "d_x", .bytes = d_x, .may_be = {"d_out"}}, {"d_bias", d_bias}}, {{"d_out", d_out}});
  return {.d_out = d_out, .d_x = d_x, .rule = mask_rule(check, dropout, rows, cols)};
}

}  // namespace trainkern::detail
