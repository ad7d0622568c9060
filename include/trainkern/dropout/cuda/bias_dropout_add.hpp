#pragma once

#include <type_traits>

#include "trainkern/dropout/checks.hpp"
#include "trainkern/dropout/cuda/column_sums.hpp"
#include "trainkern/dropout/cuda/draws.hpp"

namespace trainkern {
namespace detail::gpu {

template <class X, class Bias, class Residual, class Out, Access access = Access::any>
struct BiasDropoutAdd {
  DropoutForward<X, Bias, Residual, Out> job;
  DrawnMask mask;

  /// Returns what it has stored, before any rounding.
  __device__ Fragment operator()(Place at) const {
    // An absent addend is -0, which changes no value.
    const Stored<X> stored_x = fetch<access>(job.x, at);
    const Stored<Bias> stored_bias = fetch<access>(job.bias, at, -0.0F);
    const Stored<Residual> stored_residual = fetch<access>(job.residual, at, -0.0F);
    const Draws draws = mask.draws(at);  // while the loads are under way
    const Fragment x = stored_x.floats(), bias = stored_bias.floats(), residual = stored_residual.floats();
    const auto scale = static_cast<float>(mask.rule.scale);
    const Fragment out = fragment_of(
        [&](int i) { return bias_dropout_add_of(x[i], bias[i], residual[i], scale, draws[i], mask.rule.threshold); });
    store<access>(job.out, at, out);
    return out;
  }
};

template <Access access = Access::any, class X, class Bias, class Residual, class Out>
BiasDropoutAdd<X, Bias, Residual, Out, access> kernel_for(const Call& call,
                                                          const DropoutForward<X, Bias, Residual, Out>& job) {
  return {.job = job, .mask = drawn_mask(call, job.rule)};
}

template <class DOut, class DX>
struct DropGradient {
  DropoutBackward<DOut, DX> job;
  DrawnMask mask;

  __device__ Fragment operator()(Place at) const {
    const Stored<DOut> d_out = fetch(job.d_out, at);
    const Draws draws = mask.draws(at);
    const Fragment d_x = mask.apply(d_out.floats(), draws);
    store(job.d_x, at, d_x);
    return d_x;
  }
};

template <class DOut, class DX>
DropGradient<DOut, DX> kernel_for(const Call& call, const DropoutBackward<DOut, DX>& job) {
  return {.job = job, .mask = drawn_mask(call, job.rule)};
}

template <class X, class Bias, class Residual, class Out>
void run_dropout(Call call, cuda::MatrixView<X> x, cuda::VectorView<Bias> bias, cuda::MatrixView<Residual> residual,
                 cuda::MatrixView<Out> out, const Dropout& dropout) {
  const auto job = checked_dropout(call.check, input(x), input(bias), input(residual), output(out), dropout);
  const bool all_are_wide = x.cols() % fragment_size == 0 && is_aligned(job.bias.data()) && has_aligned_rows(job.x) &&
                            has_aligned_rows(job.residual) && has_aligned_rows(job.out);
  if (all_are_wide) {
    for_fragments(call, x.rows(), x.cols(), kernel_for<Access::wide>(call, job));
  } else {
    for_fragments(call, x.rows(), x.cols(), kernel_for(call, job));
  }
}

}  // namespace detail::gpu

namespace cuda {

using trainkern::Dropout;

/// out = residual + dropout(x + bias), with the host's bits. Elements are any mix of float and the 16-bit types.
///
/// x, residual and out are rows x cols; bias has cols elements. bias and residual may be {}. out may be x or
/// residual. Throws Error on a shape mismatch, any other overlap or a bad Dropout, before anything is written.
template <class X, class Out, class Bias = X, class Residual = Out>
void bias_dropout_add(MatrixView<X> x, VectorView<Bias> bias, MatrixView<Residual> residual, MatrixView<Out> out,
                      const Dropout& options, const Context& context = {}) {
  detail::gpu::run_dropout({"cuda::bias_dropout_add", context}, x, bias, residual, out, options);
}

/// out = residual + dropout(x). Otherwise as bias_dropout_add.
template <class X, class Out, class Residual = Out>
void dropout_add(MatrixView<X> x, MatrixView<Residual> residual, MatrixView<Out> out, const Dropout& options,
                 const Context& context = {}) {
  detail::gpu::run_dropout({"cuda::dropout_add", context}, x, VectorView<X>(), residual, out, options);
}

/// out = dropout(x). With the same options it is also its own backward. Otherwise as bias_dropout_add.
template <class X, class Out>
void dropout(MatrixView<X> x, MatrixView<Out> out, const Dropout& options, const Context& context = {}) {
  detail::gpu::run_dropout({"cuda::dropout", context}, x, VectorView<X>(), MatrixView<Out>(), out, options);
}

/// d_x = dropout(d_out), and d_bias += the column sums of that. Summing d_bias takes scratch from the workspace.
///
/// Pass the options of the forward call. d_out and d_x are rows x cols; d_bias has cols elements. d_x and d_bias may
/// be {}, and d_x may be d_out. Throws Error on a shape mismatch, any other overlap or a bad Dropout, before anything
/// is written.
template <class DOut, class DX = std::remove_const_t<DOut>, class DBias = std::remove_const_t<DOut>>
void bias_dropout_add_backward(MatrixView<DOut> d_out, MatrixView<DX> d_x, VectorView<DBias> d_bias,
                               const Dropout& options, const Context& context = {}) {
  using namespace detail::gpu;
  Call call("cuda::bias_dropout_add_backward", context);
  const auto job = detail::checked_dropout_backward(call.check, input(d_out), output(d_x), output(d_bias), options);
  if (d_bias.given()) {
    ColumnSums sums(d_out.rows(), d_out.cols());
    call.allocate([&](detail::Arena& arena) { sums.allocate(arena); });
    sums.add(call, kernel_for(call, job), output(d_bias));
  } else if (d_x.given()) {
    for_fragments(call, d_out.rows(), d_out.cols(), kernel_for(call, job));
  }
}

}  // namespace cuda
}  // namespace trainkern
