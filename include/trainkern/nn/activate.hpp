#pragma once

#include <utility>

#include "trainkern/dropout/cpu/draws.hpp"
#include "trainkern/matmul/cpu/activation_pass.hpp"

namespace trainkern {
namespace detail {

template <class X, class Out>
void run_activate(Activation activation, MatrixView<const X> x, MatrixView<Out> out, const Context& context) {
  require_mixable<X, Out>();
  const Check check{"activate"};
  check_context(check.function, context);
  check.given("x", x);
  check.required("out", out, x.rows(), x.cols());
  check.apart({{.name = "out", .bytes = out, .may_be = {"x"}}}, {{"x", x}});
  for_each_patch(context, x.rows(), x.cols(), [&](Patch patch) {
    activate_patch<X, Out>(context.isa, {.activation = activation,
                                         .rows = patch.rows.size(),
                                         .cols = patch.cols.size(),
                                         .x = rows_in(x).from(patch.rows.begin, patch.cols.begin),
                                         .out = rows_in(out).from(patch.rows.begin, patch.cols.begin)});
  });
}

/// d_x = d_out * the activation's slope, which follows from `values`.
template <Kept kept, class X, class DOut, class DX>
void activation_backward_pass(Activation activation, MatrixView<const X> values, MatrixView<const DOut> d_out,
                              MatrixView<DX> d_x, const Context& context) {
  for_each_patch(context, values.rows(), values.cols(), [&](Patch patch) {
    const Index r = patch.rows.begin, c = patch.cols.begin;
    differentiate_patch<kept, X, DOut, DX>(context.isa, {.activation = activation,
                                                         .rows = patch.rows.size(),
                                                         .cols = patch.cols.size(),
                                                         .kept = rows_in(values).from(r, c),
                                                         .d_out = rows_in(d_out).from(r, c),
                                                         .d_x = rows_in(d_x).from(r, c)});
  });
}

template <Kept kept, class X, class DOut, class DX>
void run_activate_backward(Activation activation, MatrixView<const X> values, MatrixView<const DOut> d_out,
                           MatrixView<DX> d_x, const Context& context) {
  require_mixable<X, DOut, DX>();
  const Check check{kept == Kept::inputs ? "activate_backward" : "activate_backward_from_output"};
  const std::string_view name = kept == Kept::inputs ? "x" : "out";
  check_context(check.function, context);
  check.that(kept == Kept::inputs || !is_self_gated(activation),
             "the slopes of gelu, gelu_tanh and silu do not follow from out: keep x, and call activate_backward");
  check.given(name, values);
  check.required("d_out", d_out, values.rows(), values.cols());
  check.required("d_x", d_x, values.rows(), values.cols());
  check.apart({{.name = "d_x", .bytes = d_x, .may_be = {name, "d_out"}}}, {{name, values}, {"d_out", d_out}});
  activation_backward_pass<kept>(activation, values, d_out, d_x, context);
}

}  // namespace detail

/// out = activation(x), for each element.
///
/// Both are rows x cols, and out may be x. Elements are all double, or any mix of float and the 16-bit types. Throws
/// Error on a shape mismatch or any other overlap, before anything is written.
template <class X, class Out>
void activate(Activation activation, const X& x, Out&& out, const Context& context = {}) {
  detail::run_activate(activation, detail::read_matrix(x), detail::write_matrix(std::forward<Out>(out)), context);
}

/// d_x = d_out * the activation's slope at x, which is the input of the forward.
///
/// d_x may be either of the others. Otherwise as activate.
template <class X, class DOut, class DX>
void activate_backward(Activation activation, const X& x, const DOut& d_out, DX&& d_x, const Context& context = {}) {
  using namespace detail;
  run_activate_backward<Kept::inputs>(activation, read_matrix(x), read_matrix(d_out),
                                      write_matrix(std::forward<DX>(d_x)), context);
}

/// activate_backward from the forward's result, for when x is gone: the forward ran in place, or inside a matmul.
///
/// It also throws Error for gelu, gelu_tanh and silu, whose slopes do not follow from their values.
template <class Out, class DOut, class DX>
void activate_backward_from_output(Activation activation, const Out& out, const DOut& d_out, DX&& d_x,
                                   const Context& context = {}) {
  using namespace detail;
  run_activate_backward<Kept::outputs>(activation, read_matrix(out), read_matrix(d_out),
                                       write_matrix(std::forward<DX>(d_x)), context);
}

}  // namespace trainkern
