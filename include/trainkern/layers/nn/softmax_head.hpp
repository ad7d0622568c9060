#pragma once

#include <optional>
#include <utility>

#include "trainkern/layers/embedding/embedding.hpp"
#include "trainkern/layers/nn/class_sampler.hpp"
#include "trainkern/layers/nn/linear.hpp"
#include "trainkern/nn/linear_cross_entropy.hpp"

namespace trainkern {

/// The arguments of SoftmaxHead::loss, as in LinearCrossEntropy. x and targets are required.
template <class T>
struct HeadLoss {
  MatrixView<const T> x = {};
  detail::IdVector targets = {};
  MatrixView<T> d_x = {};  ///< Overwritten. It may be x.
  detail::IdVector sampled = {};
  VectorView<const T> offsets = {};
  bool training = true;  ///< False: the loss over all classes, and gradients only if d_x is given.
};

/// The end of a classifier: a row of weights and a bias for each class, and the cross-entropy of their softmax.
///
/// T is float or double. It keeps no activations between calls.
template <class T>
class SoftmaxHead : public Module, public detail::TorchLayer {
  static_assert(detail::FullPrecision<T>, "a SoftmaxHead holds float or double");

 public:
  /// Starts with a Glorot table and a bias of zeros. Throws Error on a negative size.
  SoftmaxHead(Index inputs, Index classes, SeedGenerator seeds, const LinearOptions& options = {})
      : SoftmaxHead(inputs, classes, options) {
    glorot_uniform(table_, seeds.next());
  }

  /// Shares its table with the embedding (tied weights).
  explicit SoftmaxHead(Embedding<T>& tied, const LinearOptions& options = {})
      : SoftmaxHead(tied.cols(), tied.rows(), options) {
    table_.tie(tied.embeddings);
  }

  [[nodiscard]] Index inputs() const { return table_.cols(); }
  [[nodiscard]] Index classes() const { return table_.rows(); }

  /// The table is classes x inputs, and the bias has classes elements. bias() throws Error if use_bias is false.
  [[nodiscard]] Parameter<T>& table() { return table_; }
  [[nodiscard]] Parameter<T>& bias() { return detail::present(bias_, "SoftmaxHead", "bias"); }
  [[nodiscard]] const Parameter<T>& table() const { return table_; }
  [[nodiscard]] const Parameter<T>& bias() const { return detail::present(bias_, "SoftmaxHead", "bias"); }

  /// Turns on sampled softmax: each training loss is then over its targets and `draws` random classes, corrected for
  /// their probabilities of taking part. 0 turns it off. A checkpoint holds the sampler's state, so call this before a
  /// load.
  ///
  /// Throws Error on a negative number.
  void set_sampling(Index draws, SeedGenerator seeds) {
    detail::Check{"SoftmaxHead", "set_sampling"}.that(draws >= 0, "draws is ", draws, ", but must not be negative");
    if (draws == 0 || classes() == 0) return sampler_.reset();
    sampler_ = detail::ClassSampler<T>(classes(), draws, std::move(seeds));
  }

  /// x is rows x inputs, and out is rows x classes. Throws Error on a wrong shape or an overlap.
  void logits(MatrixView<const T> x, MatrixView<T> out, const Context& context = {}) {
    detail::run_affine<T>({"SoftmaxHead", "logits"}, {.a = x, .b = table_.value(), .out = out, .transpose_b = true},
                          detail::value_of(bias_), detail::with_workspace(effective_context(context), workspace_));
  }

  /// linear_cross_entropy. In training, or if d_x is given, it is also the backward: it writes d_x and adds to the
  /// gradients of the parameters that are not frozen, the table's sparsely if classes are sampled.
  ///
  /// Throws Error as linear_cross_entropy does, with nothing changed.
  double loss(const HeadLoss<T>& a, const CrossEntropyOptions& options = {}, const Context& context = {}) {
    using namespace detail;
    const Check check{"SoftmaxHead", "loss"};
    const Context with_scratch = with_workspace(effective_context(context), workspace_);
    const bool trains = a.training && training();
    LinearCrossEntropy<T> call{
        .x = a.x, .targets = a.targets, .table = table_.value(), .bias = value_of(bias_), .d_x = a.d_x};
    if (trains) {
      call.sampled = a.sampled;
      call.offsets = a.offsets;
      if (sampler_) sampler_->prepare(check, call, ignored_class(options));
    }
    if (trains || a.d_x.given()) {
      call.d_bias = prepare_grad(bias_);
      if (!call.sampled.given()) call.d_table = prepare_grad(table_);
      if (call.sampled.given() && table_.trainable()) call.d_rows = &table_.sparse_grad();
    }

    const double result = run_linear_cross_entropy(check, call, options, with_scratch);
    if (call.d_bias.given()) mark_gradient_received(bias_);
    if (call.d_table.given()) mark_gradient_received(table_);
    if (trains && sampler_) sampler_->commit(a.targets, ignored_class(options));
    return result;
  }

 private:
  SoftmaxHead(Index inputs, Index classes, const LinearOptions& options) : table_(*this, "table", classes, inputs) {
    if (options.use_bias) bias_.emplace(*this, "bias", classes);
  }

  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& /*place*/) override {
    names.add(table_, {.name = "weight"});
    if (bias_) names.add(*bias_, {.name = "bias"});
  }

  void save_state(StateWriter& writer) const override {
    if (sampler_) sampler_->save(writer.under("sampler"));
  }

  /// A head that only serves has no use for the file's sampler.
  void load_state(StateReader& reader) override {
    const bool loaded = sampler_ && sampler_->load(reader.under("sampler"));
    if (!loaded) detail::StateAccess::skip_all(reader, "sampler");
  }

  Parameter<T> table_;
  std::optional<Parameter<T>> bias_;
  std::optional<detail::ClassSampler<T>> sampler_;
  Workspace workspace_;
};

}  // namespace trainkern
