#pragma once

#include <algorithm>
#include <optional>

#include "trainkern/layers/parameters.hpp"
#include "trainkern/layers/torch_layer.hpp"
#include "trainkern/nn/normalize.hpp"

namespace trainkern {

template <class T>
class ResidualDropout;

/// The options of a LayerNorm.
struct LayerNormOptions {
  Norm kind = Norm::layer;
  double epsilon = 1e-5;  ///< PyTorch's for a layer norm. Keras has 1e-3.
  bool use_bias = true;   ///< An RMS norm has no beta either way.
};

/// The layer norm or the RMS norm of each row. T is the type of the rows; gamma and beta are of Compute<T>.
///
/// It keeps nothing between forward and backward, so it may be used any number of times in a step.
template <class T>
class LayerNorm : public Module, public detail::TorchLayer {
  using C = Compute<T>;

 public:
  /// gamma starts at 1, and beta at 0. Throws Error on a negative size or a bad epsilon.
  explicit LayerNorm(Index cols, const LayerNormOptions& options = {})
      : options_(options), gamma_(*this, "gamma", cols) {
    detail::Check{"LayerNorm"}.finite_and_not_negative("epsilon", options.epsilon);
    const auto ones = gamma_.edit();
    std::fill_n(ones.data(), cols, C{1});
    if (options.use_bias && options.kind == Norm::layer) beta_.emplace(*this, "beta", cols);
  }

  [[nodiscard]] Index cols() const { return gamma_.size(); }

  /// Each has cols elements. beta() throws Error for an RMS norm, or if use_bias is false.
  [[nodiscard]] Parameter<C>& gamma() { return gamma_; }
  [[nodiscard]] Parameter<C>& beta() { return detail::present(beta_, "LayerNorm", "beta"); }
  [[nodiscard]] const Parameter<C>& gamma() const { return gamma_; }
  [[nodiscard]] const Parameter<C>& beta() const { return detail::present(beta_, "LayerNorm", "beta"); }

  /// x and out are rows x cols, and out may be x. Throws Error on a wrong shape or any other overlap.
  void forward(MatrixView<const T> x, MatrixView<T> out, const Context& context = {}) const {
    detail::run_normalize({"LayerNorm", "forward"}, x, out, for_forward(), effective_context(context));
  }

  /// Adds to the gradients of the parameters that are not frozen, and overwrites d_x, which may be x, d_out or {}.
  ///
  /// x is that of the forward. Throws Error as that does, with nothing changed.
  void backward(MatrixView<const T> x, MatrixView<const T> d_out, MatrixView<T> d_x, const Context& context = {}) {
    detail::run_normalize_backward({"LayerNorm", "backward"}, d_out, x, d_x, prepare_backward(),
                                   detail::with_workspace(effective_context(context), workspace_));
    mark_gradients_received();
  }

 private:
  friend class ResidualDropout<T>;

  [[nodiscard]] NormOptions<C> for_forward() const {
    return {
        .kind = options_.kind, .gamma = gamma_.value(), .beta = detail::value_of(beta_), .epsilon = options_.epsilon};
  }

  [[nodiscard]] NormOptions<C> prepare_backward() {
    NormOptions<C> norm = for_forward();
    norm.d_gamma = detail::prepare_grad(gamma_);
    norm.d_beta = detail::prepare_grad(beta_);
    return norm;
  }

  void mark_gradients_received() {
    detail::mark_gradient_received(gamma_);
    detail::mark_gradient_received(beta_);
  }

  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& /*place*/) override {
    names.add(gamma_, {.name = "weight"});
    if (beta_) names.add(*beta_, {.name = "bias"});
  }

  LayerNormOptions options_;
  Parameter<C> gamma_;
  std::optional<Parameter<C>> beta_;
  Workspace workspace_;
};

}  // namespace trainkern
