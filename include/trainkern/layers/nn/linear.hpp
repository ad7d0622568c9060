#pragma once

#include <optional>
#include <string>

#include "trainkern/dropout/bias_dropout_add.hpp"
#include "trainkern/layers/initializers.hpp"
#include "trainkern/layers/parameters.hpp"
#include "trainkern/layers/torch_layer.hpp"
#include "trainkern/matmul/matmul.hpp"

namespace trainkern {
namespace detail {

/// Checks and runs the product of a caller's x, as a, and a layer's weights, as b.
template <class T>
void run_affine(const Check& check, Product<T> job, VectorView<const T> bias, const Context& context) {
  const Index inputs = job.transpose_b ? job.b.cols() : job.b.rows();
  const Index outputs = job.transpose_b ? job.b.rows() : job.b.cols();
  check_context(check.function, context);
  check.required("x", job.a, job.a.rows(), inputs);
  check.required("out", job.out, job.a.rows(), outputs);
  check.apart({{"out", job.out}}, {{"x", job.a}, {"the weights", job.b}, {"the bias", bias}});
  job.bias = bias.data();
  run_product(job, context);
}

}  // namespace detail

/// The options of a Linear or a SoftmaxHead.
struct LinearOptions {
  bool use_bias = true;
};

/// out = x * kernel + bias, for a sample in each row. T is float or double.
///
/// It keeps nothing between forward and backward, so it may be used any number of times in a step.
template <class T>
class Linear : public Module, public detail::TorchLayer {
  static_assert(detail::FullPrecision<T>, "a Linear holds float or double");

 public:
  /// Starts as in Keras, with a Glorot kernel and a bias of zeros. Throws Error on a negative size.
  Linear(Index inputs, Index outputs, SeedGenerator seeds, const LinearOptions& options = {})
      : kernel_(*this, "kernel", inputs, outputs) {
    glorot_uniform(kernel_, seeds.next());
    if (options.use_bias) bias_.emplace(*this, "bias", outputs);
  }

  [[nodiscard]] Index inputs() const { return kernel_.rows(); }
  [[nodiscard]] Index outputs() const { return kernel_.cols(); }

  /// The kernel is inputs x outputs, and the bias has outputs elements. bias() throws Error if use_bias is false.
  [[nodiscard]] Parameter<T>& kernel() { return kernel_; }
  [[nodiscard]] Parameter<T>& bias() { return detail::present(bias_, "Linear", "bias"); }
  [[nodiscard]] const Parameter<T>& kernel() const { return kernel_; }
  [[nodiscard]] const Parameter<T>& bias() const { return detail::present(bias_, "Linear", "bias"); }

  /// x is rows x inputs, and out is rows x outputs. Throws Error on a wrong shape or an overlap.
  void forward(MatrixView<const T> x, MatrixView<T> out, const Context& context = {}) {
    detail::run_affine<T>({"Linear", "forward"}, {.a = x, .b = kernel_.value(), .out = out}, detail::value_of(bias_),
                          detail::with_workspace(effective_context(context), workspace_));
  }

  /// Adds to the gradients of the parameters that are not frozen, and overwrites d_x, which may be x or {}.
  ///
  /// x is that of the forward, d_x has its shape, and d_out is rows x outputs. Throws Error on a wrong shape or any
  /// other overlap, with nothing changed.
  void backward(MatrixView<const T> x, MatrixView<const T> d_out, MatrixView<T> d_x, const Context& context = {}) {
    using namespace detail;
    const Check check{"Linear", "backward"};
    const Context with_scratch = with_workspace(effective_context(context), workspace_);
    check_context(check.function, with_scratch);
    check.required("x", x, x.rows(), inputs());
    check.required("d_out", d_out, x.rows(), outputs());
    check.shape("d_x", d_x, x.rows(), inputs());
    const MatrixView<T> d_kernel = prepare_grad(kernel_), d_bias = prepare_grad(bias_);
    check.apart({{.name = "d_x", .bytes = d_x, .may_be = {"x"}}, {"the gradient", d_kernel}, {"the gradient", d_bias}},
                {{"x", x}, {"d_out", d_out}, {"the kernel", kernel_.value()}});

    const Product<T> products[]{{.a = x, .b = d_out, .out = d_kernel, .transpose_a = true, .accumulate = true},
                                {.a = d_out, .b = kernel_.value(), .out = d_x, .transpose_b = true}};
    for (const Product<T>& product : products) allocate_for_product(product, *with_scratch.workspace, with_scratch);
    for (const Product<T>& product : products) run_product(product, with_scratch);
    add_column_sums(d_out, d_bias, with_scratch);
    mark_gradient_received(kernel_);
    mark_gradient_received(bias_);
  }

 private:
  template <class>
  friend class Mlp;

  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& place) override {
    names.add(kernel_, {.name = std::string(place.prefix).append("weight"), .layout = {.transposed = true}});
    if (bias_) names.add(*bias_, {.name = std::string(place.prefix).append("bias")});
  }

  Parameter<T> kernel_;
  std::optional<Parameter<T>> bias_;
  Workspace workspace_;
};

}  // namespace trainkern
