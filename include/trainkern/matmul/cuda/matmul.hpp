#pragma once

#include <algorithm>
#include <type_traits>

#include "trainkern/matmul/cuda/blas.hpp"
#include "trainkern/matmul/matmul.hpp"
#include "trainkern/simd/cuda/fragment.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/simd/self_gated.inl"
#include "trainkern/simd/cuda/for_device.inl"

namespace trainkern {
namespace detail::gpu {

__device__ inline float activate_any(Activation activation, float x) {
  if (activation == Activation::gelu) return self_gated<Activation::gelu, float>(x).value;
  if (activation == Activation::gelu_tanh) return self_gated<Activation::gelu_tanh, float>(x).value;
  if (activation == Activation::silu) return self_gated<Activation::silu, float>(x).value;
  return activate_lanes(activation, x);
}

struct FinishProduct {
  MatrixView<float> out;
  VectorView<const float> bias;
  Activation activation;

  __device__ void operator()(Place at) const {
    const Fragment sum = load(out, at) + load(bias, at);
    store(out, at, fragment_of([&](int i) { return activate_any(activation, sum[i]); }));
  }
};

}  // namespace detail::gpu

namespace cuda {

/// As the host's.
struct MatmulOptions {
  bool transpose_a = false, transpose_b = false;
  bool accumulate = false;
  VectorView<const float> bias = {};
  Activation activation = Activation::linear;
};

}  // namespace cuda

namespace detail::gpu {

/// Rounds float operands into the workspace, if the context permits it and the product is large enough to gain.
inline void round_operands(Call& call, MatrixView<const float> a, MatrixView<const float> b, BlasProduct& job) {
  // Rounding moves 6 bytes for each element, which by the data sheets takes as long as about this many multiply-adds.
  constexpr Index least_uses_of_an_element = 64;
  if (std::min(job.out.rows(), job.out.cols()) < least_uses_of_an_element) return;
  const Format format = format_for<float>(call);
  if (format == Format::f32) return;
  call.allocate([&](Arena& arena) {
    job.a = OperandMatrix::take(arena, format, a.rows(), a.cols());
    job.b = OperandMatrix::take(arena, format, b.rows(), b.cols());
  });
  fill_operand(call, a, job.a);
  fill_operand(call, b, job.b);
}

template <class T>
void run_matmul(Call call, MatrixView<const T> a, MatrixView<const T> b, MatrixView<float> out,
                const cuda::MatmulOptions& options) {
  const VectorView<const float> bias = unwrap(options.bias);
  const MatmulOptions shapes{.transpose_a = options.transpose_a, .transpose_b = options.transpose_b, .bias = bias};
  check_matmul(call.check, a, b, out, shapes);
  const Blas blas(call);
  BlasProduct job{.a = OperandMatrix::of(a),
                  .b = OperandMatrix::of(b),
                  .out = out,
                  .transpose_a = options.transpose_a,
                  .transpose_b = options.transpose_b,
                  .accumulate = options.accumulate};
  if constexpr (!SixteenBit<T>) round_operands(call, a, b, job);
  blas.multiply(job);
  if (!bias.given() && options.activation == Activation::linear) return;
  const FinishProduct finish{.out = out, .bias = bias, .activation = options.activation};
  for_fragments(call, out.rows(), out.cols(), finish);
}

}  // namespace detail::gpu

namespace cuda {

/// The host's matmul, by cuBLAS. It rounds the operands to TF32 or to bf16 only if the context allows that.
inline void matmul(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out,
                   const MatmulOptions& options = {}, const Context& context = {}) {
  detail::gpu::run_matmul({"cuda::matmul", context}, unwrap(a), unwrap(b), unwrap(out), options);
}

/// The same on the tensor cores, for two operands in half or two in bfloat16. The sums and out are float.
template <class A, class B>
requires detail::SixteenBit<detail::gpu::Scalar<A>>
void matmul(MatrixView<A> a, MatrixView<B> b, MatrixView<float> out, const MatmulOptions& options = {},
            const Context& context = {}) {
  using namespace detail::gpu;
  static_assert(std::is_same_v<Scalar<A>, Scalar<B>>, "the operands of cuda::matmul must have one type");
  detail::gpu::run_matmul({"cuda::matmul", context}, input(a), input(b), unwrap(out), options);
}

}  // namespace cuda
}  // namespace trainkern
