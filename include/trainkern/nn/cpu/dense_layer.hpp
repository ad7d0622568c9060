#pragma once

// One layer of a multi-layer perceptron, as three products with the rest of its work fused into them:
//
//   out = dropout(activation(x kernel + bias))     d_kernel += x' d, d_bias += sum(d)     d_x = (d kernel') * slopes
//
// A layer's sums are x kernel + bias, and d is their gradient. The slopes are those of the previous layer's activation
// and dropout, so d_x is the previous layer's d.

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "trainkern/dropout/cpu/column_sums.hpp"
#include "trainkern/matmul/cpu/sparse_product.hpp"
#include "trainkern/matmul/matmul.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/dense_layer.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// A product, which skips the zeros of one side where those are enough to repay it. The results are the same.
template <class T>
struct LayerProduct {
  Product<T> job;
  SparseSide side;

  /// After this, run cannot fail, whatever the operands hold by then. The context has a workspace.
  void allocate(const Context& context) const {
    allocate_for_product(job, *context.workspace, context);
    if constexpr (std::is_same_v<T, float>) {
      if (break_even(context) > 0) SparseProduct<T>(job, side, context).allocate(*context.workspace);
    }
  }

  void run(const Context& context) const {
    if constexpr (std::is_same_v<T, float>) {
      const double limit = break_even(context);
      if (limit > 0 && sampled_density(side == SparseSide::a ? job.a : job.b) < limit)
        return SparseProduct<T>(job, side, context).run(*context.workspace);
    }
    run_product(job, context);
  }

  [[nodiscard]] bool is_blocked(const Context& context) const {
    return path_of(job, context.isa) == ProductPath::blocked;
  }

 private:
  [[nodiscard]] double break_even(const Context& context) const {
    return is_blocked(context) ? break_even_density(job, side, context) : 0;
  }
};

/// What follows a layer's product, and what its backward reads.
template <class T>
struct DenseOutput {
  Activation activation = Activation::linear;
  MatrixView<T> values = {};
  MatrixView<T> slopes = {};  // times the dropout mask; absent if they follow from the values, or are not needed
  MaskRows mask = {};
};

/// One layer's forward. It is its own product's epilogue, which applies the activation and the dropout.
template <class T>
class DenseForward final : private Epilogue<T> {
 public:
  DenseForward(MatrixView<const T> x, MatrixView<const T> kernel, VectorView<const T> bias, const DenseOutput<T>& out)
      : product_{.job = {.a = x, .b = kernel, .out = out.values, .bias = bias.data()}, .side = SparseSide::a},
        activation_(out.activation, out.values, out.slopes),
        out_(out) {
    if (out.activation != Activation::linear || out.slopes.given()) product_.job.epilogue = this;
  }
  DenseForward(const DenseForward&) = delete;
  DenseForward& operator=(const DenseForward&) = delete;
  ~DenseForward() = default;

  /// After this, run cannot fail. The context has a workspace.
  void allocate(const Context& context) const { product_.allocate(context); }
  void run(const Context& context) const { product_.run(context); }

 private:
  void run(Isa isa, const T* bias, Range rows, Range cols) const override {
    activation_.run(isa, bias, rows, cols);
    if (out_.mask.words == nullptr) return;
    dispatch(isa, [&](auto target) {
      mask_patch(target, out_.mask, rows_in(out_.values), rows, cols);
      mask_patch(target, out_.mask, rows_in(out_.slopes), rows, cols);
    });
  }

  LayerProduct<T> product_;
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

/// One layer's backward. As a BlockReader it sums d_bias during the product for d_kernel, and as an Epilogue it
/// multiplies d_x by the slopes.
template <class T>
class DenseBackward final : private Epilogue<T>, private BlockReader {
 public:
  explicit DenseBackward(const DenseGradients<T>& a)
      : a_(a),
        d_kernel_product_{
            .job = {.a = a.before.values, .b = a.d_sums, .out = a.d_kernel, .transpose_a = true, .accumulate = true},
            .side = SparseSide::b},
        d_x_product_{.job = {.a = a.d_sums, .b = a.kernel, .out = a.d_x, .transpose_b = true}, .side = SparseSide::a} {
    if (a.d_bias.given()) d_kernel_product_.job.b_reader = this;
    if (a.before.activation != Activation::linear || a.before.slopes.given()) d_x_product_.job.epilogue = this;
  }
  DenseBackward(const DenseBackward&) = delete;
  DenseBackward& operator=(const DenseBackward&) = delete;
  ~DenseBackward() = default;

  /// After this, run cannot fail. The context has a workspace.
  void allocate(const Context& context) const {
    d_kernel_product_.allocate(context);
    d_x_product_.allocate(context);
  }

  void run(const Context& context) const {
    d_kernel_product_.run(context);
    // Only a blocked product calls read().
    if (!d_kernel_product_.is_blocked(context)) column_sums_pass(a_.d_sums, VectorView<T>(a_.d_bias), context);
    d_x_product_.run(context);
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
  LayerProduct<T> d_kernel_product_, d_x_product_;
};

}  // namespace trainkern::detail
