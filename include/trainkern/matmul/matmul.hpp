#pragma once

#include <algorithm>
#include <utility>

#include "trainkern/core/check.hpp"
#include "trainkern/core/either_vector.hpp"
#include "trainkern/matmul/cpu/activation_pass.hpp"
#include "trainkern/matmul/cpu/blocked_product.hpp"
#include "trainkern/matmul/cpu/thin.hpp"

namespace trainkern {

/// The options of matmul.
struct MatmulOptions {
  bool transpose_a = false, transpose_b = false;
  bool accumulate = false;                     ///< Adds to out, as the gradient of a parameter should.
  detail::RealVector bias = {};                ///< An element for each column of out, of its type, to add to every row.
  Activation activation = Activation::linear;  ///< Comes last: after the bias, and after adding to out.
};

namespace detail {

/// Checks all but the right operand, of which it takes the shape after any transposing.
template <class A, class T>
void check_product(const Check& check, MatrixView<const A> a, Index b_rows, Index b_cols, MatrixView<T> out,
                   const MatmulOptions& options) {
  check.given("a", a);
  check.given("out", out);
  const VectorView<const T> bias = options.bias.as<T>();
  const Index depth = options.transpose_a ? a.rows() : a.cols();
  check.that(b_rows == depth, options.transpose_b ? "b transposed has " : "b has ", b_rows, " rows, but ",
             options.transpose_a ? "a transposed has " : "a has ", depth, " columns");
  check.shape("out", out, options.transpose_a ? a.cols() : a.rows(), b_cols);
  check.that(bias.given() == options.bias.given(), "bias has another scalar type than out");
  check.shape("bias", bias, b_cols);
  check.apart({{"out", out}}, {{"a", a}, {"bias", bias}});
}

template <class A, class T>
void check_matmul(const Check& check, MatrixView<const A> a, MatrixView<const A> b, MatrixView<T> out,
                  const MatmulOptions& options) {
  check.given("b", b);
  const Index b_rows = options.transpose_b ? b.cols() : b.rows();
  const Index b_cols = options.transpose_b ? b.rows() : b.cols();
  check_product(check, a, b_rows, b_cols, out, options);
  check.apart({{"out", out}}, {{"b", b}});
}

/// The Product of these arguments, still without its right operand and its activation.
template <class T>
Product<T> product_of(MatrixView<const T> a, MatrixView<T> out, const MatmulOptions& options) {
  return {.a = a,
          .out = out,
          .transpose_a = options.transpose_a,
          .transpose_b = options.transpose_b,
          .accumulate = options.accumulate,
          .bias = options.bias.as<T>().data()};
}

/// The code that suits the shape of a product.
enum class ProductPath { empty, no_terms, few_cols, few_rows, shallow, blocked };

template <class T>
ProductPath path_of(const Product<T>& job, Isa isa) {
  if (job.out.size() == 0) return ProductPath::empty;
  if (job.depth() == 0) return ProductPath::no_terms;
  if (job.packed_b != nullptr) return ProductPath::blocked;
  const bool has_fewer_rows = job.transpose_a && !job.transpose_b && job.out.rows() < job.out.cols();
  if (has_few_cols(job.out.cols()) && !has_fewer_rows) return ProductPath::few_cols;
  if (has_few_rows(job)) return ProductPath::few_rows;
  return is_shallow<T>(job.depth(), job.out.cols(), isa) ? ProductPath::shallow : ProductPath::blocked;
}

/// After this, run_product cannot fail in that workspace.
template <class T>
void allocate_for_product(const Product<T>& job, Workspace& workspace, const Context& context) {
  if (path_of(job, context.isa) == ProductPath::blocked) BlockedProduct<T>(job, context).allocate(workspace);
}

template <class T>
void finish_without_terms(const Product<T>& job, Isa isa) {
  const Range rows{0, job.out.rows()}, cols{0, job.out.cols()};
  if (!job.accumulate) {
    for (Index r = 0; r < rows.end; ++r) std::fill_n(row_data(job.out, r), cols.end, T{0});
  }
  dispatch(isa, [&](auto target) { finish_product(target, job, rows, cols); });
}

template <class T>
void run_product(const Product<T>& job, const Context& context) {
  Workspace own;
  switch (path_of(job, context.isa)) {
    case ProductPath::empty:
      return;
    case ProductPath::no_terms:
      return finish_without_terms(job, context.isa);
    case ProductPath::few_cols:
      return job.transpose_a ? sum_few_cols(job, context) : dot_few_cols(job, context);
    case ProductPath::few_rows:
      return multiply_few_rows(job, context);
    case ProductPath::shallow:
      return multiply_shallow(job, context);
    case ProductPath::blocked:
      return BlockedProduct<T>(job, context).run(workspace_or(context, own));
  }
}

template <class T>
void run_activated_product(Product<T> job, Activation activation, const Context& context) {
  const ActivationEpilogue<T> epilogue(activation, job.out);
  if (activation != Activation::linear) job.epilogue = &epilogue;
  run_product(job, context);
}

template <class T>
Product<T> checked_matmul(const Check& check, MatrixView<const T> a, MatrixView<const T> b, MatrixView<T> out,
                          const MatmulOptions& options) {
  check_matmul(check, a, b, out, options);
  Product<T> job = product_of(a, out, options);
  job.b = b;
  return job;
}

template <class T>
void run_matmul(MatrixView<const T> a, MatrixView<const T> b, MatrixView<T> out, const MatmulOptions& options,
                const Context& context) {
  const Check check{"matmul"};
  check_context(check.function, context);
  run_activated_product(checked_matmul(check, a, b, out, options), options.activation, context);
}

TRAINKERN_DETAIL_PRECOMPILED(void run_product(const Product<float>&, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void run_matmul(MatrixView<const float>, MatrixView<const float>, MatrixView<float>,
                                             const MatmulOptions&, const Context&));

}  // namespace detail

/// out = activation(a * b + bias), where a and b may be transposed first; all float or all double.
///
/// After transposing, a is rows x depth and b is depth x cols; out is rows x cols and overlaps no other argument.
/// Scratch comes from the context's workspace, or is allocated if there is none; up to eight rows need none, unless
/// both operands are transposed. Under Precision::bf16, a and b of float may be rounded. Throws Error on a shape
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
