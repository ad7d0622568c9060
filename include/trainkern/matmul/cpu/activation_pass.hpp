#pragma once

// Activations and their gradients over a patch of a matrix: alone, or as the epilogue of a product.

#include <type_traits>

#include "trainkern/matmul/cpu/product.hpp"
#include "trainkern/simd/self_gated.hpp"

namespace trainkern::detail {

/// out = activation(x + bias). All start at the patch's corner, and out may be x.
template <class X, class Out>
struct ActivationPatch {
  Activation activation = Activation::linear;
  Index rows = 0, cols = 0;
  Rows<const X> x = {};
  Rows<Out> out = {};
  const Compute<X>* bias = nullptr;
  Rows<Compute<X>> slopes = {};  // if set, gets the activation's slopes
};

/// What a forward has left for the backward of an activation.
enum class Kept { inputs, outputs, slopes };

/// d_x = d_out * the slope. All start at the patch's corner, and d_x may be either of the others.
template <class X, class DOut, class DX>
struct GradientPatch {
  Activation activation = Activation::linear;
  Index rows = 0, cols = 0;
  Rows<const X> kept = {};
  Rows<const DOut> d_out = {};
  Rows<DX> d_x = {};
};

template <Activation activation>
using Fixed = std::integral_constant<Activation, activation>;

/// Calls call(the activation as a constant).
template <class Call>
void with_fixed(Activation activation, const Call& call) {
  switch (activation) {
    case Activation::tanh:
      return call(Fixed<Activation::tanh>());
    case Activation::sigmoid:
      return call(Fixed<Activation::sigmoid>());
    case Activation::relu:
      return call(Fixed<Activation::relu>());
    case Activation::hard_sigmoid:
      return call(Fixed<Activation::hard_sigmoid>());
    case Activation::linear:
      return call(Fixed<Activation::linear>());
    case Activation::gelu:
      return call(Fixed<Activation::gelu>());
    case Activation::gelu_tanh:
      return call(Fixed<Activation::gelu_tanh>());
    case Activation::silu:
      return call(Fixed<Activation::silu>());
  }
}

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/activation_pass.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Makes the patch one long row if all its matrices are contiguous, which fills the vectors.
template <class Patch, class... T>
void join_rows(Patch& patch, const Rows<T>&... matrices) {
  if (!((matrices.data == nullptr || matrices.stride == patch.cols) && ...)) return;
  patch.cols *= patch.rows;
  patch.rows = 1;
}

template <class X, class Out>
void activate_patch(Isa isa, ActivationPatch<X, Out> patch) {
  if (patch.bias == nullptr) join_rows(patch, patch.x, patch.out, patch.slopes);
  with_fixed(patch.activation,
             [&](auto activation) { dispatch(isa, [&](auto target) { activate_rows(target, activation, patch); }); });
}

/// Kept::outputs is not for the self-gated activations, whose slopes do not follow from their values.
template <Kept kept, class X, class DOut, class DX>
void differentiate_patch(Isa isa, GradientPatch<X, DOut, DX> patch) {
  join_rows(patch, patch.kept, patch.d_out, patch.d_x);
  const auto run = [&]<Activation activation>(Fixed<activation> fixed) {
    if constexpr (kept != Kept::outputs || !is_self_gated(activation))
      dispatch(isa, [&](auto target) { differentiate_rows<kept>(target, fixed, patch); });
  };
  if constexpr (kept == Kept::slopes) {
    run(Fixed<Activation::linear>());
  } else {
    with_fixed(patch.activation, run);
  }
}

TRAINKERN_DETAIL_PRECOMPILED(void activate_patch(Isa, ActivationPatch<float, float>));

/// Activates a product's output in place.
template <class T>
class ActivationEpilogue final : public Epilogue<T> {
 public:
  /// `slopes` has the shape of out, or is absent.
  ActivationEpilogue(Activation activation, MatrixView<T> out, MatrixView<T> slopes = {})
      : activation_(activation), out_(rows_in(out)), slopes_(rows_in(slopes)) {}

  void run(Isa isa, const T* bias, Range rows, Range cols) const override {
    const Rows<T> out = out_.from(rows.begin, cols.begin);
    activate_patch<T, T>(isa, {.activation = activation_,
                               .rows = rows.size(),
                               .cols = cols.size(),
                               .x = out,
                               .out = out,
                               .bias = bias == nullptr ? nullptr : bias + cols.begin,
                               .slopes = slopes_.data == nullptr ? slopes_ : slopes_.from(rows.begin, cols.begin)});
  }

 private:
  Activation activation_;
  Rows<T> out_, slopes_;
};

}  // namespace trainkern::detail
