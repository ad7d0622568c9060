#pragma once

// One layer of a multi-layer perceptron, as three products with the rest of its work fused into them:
//
//   out = dropout(activation(x kernel + bias))     d_kernel += x' d, d_bias += sum(d)     d_x = (d kernel') * slopes
//
// d is the gradient of the layer's sums, and d_x that of the sums of the layer before, whose slopes those are.

#include <algorithm>
#include <array>
#include <cstdint>

#include "trainkern/dropout/cpu/column_sums.hpp"
#include "trainkern/matmul/matmul.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/dense_layer.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// What follows a layer's product, and what its backward reads.
template <class T>
struct DenseOutput {
  Activation activation = Activation::linear;
  MatrixView<T> values = {};
  MatrixView<T> slopes = {};  // with the mask in them; absent if they follow from the values, or are not needed
  MaskRows mask = {};
};

template <class T>
class DenseForward final : private Epilogue<T> {
 public:
  DenseForward(MatrixView<const T> x, MatrixView<const T> kernel, VectorView<const T> bias, const DenseOutput<T>& out)
      : product_{.a = x, .b = kernel, .out = out.values, .bias = bias.data()},
        activation_(out.activation, out.values, out.slopes),
        out_(out) {
    if (out.activation != Activation::linear || out.slopes.given()) product_.epilogue = this;
  }
  DenseForward(const DenseForward&) = delete;
  DenseForward& operator=(const DenseForward&) = delete;
  ~DenseForward() = default;

  /// After this, run cannot fail. The context has a workspace.
  void allocate(const Context& context) const { allocate_for_product(product_, *context.workspace, context); }
  void run(const Context& context) const { run_product(product_, context); }

 private:
  void run(Isa isa, const T* bias, Range rows, Range cols) const override {
    activation_.run(isa, bias, rows, cols);
    if (out_.mask.words == nullptr) return;
    dispatch(isa, [&](auto target) {
      mask_patch(target, out_.mask, rows_in(out_.values), rows, cols);
      mask_patch(target, out_.mask, rows_in(out_.slopes), rows, cols);
    });
  }

  Product<T> product_;
  ActivationEpilogue<T> activation_;
  DenseOutput<T> out_;
};

/// The arguments of DenseBackward. Any gradient but d_sums may be absent.
template <class T>
struct DenseGradients {
  DenseOutput<T> before = {};  // the layer's input, as the layer before left it
  MatrixView<const T> kernel = {}, d_sums = {};
  MatrixView<T> d_kernel = {}, d_bias = {}, d_x = {};
};

template <class T>
class DenseBackward final : private Epilogue<T>, private BlockReader {
 public:
  explicit DenseBackward(const DenseGradients<T>& a)
      : a_(a),
        of_kernel_{.a = a.before.values, .b = a.d_sums, .out = a.d_kernel, .transpose_a = true, .accumulate = true},
        of_x_{.a = a.d_sums, .b = a.kernel, .out = a.d_x, .transpose_b = true} {
    if (a.d_bias.given()) of_kernel_.b_reader = this;
    if (a.before.activation != Activation::linear || a.before.slopes.given()) of_x_.epilogue = this;
  }
  DenseBackward(const DenseBackward&) = delete;
  DenseBackward& operator=(const DenseBackward&) = delete;
  ~DenseBackward() = default;

  /// After this, run cannot fail. The context has a workspace.
  void allocate(const Context& context) const {
    allocate_for_product(of_kernel_, *context.workspace, context);
    allocate_for_product(of_x_, *context.workspace, context);
  }

  void run(const Context& context) const {
    run_product(of_kernel_, context);
    if (path_of(of_kernel_, context.isa) != ProductPath::blocked)
      column_sums_pass(a_.d_sums, VectorView<T>(a_.d_bias), context);
    run_product(of_x_, context);
  }

 private:
  void run(Isa isa, const T* /*bias*/, Range rows, Range cols) const override {
    const DenseOutput<T>& before = a_.before;
    const Rows<T> d_x = rows_in(a_.d_x).from(rows.begin, cols.begin);
    const GradientPatch<T, T, T> patch{
        .activation = before.activation,
        .rows = rows.size(),
        .cols = cols.size(),
        .kept = rows_in(before.slopes.given() ? before.slopes : before.values).from(rows.begin, cols.begin),
        .d_out = d_x,
        .d_x = d_x};
    if (before.slopes.given()) return differentiate_patch<Kept::slopes>(isa, patch);
    differentiate_patch<Kept::outputs>(isa, patch);
  }

  /// Adds a block of d_sums to the bias's gradient.
  void read(Isa isa, Range terms, Range cols) const override {
    constexpr Index most_cols = 512;
    for (Index first = cols.begin; first < cols.end; first += most_cols) {
      const Patch patch{.rows = terms, .cols = {first, std::min(cols.end, first + most_cols)}};
      alignas(cache_line) std::array<T, most_cols> sums{};
      dispatch(isa, [&](auto target) { sum_columns(target, a_.d_sums, patch, sums.data()); });
      for (Index c = 0; c < patch.cols.size(); ++c) a_.d_bias(0, first + c) += sums.data()[c];
    }
  }

  DenseGradients<T> a_;
  Product<T> of_kernel_, of_x_;
};

}  // namespace trainkern::detail
