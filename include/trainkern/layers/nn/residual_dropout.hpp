#pragma once

#include <optional>
#include <utility>

#include "trainkern/layers/nn/layer_norm.hpp"
#include "trainkern/module/module.hpp"
#include "trainkern/nn/bias_dropout_add_norm.hpp"

namespace trainkern {

/// The arguments of ResidualDropout::forward. All are rows x cols; x and out are required.
///
/// Either of sum and out may be x or residual; otherwise what is written overlaps no other argument.
template <class T>
struct ResidualForward {
  MatrixView<const T> x = {}, residual = {};
  MatrixView<T> out = {};
  LayerNorm<T>* norm = nullptr;  ///< If given, out is this norm of the sum, from the same pass.
  MatrixView<T> sum = {};        ///< Gets the norm's input. Required in training: backward needs it, unchanged.
  bool training = true;          ///< False: no dropout.
};

/// The arguments of ResidualDropout::backward, shaped as in forward. d_out is required.
///
/// d_x may be d_out or the sum, and d_residual may be d_out or d_sum; otherwise what is written overlaps no other.
template <class T>
struct ResidualBackward {
  MatrixView<const T> d_out = {};
  MatrixView<T> d_x = {};
  MatrixView<T> d_residual = {};   ///< Required with a norm. Without one the residual's gradient is d_out itself.
  LayerNorm<T>* norm = nullptr;    ///< That of the forward. Its parameters' gradients are added to.
  MatrixView<const T> sum = {};    ///< That of the forward, with a norm.
  MatrixView<const T> d_sum = {};  ///< A gradient that reaches the sum without passing through the norm.
};

/// out = residual + dropout(x), or a norm of that. It owns the generator of its masks, which a checkpoint holds.
template <class T>
class ResidualDropout : public Module, public detail::TorchLayer {
 public:
  /// Throws Error on a rate outside [0, 1].
  ResidualDropout(double rate, SeedGenerator seeds) : rate_(rate), seeds_(std::move(seeds)) {
    detail::Check{"ResidualDropout"}.rate("rate", rate);
  }

  [[nodiscard]] double rate() const { return rate_; }

  /// The source of the masks. Resuming an earlier state of it repeats them.
  [[nodiscard]] SeedGenerator& seeds() { return seeds_; }

  /// If both the call and the layer are in training, draws a new mask and keeps its key for one backward.
  ///
  /// Throws Error on a wrong shape or an overlap, with nothing changed.
  void forward(const ResidualForward<T>& a, const Context& context = {}) {
    const detail::Check check{"ResidualDropout", "forward"};
    const bool trains = a.training && training();
    const Dropout mask{.rate = rate_, .key = seeds_.state(), .training = trains};
    check.that(!trains || detail::keys_left(seeds_) > 0, "the generator was moved from, or has no keys left");
    if (a.norm == nullptr) {
      check.that(!a.sum.given(), "sum is given, but norm is absent, so out is the sum");
      detail::run_dropout(check, a.x, VectorView<const T>(), a.residual, a.out, mask, effective_context(context));
    } else {
      check.that(!trains || a.sum.given(), "training with a norm needs sum, but it is absent");
      detail::run_dropout_norm(check, a.x, VectorView<const T>(), a.residual, a.sum, a.out, mask, a.norm->for_forward(),
                               effective_context(context));
    }
    if (trains) seeds_.next();
    last_call_ = Call{.mask = mask, .rows = a.x.rows(), .cols = a.x.cols(), .norm = a.norm, .has_sum = a.sum.given()};
    if (trains) last_training_call_ = last_call_;
  }

  /// Overwrites the gradients that are given, for the last forward. While the layer is in training, an evaluation
  /// that comes between a training forward and its backward is skipped.
  ///
  /// Throws Error, with nothing changed, on a wrong shape, an overlap, another norm, or if that forward has had its
  /// backward.
  void backward(const ResidualBackward<T>& a, const Context& context = {}) {
    const detail::Check check{"ResidualDropout", "backward"};
    check.that(last_call_.has_value(), "there has been no forward since the last backward");
    const Call call = training() && last_training_call_ ? *last_training_call_ : *last_call_;
    const VectorView<Compute<T>> no_bias;
    check.that(a.norm == call.norm, "norm must be that of the forward");
    check.required("d_out", a.d_out, call.rows, call.cols);
    if (a.norm == nullptr) {
      check.that(!a.d_residual.given() && !a.sum.given() && !a.d_sum.given(),
                 "d_residual, sum and d_sum need a norm: without one the residual's gradient is d_out");
      detail::run_dropout_backward(check, a.d_out, a.d_x, no_bias, call.mask, effective_context(context));
    } else {
      check.that(call.has_sum, "a backward through a norm needs the sum: give the forward one to write");
      const detail::NormBackward<T, T, T> job{
          .d_out = a.d_out, .x = a.sum, .d_x = a.d_residual, .addend = a.d_sum, .norm = a.norm->prepare_backward()};
      detail::run_dropout_norm_backward(check, job, a.d_x, no_bias, call.mask,
                                        detail::with_workspace(effective_context(context), a.norm->workspace_));
      a.norm->mark_gradients_received();
    }
    last_call_.reset();
    last_training_call_.reset();
  }

 private:
  struct Call {
    Dropout mask;
    Index rows, cols;
    const LayerNorm<T>* norm;  // only compared
    bool has_sum;
  };

  /// PyTorch's dropout has no state.
  void name_for_torch(detail::TorchNames& /*names*/, const detail::TorchPlace& /*place*/) override {}

  void save_state(StateWriter& writer) const override { writer.write_generator("seeds", seeds_); }
  void load_state(StateReader& reader) override { reader.read_generator("seeds", seeds_); }

  double rate_;
  SeedGenerator seeds_;
  std::optional<Call> last_call_, last_training_call_;
};

}  // namespace trainkern
