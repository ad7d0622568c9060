#pragma once

// The bf16 products of other CPUs, in software. No other header includes this one, as it is slow to compile.

#include "trainkern/matmul/cpu/multiplier.hpp"
#include "trainkern/simd/emulated_bf16.hpp"

namespace trainkern {
namespace detail {

template <class Instructions>
void multiply_emulated_pairs(Isa isa, const BlockProduct<float>& job) {
  const Bf16Mode mode;
  multiply_pairs<Instructions>(isa, job);
}

template <class Instructions>
const ProductKernels<float>& emulated_kernels(ProductMethod method) {
  static constexpr ProductKernels<float> pairs = [] {
    ProductKernels<float> kernels = bf16_pairs<Instructions>;
    kernels.multiply = multiply_emulated_pairs<Instructions>;
    return kernels;
  }();
  if (method == ProductMethod::bf16_pairs) return pairs;
  return method == ProductMethod::bf16_tiles ? bf16_tiles<Instructions, EmulatedTiles> : float_vectors<float>;
}

}  // namespace detail

/// The context with Precision::bf16, whose products use that method on any CPU.
///
/// The kernels are the real ones, with software in place of the bf16 instructions. It is for tests, and for seeing what
/// bf16 does to a model's loss. It is slower than `float`.
inline Context emulate(ProductMethod method, Context context = {}) {
  context.precision = Precision::bf16;
  context.emulation = &detail::emulated_kernels<detail::SoftwareBf16>(method);
  return context;
}

}  // namespace trainkern
