#pragma once

#include <algorithm>
#include <utility>

#include "trainkern/core/check.hpp"
#include "trainkern/matmul/cpu/blocked_product.hpp"

namespace trainkern {

struct MatmulOptions {
  bool transpose_a = false, transpose_b = false;
  bool accumulate = false;  ///< Adds to out, as the gradient of a parameter should.
};

namespace detail {

template <class T>
void run_matmul(MatrixView<const T> a, MatrixView<const T> b, MatrixView<T> out, const MatmulOptions& options,
                const Context& context) {
  const Check check{"matmul"};
  check_context(check.function, context);
  check.given("a", a);
  check.given("b", b);
  check.given("out", out);
  const Index rows = options.transpose_a ? a.cols() : a.rows();
  const Index depth = options.transpose_a ? a.rows() : a.cols();
  const Index b_rows = options.transpose_b ? b.cols() : b.rows();
  const Index cols = options.transpose_b ? b.rows() : b.cols();
  check.that(b_rows == depth, options.transpose_b ? "b transposed has " : "b has ", b_rows, " rows, but ",
             options.transpose_a ? "a transposed has " : "a has ", depth, " columns");
  check.shape("out", out, rows, cols);
  check.apart({{"out", out}}, {{"a", a}, {"b", b}});

  if (rows == 0 || cols == 0) return;
  if (depth == 0) {
    if (options.accumulate) return;
    for (Index r = 0; r < rows; ++r) std::fill_n(row_data(out, r), cols, T{0});
    return;
  }
  const BlockedProduct<T> product({.a = a,
                                   .b = b,
                                   .out = out,
                                   .transpose_a = options.transpose_a,
                                   .transpose_b = options.transpose_b,
                                   .accumulate = options.accumulate},
                                  context);
  Workspace own;
  product.run(workspace_or(context, own));
}

TRAINKERN_DETAIL_PRECOMPILED(void run_matmul(MatrixView<const float>, MatrixView<const float>, MatrixView<float>,
                                             const MatmulOptions&, const Context&));

}  // namespace detail

/// out = a * b, where either may be transposed first; all float or all double.
///
/// After transposing, a is rows x depth and b is depth x cols; out is rows x cols and overlaps neither.
/// Scratch comes from the context's workspace, or is allocated if there is none. Throws Error on a shape
/// mismatch or overlap, before anything is written.
template <class A, class B, class Out>
void matmul(const A& a, const B& b, Out&& out, const MatmulOptions& options = {}, const Context& context = {}) {
  using T = detail::ScalarOf<Out>;
  static_assert(
      detail::FullPrecision<T> && std::is_same_v<detail::ScalarOf<A>, T> && std::is_same_v<detail::ScalarOf<B>, T>,
      "matmul takes three matrices of float, or three of double");
  detail::run_matmul<T>(detail::read_matrix(a), detail::read_matrix(b), detail::write_matrix(std::forward<Out>(out)),
                        options, context);
}

}  // namespace trainkern
