#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "trainkern/dropout/cpu/mask.hpp"
#include "trainkern/layers/nn/linear.hpp"
#include "trainkern/layers/nn/mlp_tape.hpp"
#include "trainkern/nn/activate.hpp"
#include "trainkern/simd/flush_subnormals.hpp"
#include "trainkern/tracking/tracked_vector.hpp"

namespace trainkern {

/// The options of an Mlp.
struct MlpOptions {
  Activation activation = Activation::relu;         ///< Follows each layer but the last.
  Activation last_activation = Activation::linear;  ///< Follows the last.
  double dropout = 0;                               ///< The rate after each activation but the last.
  bool use_bias = true;
  /// From the index of one nn.Linear to that of the next, in PyTorch's nn.Sequential. 0 means 2, or 3 with dropout.
  Index torch_stride = 0;
};

/// A multi-layer perceptron: Linear layers in a row, with the activations and dropout fused into their products.
///
/// T is float or double. It owns the generator of its masks, which a checkpoint holds.
template <class T>
class Mlp : public Module, public detail::TorchLayer {
  static_assert(detail::FullPrecision<T>, "an Mlp holds float or double");

 public:
  using Tape = MlpTape<T>;

  /// sizes has the number of inputs, and then each layer's number of outputs. Each layer is initialised as a Linear is,
  /// from a fork of the generator.
  ///
  /// Throws Error on fewer than two sizes, one below 1, or a bad option.
  Mlp(const std::vector<Index>& sizes, SeedGenerator seeds, const MlpOptions& options = {});

  /// The same from any container of integers, such as `std::array{13, 64, 1}`.
  template <class Sizes>
  requires std::integral<typename Sizes::value_type> Mlp(const Sizes& sizes, SeedGenerator seeds,
                                                         const MlpOptions& options = {})
      : Mlp(std::vector<Index>(sizes.begin(), sizes.end()), std::move(seeds), options) {}

  [[nodiscard]] Index inputs() const { return layers_.front().inputs(); }
  [[nodiscard]] Index outputs() const { return layers_.back().outputs(); }
  /// The number of layers.
  [[nodiscard]] Index depth() const { return std::ssize(layers_); }
  [[nodiscard]] const MlpOptions& options() const { return options_; }

  /// Layer i, to reach its weights or to freeze it. Throws Error if there is no such layer.
  /// @{
  [[nodiscard]] Linear<T>& layer(Index i) { return layers_[checked_layer(i)]; }
  [[nodiscard]] const Linear<T>& layer(Index i) const { return layers_[checked_layer(i)]; }
  /// @}

  /// The source of the masks: each layer that drops takes its next key. Resuming an earlier state repeats them.
  [[nodiscard]] SeedGenerator& seeds() { return seeds_; }

  /// x is rows x inputs, and out is rows x outputs. In training, it draws new masks and keeps all that backward needs
  /// in its tape, so x and out may then change. In evaluation it does as evaluate does.
  ///
  /// Throws Error on a wrong shape or an overlap, with nothing changed.
  void forward(MatrixView<const T> x, MatrixView<T> out, const Context& context = {}) {
    forward(x, out, tape_, context);
  }

  /// The same with the caller's tape, for an Mlp that runs more than once before backward.
  void forward(MatrixView<const T> x, MatrixView<T> out, Tape& tape, const Context& context = {}) {
    const detail::Check check{"Mlp", "forward"};
    check_forward(check, x, out, context);
    if (training()) {
      prepare_training(check, x, out, tape, context);
      run_training(x, out, tape, context);
    } else {
      run_evaluation(x, out, context);
    }
    tape.evaluated_since_ = !training();
  }

  /// A forward without dropout or a tape, in either mode. Its scratch does not grow past that of a few thousand rows.
  ///
  /// Shapes and errors are those of forward.
  void evaluate(MatrixView<const T> x, MatrixView<T> out, const Context& context = {}) {
    check_forward({"Mlp", "evaluate"}, x, out, context);
    run_evaluation(x, out, context);
  }

  /// Adds to the gradients of the parameters that are not frozen, overwrites d_x, and uses up the tape.
  ///
  /// d_out is rows x outputs. d_x is rows x inputs, and may be {} or the forward's x. Throws Error, with nothing
  /// changed, on a wrong shape, an overlap, a tape that holds no training forward of this Mlp, or weights that have
  /// changed since that forward.
  void backward(MatrixView<const T> d_out, MatrixView<T> d_x, const Context& context = {}) {
    backward(d_out, d_x, tape_, context);
  }

  /// The same with the caller's tape.
  void backward(MatrixView<const T> d_out, MatrixView<T> d_x, Tape& tape, const Context& context = {}) {
    prepare_backward(d_out, d_x, tape, context);
    run_backward(d_out, d_x, tape, context);
  }

 private:
  using Output = detail::DenseOutput<T>;

  [[nodiscard]] std::size_t checked_layer(Index i) const {
    detail::Check{"Mlp", "layer"}.that(i >= 0 && i < depth(), "there is no layer ", i, " among ", depth());
    return static_cast<std::size_t>(i);
  }

  [[nodiscard]] bool is_last(Index i) const { return i + 1 == depth(); }
  [[nodiscard]] bool drops(Index i) const { return !is_last(i) && options_.dropout > 0; }

  [[nodiscard]] Context context_of(Index i, const Context& call) {
    return detail::with_workspace(layer(i).effective_context(call), workspace_);
  }

  /// Versions only rise, so their sum changes whenever one does.
  [[nodiscard]] std::uint64_t weights_version() const {
    std::uint64_t sum = 0;
    for (const Linear<T>& each : layers_) sum += each.kernel_.version() + (each.bias_ ? each.bias_->version() : 0);
    return sum;
  }

  /// The first layer that a backward must reach, or depth() if there is none.
  [[nodiscard]] Index first_to_differentiate(MatrixView<T> d_x) const {
    if (d_x.given()) return 0;
    const auto trains = [](const Linear<T>& each) {
      return each.kernel_.trainable() || (each.bias_ && each.bias_->trainable());
    };
    return std::find_if(layers_.begin(), layers_.end(), trains) - layers_.begin();
  }

  void check_forward(const detail::Check& check, MatrixView<const T> x, MatrixView<T> out, const Context& context);
  [[nodiscard]] detail::DenseForward<T> training_step(Index i, MatrixView<T> out, Tape& tape);
  void prepare_training(const detail::Check& check, MatrixView<const T> x, MatrixView<T> out, Tape& tape,
                        const Context& context);
  void run_training(MatrixView<const T> x, MatrixView<T> out, Tape& tape, const Context& context);

  [[nodiscard]] detail::DenseForward<T> evaluation_step(Index i, MatrixView<const T> x, MatrixView<T> out);
  void run_evaluation(MatrixView<const T> x, MatrixView<T> out, const Context& context);

  [[nodiscard]] detail::DenseGradients<T> gradients_of(Index i, MatrixView<const T> d_out, MatrixView<T> d_x,
                                                       Tape& tape);
  void prepare_backward(MatrixView<const T> d_out, MatrixView<T> d_x, Tape& tape, const Context& context);
  void run_backward(MatrixView<const T> d_out, MatrixView<T> d_x, Tape& tape, const Context& context);

  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& place) override;
  void save_state(StateWriter& writer) const override { writer.write_generator("seeds", seeds_); }
  void load_state(StateReader& reader) override { reader.read_generator("seeds", seeds_); }

  TrackedVector<Linear<T>> layers_{*this, "layers"};
  MlpOptions options_;
  SeedGenerator seeds_;
  detail::MlpLayout<T> layout_;
  std::shared_ptr<const char> token_ = std::make_shared<const char>();  // identifies this Mlp in its tapes
  Tape tape_;

  detail::Buffer<T> scratch_;
  detail::Buffer<std::uint32_t> mask_;  // of the layer at hand
  Workspace workspace_;
};

template <class T>
Mlp<T>::Mlp(const std::vector<Index>& sizes, SeedGenerator seeds, const MlpOptions& options)
    : options_(options), seeds_(std::move(seeds)) {
  const detail::Check check{"Mlp"};
  check.that(sizes.size() >= 2, "sizes has ", sizes.size(), " elements, but needs the inputs and each layer's outputs");
  for (std::size_t i = 0; i < sizes.size(); ++i)
    check.that(sizes[i] >= 1, "sizes[", i, "] is ", sizes[i], ", but must be at least 1");
  check.rate("dropout", options.dropout);
  check.that(options.torch_stride >= 0, "torch_stride is ", options.torch_stride, ", but must not be negative");
  seeds_.next();  // throws for a generator that another layer has taken, whose forks would repeat that layer

  for (std::size_t i = 1; i < sizes.size(); ++i)
    layers_.emplace_back(sizes[i - 1], sizes[i], seeds_.fork(i - 1), LinearOptions{.use_bias = options.use_bias});
  layout_.add({.cols = inputs()});
  for (Index i = 0; !is_last(i); ++i) {
    layout_.add({.cols = layer(i).outputs(),
                 .activation = options.activation,
                 .keeps_slopes = drops(i) || detail::is_self_gated(options.activation)});
  }
  layout_.add({.cols = outputs(),
               .activation = options.last_activation,
               .keeps_values = false,
               .keeps_slopes = options.last_activation != Activation::linear});
}

template <class T>
void Mlp<T>::check_forward(const detail::Check& check, MatrixView<const T> x, MatrixView<T> out,
                           const Context& context) {
  check.required("x", x, x.rows(), inputs());
  check.required("out", out, x.rows(), outputs());
  check.apart({{"out", out}}, {{"x", x}});
  for (Index i = 0; i < depth(); ++i) {
    detail::check_context(check.function, context_of(i, context));
    check.apart({{"out", out}},
                {{"the weights", layer(i).kernel_.value()}, {"the bias", detail::value_of(layer(i).bias_)}});
  }
}

template <class T>
detail::DenseForward<T> Mlp<T>::training_step(Index i, MatrixView<T> out, Tape& tape) {
  using namespace detail;
  const Output input = layout_.in_tape(tape.memory_.data(), out.rows(), i);
  Output output = layout_.in_tape(tape.memory_.data(), out.rows(), i + 1);
  if (is_last(i)) output.values = out;
  if (drops(i)) {
    output.mask = MaskRows{.words = mask_.data(),
                           .stride = ceil_div(layer(i).outputs(), mask_word_bits),
                           .scale = kept_scale(options_.dropout)};
  }
  return {input.values, layer(i).kernel_.value(), value_of(layer(i).bias_), output};
}

/// Does all that can fail. The tape's memory may move, but keeps what it holds.
template <class T>
void Mlp<T>::prepare_training(const detail::Check& check, MatrixView<const T> x, MatrixView<T> out, Tape& tape,
                              const Context& context) {
  using namespace detail;
  check.that(!drops(0) || keys_left(seeds_) >= layers_.size(), "the generator was moved from, or has no keys left");
  tape.memory_.reserve_exactly(layout_.tape_size(x.rows()));
  for (Index i = 0; i < depth(); ++i) {
    if (drops(i)) mask_.reserve_exactly(x.rows() * ceil_div(layer(i).outputs(), mask_word_bits));
    training_step(i, out, tape).allocate(context_of(i, context));
  }
}

template <class T>
void Mlp<T>::run_training(MatrixView<const T> x, MatrixView<T> out, Tape& tape, const Context& context) {
  using namespace detail;
  const FlushSubnormals flush;
  const Index rows = x.rows();
  tape.memory_.resize_for_overwrite(layout_.tape_size(rows));
  // The linear activation copies x to the tape, on the context's threads.
  run_activate(Activation::linear, x, layout_.in_tape(tape.memory_.data(), rows, 0).values, context_of(0, context));
  for (Index i = 0; i < depth(); ++i) {
    const Context its_context = context_of(i, context);
    if (drops(i)) {
      const Index cols = layer(i).outputs();
      mask_.resize_for_overwrite(rows * ceil_div(cols, mask_word_bits));
      mask_.zero();
      const MaskRule rule = mask_rule({"Mlp"}, {.rate = options_.dropout, .key = seeds_.next()}, rows, cols);
      draw_stored_mask(rule, rows, cols, mask_.data(), its_context);
    }
    training_step(i, out, tape).run(its_context);
  }
  tape.filled_under_ = Snapshot{.token = token_, .version = weights_version()};
  tape.rows_ = rows;
}

template <class T>
detail::DenseForward<T> Mlp<T>::evaluation_step(Index i, MatrixView<const T> x, MatrixView<T> out) {
  const auto between = [&](Index level) { return layout_.in_scratch(scratch_.data(), x.rows(), level); };
  const Output output{.activation = is_last(i) ? options_.last_activation : options_.activation,
                      .values = is_last(i) ? out : between(i + 1)};
  return {i == 0 ? x : between(i), layer(i).kernel_.value(), detail::value_of(layer(i).bias_), output};
}

template <class T>
void Mlp<T>::run_evaluation(MatrixView<const T> x, MatrixView<T> out, const Context& context) {
  using namespace detail;
  // Each block packs the weights again. This many rows repay that, on many threads too.
  constexpr Index most_rows = 4096;
  const Index blocks = ceil_div(x.rows(), most_rows);
  const auto for_each_step = [&](const auto& visit) {
    for (Index block = 0; block < blocks; ++block) {
      const Range rows = split(x.rows(), blocks, block);
      const MatrixView<const T> from(row_data(x, rows.begin), rows.size(), x.cols(), x.row_stride());
      const MatrixView<T> to(row_data(out, rows.begin), rows.size(), out.cols(), out.row_stride());
      for (Index i = 0; i < depth(); ++i) visit(evaluation_step(i, from, to), context_of(i, context));
    }
  };
  scratch_.resize_for_overwrite(layout_.scratch_size(std::min(x.rows(), most_rows)));
  for_each_step([](const DenseForward<T>& step, const Context& its_context) { step.allocate(its_context); });
  const FlushSubnormals flush;
  for_each_step([](const DenseForward<T>& step, const Context& its_context) { step.run(its_context); });
}

/// The arguments of layer i's backward. It may throw in prepare_backward, and then no more in run_backward.
template <class T>
detail::DenseGradients<T> Mlp<T>::gradients_of(Index i, MatrixView<const T> d_out, MatrixView<T> d_x, Tape& tape) {
  const auto between = [&](Index level) { return layout_.in_scratch(scratch_.data(), tape.rows_, level); };
  const bool takes_d_out = is_last(i) && options_.last_activation == Activation::linear;
  return {.before = layout_.in_tape(tape.memory_.data(), tape.rows_, i),
          .kernel = layer(i).kernel_.value(),
          .d_sums = takes_d_out ? d_out : between(i + 1),
          .d_kernel = detail::prepare_grad(layer(i).kernel_),
          .d_bias = detail::prepare_grad(layer(i).bias_),
          .d_x = i == first_to_differentiate(d_x) ? d_x : between(i)};
}

template <class T>
void Mlp<T>::prepare_backward(MatrixView<const T> d_out, MatrixView<T> d_x, Tape& tape, const Context& context) {
  using namespace detail;
  const Check check{"Mlp", "backward"};
  check.that(training() || !tape.evaluated_since_,
             "the last forward was an evaluation, which keeps no tape: call set_training(true) before it");
  check.that(!tape.empty(), "the tape is empty or used up: each backward needs a forward in training");
  check.that(tape.filled_under_.token == token_, "the tape was filled by another Mlp");
  check.that(tape.filled_under_.version == weights_version(),
             "the weights have changed since forward; call backward before the optimizer's step");
  check.required("d_out", d_out, tape.rows_, outputs());
  check.shape("d_x", d_x, tape.rows_, inputs());
  scratch_.resize_for_overwrite(layout_.scratch_size(tape.rows_));
  for (Index i = first_to_differentiate(d_x); i < depth(); ++i) {
    const Context its_context = context_of(i, context);
    check_context(check.function, its_context);
    const DenseGradients<T> step = gradients_of(i, d_out, d_x, tape);
    check.apart({{"d_x", d_x}, {"the gradient", step.d_kernel}, {"the gradient", step.d_bias}},
                {{"d_out", d_out}, {"the weights", step.kernel}, {"the bias", value_of(layer(i).bias_)}});
    DenseBackward<T>(step).allocate(its_context);
  }
}

template <class T>
void Mlp<T>::run_backward(MatrixView<const T> d_out, MatrixView<T> d_x, Tape& tape, const Context& context) {
  using namespace detail;
  const FlushSubnormals flush;
  const Index first = first_to_differentiate(d_x);
  const MatrixView<const T> last_slopes = layout_.in_tape(tape.memory_.data(), tape.rows_, depth()).slopes;
  if (last_slopes.given() && first < depth()) {
    activation_backward_pass<Kept::slopes>(options_.last_activation, last_slopes, d_out,
                                           layout_.in_scratch(scratch_.data(), tape.rows_, depth()),
                                           context_of(depth() - 1, context));
  }
  for (Index i = depth() - 1; i >= first; --i) {
    DenseBackward<T>(gradients_of(i, d_out, d_x, tape)).run(context_of(i, context));
    mark_gradient_received(layer(i).kernel_);
    mark_gradient_received(layer(i).bias_);
  }
  tape.clear();
}

template <class T>
TRAINKERN_DETAIL_COLD void Mlp<T>::name_for_torch(detail::TorchNames& names, const detail::TorchPlace& /*place*/) {
  const Index usual_stride = options_.dropout > 0 ? 3 : 2;
  const Index stride = options_.torch_stride > 0 ? options_.torch_stride : usual_stride;
  for (Index i = 0; i < depth(); ++i) names.add_part(layer(i), {.prefix = std::to_string(i * stride) + "."});
}

TRAINKERN_DETAIL_PRECOMPILED(class Mlp<float>);

}  // namespace trainkern
