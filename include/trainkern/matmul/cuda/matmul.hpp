#pragma once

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

/// The host's matmul, in float, by cuBLAS. It rounds to TF32 only if the context allows that.
inline void matmul(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out,
                   const MatmulOptions& options = {}, const Context& context = {}) {
  using namespace detail::gpu;
  Call call("cuda::matmul", context);
  const auto bias = unwrap(options.bias);
  const detail::Product<float> job = detail::checked_matmul(call.check, unwrap(a), unwrap(b), unwrap(out),
                                                            {.transpose_a = options.transpose_a,
                                                             .transpose_b = options.transpose_b,
                                                             .accumulate = options.accumulate,
                                                             .bias = bias,
                                                             .activation = options.activation});
  Blas(call).multiply(job);
  if (!bias.given() && options.activation == Activation::linear) return;
  for_fragments(call, out.rows(), out.cols(),
                FinishProduct{.out = job.out, .bias = bias, .activation = options.activation});
}

}  // namespace cuda
}  // namespace trainkern
