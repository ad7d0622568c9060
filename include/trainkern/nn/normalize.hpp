#pragma once

#include <utility>

#include "trainkern/nn/cpu/norm.hpp"

namespace trainkern {
namespace detail {

template <class X, class Out>
void run_normalize(const Check& check, MatrixView<const X> x, MatrixView<Out> out, const NormOptions<Compute<X>>& norm,
                   const Context& context) {
  require_mixable<X, Out>();
  check_context(check.function, context);
  check.given("x", x);
  check.required("out", out, x.rows(), x.cols());
  check_norm(check, norm, x.cols());
  check.apart({{.name = "out", .bytes = out, .may_be = {"x"}}}, {{"x", x}, {"gamma", norm.gamma}, {"beta", norm.beta}});
  norm_forward_pass<X, Out>({.x = x, .out = out, .norm = norm}, context, [](auto /*target*/, Range /*band*/) {});
}

template <class DOut, class X, class DX>
void run_normalize_backward(const Check& check, MatrixView<const DOut> d_out, MatrixView<const X> x, MatrixView<DX> d_x,
                            const NormOptions<Compute<X>>& norm, const Context& context) {
  require_mixable<DOut, X, DX>();
  check_context(check.function, context);
  check.given("x", x);
  check.required("d_out", d_out, x.rows(), x.cols());
  check.shape("d_x", d_x, x.rows(), x.cols());
  check_norm(check, norm, x.cols());
  check.apart(
      {{.name = "d_x", .bytes = d_x, .may_be = {"d_out", "x"}}, {"d_gamma", norm.d_gamma}, {"d_beta", norm.d_beta}},
      {{"d_out", d_out}, {"x", x}, {"gamma", norm.gamma}});
  norm_backward_pass<DOut, X, DX>({.d_out = d_out, .x = x, .d_x = d_x, .norm = norm}, VectorView<Compute<X>>(), context,
                                  [](auto /*target*/, Range /*band*/, Compute<X>* /*sums*/) {});
}

TRAINKERN_DETAIL_PRECOMPILED(void run_normalize(const Check&, MatrixView<const float>, MatrixView<float>,
                                                const NormOptions<float>&, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void run_normalize_backward(const Check&, MatrixView<const float>, MatrixView<const float>,
                                                         MatrixView<float>, const NormOptions<float>&, const Context&));

}  // namespace detail

/// The layer norm or the RMS norm of each row.
///
/// x and out are rows x cols, and out may be x. Elements are all double, or any mix of float and the 16-bit types.
/// Throws Error on a shape mismatch, any other overlap or a bad epsilon, before anything is written.
template <class X, class Out>
void normalize(const X& x, Out&& out, const NormOptions<Compute<detail::ScalarOf<X>>>& norm = {},
               const Context& context = {}) {
  using namespace detail;
  run_normalize({"normalize"}, read_matrix(x), write_matrix(std::forward<Out>(out)), norm, context);
}

/// Overwrites d_x, and adds to norm.d_gamma and norm.d_beta. It needs nothing from the forward but its x and options.
///
/// d_out, x and d_x are rows x cols. d_x may be d_out, x or {}. Scratch comes from the context's workspace, or is
/// allocated if there is none. Throws Error as normalize does.
template <class DOut, class X, class DX = detail::Absent>
void normalize_backward(const DOut& d_out, const X& x, DX&& d_x,
                        const NormOptions<Compute<detail::ScalarOf<X>>>& norm = {}, const Context& context = {}) {
  using namespace detail;
  run_normalize_backward({"normalize_backward"}, read_matrix(d_out), read_matrix(x),
                         write_matrix<ScalarOf<X>>(std::forward<DX>(d_x)), norm, context);
}

}  // namespace trainkern
