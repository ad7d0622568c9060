#pragma once

// A product whose arguments are checked, and its last step: the bias and the activation.

#include "trainkern/matmul/cpu/tiles.hpp"
#include "trainkern/simd/activations.hpp"

namespace trainkern::detail {

/// out = activation(a * b + bias), with the old out inside the brackets if it accumulates.
template <class T>
struct Product {
  MatrixView<const T> a = {}, b = {};
  const T* packed_b = nullptr;  // in place of b, as PackedLayout has it
  const ProductKernels<T>* packed_by = nullptr;
  MatrixView<T> out = {};
  bool transpose_a = false, transpose_b = false, accumulate = false;
  const T* bias = nullptr;
  Activation activation = Activation::linear;

  [[nodiscard]] Index depth() const { return transpose_a ? a.rows() : a.cols(); }
  [[nodiscard]] bool needs_finish() const { return bias != nullptr || activation != Activation::linear; }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/product.inl"
#include "trainkern/simd/for_each_isa.inl"
