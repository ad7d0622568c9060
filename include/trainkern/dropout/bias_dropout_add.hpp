#pragma once

#include <utility>

#include "trainkern/dropout/cpu/passes.hpp"

namespace trainkern {
namespace detail {

template <class X, class Bias, class Residual, class Out>
void run_dropout(const Check& check, MatrixView<const X> x, VectorView<const Bias> bias,
                 MatrixView<const Residual> residual, MatrixView<Out> out, const Dropout& dropout,
                 const Context& context) {
  check_context(check.function, context);
  forward_pass(checked_dropout(check, x, bias, residual, out, dropout), context);
}

template <class DOut, class DX, class DBias>
void run_dropout_backward(const Check& check, MatrixView<const DOut> d_out, MatrixView<DX> d_x,
                          VectorView<DBias> d_bias, const Dropout& dropout, const Context& context) {
  check_context(check.function, context);
  const DropoutBackward<DOut, DX> job = checked_dropout_backward(check, d_out, d_x, d_bias, dropout);
  if (d_bias.given()) {
    backward_pass(job, d_bias, context);
  } else if (d_x.given()) {
    forward_pass<DOut, DOut, DX, DX>({.x = d_out, .out = d_x, .rule = job.rule}, context);
  }
}

template <class DOut, class DBias>
void run_column_sums(MatrixView<const DOut> d_out, VectorView<DBias> d_bias, const Context& context) {
  const Check check{"add_column_sums"};
  check_context(check.function, context);
  checked_dropout_backward(check, d_out, MatrixView<DOut>(), d_bias, {});
  column_sums_pass(d_out, d_bias, context);
}

TRAINKERN_DETAIL_PRECOMPILED(void run_column_sums(MatrixView<const float>, VectorView<float>, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void run_dropout(const Check&, MatrixView<const float>, VectorView<const float>,
                                              MatrixView<const float>, MatrixView<float>, const Dropout&,
                                              const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void run_dropout_backward(const Check&, MatrixView<const float>, MatrixView<float>,
                                                       VectorView<float>, const Dropout&, const Context&));

}  // namespace detail

/// out = residual + dropout(x + bias), in one pass.
///
/// x, residual and out are rows x cols; bias has cols elements. bias and residual may be {}. out may be x or
/// residual. Elements are all double, or any mix of float and the 16-bit types, computed in float and rounded
/// once. Throws Error on a shape mismatch, any other overlap or a bad Dropout, before anything is written.
template <class X, class Bias = detail::Absent, class Residual = detail::Absent, class Out>
void bias_dropout_add(const X& x, const Bias& bias, const Residual& residual, Out&& out, const Dropout& options,
                      const Context& context = {}) {
  using namespace detail;
  run_dropout({"bias_dropout_add"}, read_matrix(x), read_vector<ScalarOf<X>>(bias),
              read_matrix<ScalarOf<Out>>(residual), write_matrix(std::forward<Out>(out)), options, context);
}

/// out = residual + dropout(x). Otherwise as bias_dropout_add.
template <class X, class Residual = detail::Absent, class Out>
void dropout_add(const X& x, const Residual& residual, Out&& out, const Dropout& options, const Context& context = {}) {
  using namespace detail;
  run_dropout({"dropout_add"}, read_matrix(x), VectorView<const ScalarOf<X>>(), read_matrix<ScalarOf<Out>>(residual),
              write_matrix(std::forward<Out>(out)), options, context);
}

/// out = dropout(x). With the same options it is also its own backward. Otherwise as bias_dropout_add.
template <class X, class Out>
void dropout(const X& x, Out&& out, const Dropout& options, const Context& context = {}) {
  using namespace detail;
  run_dropout({"dropout"}, read_matrix(x), VectorView<const ScalarOf<X>>(), MatrixView<const ScalarOf<Out>>(),
              write_matrix(std::forward<Out>(out)), options, context);
}

/// d_x = dropout(d_out), and d_bias += the column sums of that. The residual's gradient is d_out itself.
///
/// Pass the options of the forward call. d_out and d_x are rows x cols; d_bias has cols elements and sums
/// values that are not yet rounded to d_x's type. d_x and d_bias may be {}, and d_x may be d_out. Throws
/// Error on a shape mismatch, any other overlap or a bad Dropout, before anything is written.
template <class DOut, class DX = detail::Absent, class DBias = detail::Absent>
void bias_dropout_add_backward(const DOut& d_out, DX&& d_x, DBias&& d_bias, const Dropout& options,
                               const Context& context = {}) {
  using namespace detail;
  run_dropout_backward({"bias_dropout_add_backward"}, read_matrix(d_out),
                       write_matrix<ScalarOf<DOut>>(std::forward<DX>(d_x)),
                       write_vector<ScalarOf<DOut>>(std::forward<DBias>(d_bias)), options, context);
}

/// d_bias += the column sums of d_out, which is the gradient of a bias. Otherwise as bias_dropout_add_backward.
template <class DOut, class DBias>
void add_column_sums(const DOut& d_out, DBias&& d_bias, const Context& context = {}) {
  using namespace detail;
  run_column_sums(read_matrix(d_out), write_vector<ScalarOf<DOut>>(std::forward<DBias>(d_bias)), context);
}

}  // namespace trainkern
