#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <utility>

#include "trainkern/layers/initializers.hpp"
#include "trainkern/layers/parameters.hpp"
#include "trainkern/layers/recurrent/calls.hpp"
#include "trainkern/layers/recurrent/carried_state.hpp"
#include "trainkern/layers/recurrent/packed_version.hpp"
#include "trainkern/layers/torch_layer.hpp"
#include "trainkern/rnn/gru.hpp"
#include "trainkern/rnn/lstm.hpp"
#include "trainkern/rnn/mask_cache.hpp"

namespace trainkern {

/// A cell with its parameters, masks and tape: an Lstm or a Gru. See calls.hpp for forward and backward.
template <class Cell>
class RecurrentLayer
    : public Module,
      public detail::RecurrentCalls<RecurrentLayer<Cell>, typename Cell::Scalar, RnnTape<typename Cell::Scalar>>,
      public detail::TorchLayer,
      private detail::WeightOwner {
  using T = typename Cell::Scalar;
  using C = Compute<T>;

 public:
  using Scalar = T;
  using Tape = RnnTape<T>;
  static constexpr bool has_c = Cell::has_c;

  /// Initialises as Keras does: a Glorot kernel, an orthogonal recurrent kernel, and biases of zero but for
  /// an LSTM's forget gate. Throws Error on a size below 1 or on options that the cell or the masks refuse.
  RecurrentLayer(Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options = {});
  ~RecurrentLayer() override;

  /// Makes a stateful layer's next call start from zeros, with any batch size.
  void reset_state() { carried_.reset(); }

  /// The cell, with the present weights packed for the context's instruction set. Threads may share it.
  ///
  /// Once the weights change, its calls throw Error until this or forward has packed them again.
  [[nodiscard]] const Cell& cell(const Context& context = {});

  /// Laid out as in RnnWeights. The biases throw Error where the options leave them out.
  [[nodiscard]] Parameter<C>& kernel() { return kernel_; }
  [[nodiscard]] Parameter<C>& recurrent_kernel() { return recurrent_kernel_; }
  [[nodiscard]] Parameter<C>& bias() { return detail::present(bias_, layer_name, "bias"); }
  [[nodiscard]] Parameter<C>& recurrent_bias() {
    return detail::present(recurrent_bias_, layer_name, "recurrent_bias");
  }
  [[nodiscard]] const Parameter<C>& kernel() const { return kernel_; }
  [[nodiscard]] const Parameter<C>& recurrent_kernel() const { return recurrent_kernel_; }
  [[nodiscard]] const Parameter<C>& bias() const { return detail::present(bias_, layer_name, "bias"); }
  [[nodiscard]] const Parameter<C>& recurrent_bias() const {
    return detail::present(recurrent_bias_, layer_name, "recurrent_bias");
  }

  /// The source of the masks. Resuming an earlier state of it repeats them.
  [[nodiscard]] SeedGenerator& seeds() { return masks_.seeds(); }

  [[nodiscard]] Index inputs() const { return cell_.inputs(); }
  [[nodiscard]] Index units() const { return cell_.units(); }
  [[nodiscard]] Index outputs() const { return units(); }
  [[nodiscard]] Index state_size() const { return units(); }
  [[nodiscard]] const RecurrentOptions& options() const { return options_; }

 private:
  friend class detail::RecurrentCalls<RecurrentLayer, T, Tape>;
  friend Bidirectional<RecurrentLayer>;
  friend Stacked<RecurrentLayer>;

  static constexpr const char* layer_name = has_c ? "Lstm" : "Gru";

  [[nodiscard]] Index width() const { return Cell::gates * units(); }
  [[nodiscard]] std::span<Parameter<C>* const> weights() const { return {weights_.data(), weight_count_}; }
  [[nodiscard]] bool weights_changed() const final { return !packed_.has_values_of(weights()); }

  /// A final state that is needed in more than one place goes through the layer's own memory.
  [[nodiscard]] bool stages_state(const RecurrentForward<T>& a) const { return options_.stateful || a.last.given(); }

  void prepare_forward(const RecurrentForward<T>& a, Tape& tape, const Context& context);
  void run_forward(const RecurrentForward<T>& a, Tape& tape, const Context& context);
  void prepare_backward(const RecurrentBackward<T>& a, Tape& tape, const Context& context);
  void run_backward(const RecurrentBackward<T>& a, Tape& tape, const Context& context);

  RnnForward<T> cell_call(const RecurrentForward<T>& a);
  RnnBackward<T> cell_call(const RecurrentBackward<T>& a);
  SequenceView<const bool> resets_for(const SequenceView<const bool>& starts);
  RnnWeights<C> gradients();

  void save_state(StateWriter& writer) const override;
  void load_state(StateReader& reader) override;
  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& place) override;

  RecurrentOptions options_;
  Cell cell_;
  RnnMaskCache masks_;
  Parameter<C> kernel_, recurrent_kernel_;
  std::optional<Parameter<C>> bias_, recurrent_bias_;
  std::array<Parameter<C>*, 4> weights_{&kernel_, &recurrent_kernel_};  // in the order of RnnWeights
  std::size_t weight_count_ = 2;
  detail::PackedVersion<C> packed_;

  detail::CarriedState<T> carried_;
  detail::ViewBuffer<C> final_state_;  // or its gradient
  detail::ViewBuffer<bool> resets_;
  std::array<detail::ViewBuffer<C>, 4> sinks_;
};

/// A long short-term memory layer, of float, double or Eigen::bfloat16.
template <class T>
using Lstm = RecurrentLayer<LstmCell<T>>;

/// A gated recurrent unit layer. It is as Lstm, without c.
template <class T>
using Gru = RecurrentLayer<GruCell<T>>;

template <class Cell>
TRAINKERN_DETAIL_NOINLINE RecurrentLayer<Cell>::RecurrentLayer(Index inputs, Index units, SeedGenerator seeds,
                                                               const RecurrentOptions& options)
    : options_(options),
      cell_(inputs, units,
            {.activation = options.activation,
             .recurrent_activation = options.recurrent_activation,
             .reset_after = options.reset_after,
             .reverse = options.reverse,
             .padded_output = options.padded_output,
             .backend = options.backend}),
      masks_({.dropout = options.dropout,
              .recurrent_dropout = options.recurrent_dropout,
              .mask_count = options.mask_count,
              .shared_by_batch = options.shared_by_batch},
             std::move(seeds)),
      kernel_(*this, "kernel", inputs, width()),
      recurrent_kernel_(*this, "recurrent_kernel", units, width()),
      carried_(units, has_c) {
  const detail::Check check{layer_name};
  check.that(options.mask_count == 1 || options.mask_count == Cell::gates, "mask_count is ", options.mask_count,
             ", but must be 1, or ", Cell::gates, " for one a gate");
  cell_.snapshot_.owner = this;
  glorot_uniform(kernel_, masks_.seeds().next());
  orthogonal(recurrent_kernel_, masks_.seeds().next());
  if (!options.use_bias) return;
  weights_[weight_count_++] = &bias_.emplace(*this, "bias", width());
  if (!has_c && options.reset_after)
    weights_[weight_count_++] = &recurrent_bias_.emplace(*this, "recurrent_bias", width());
  if (has_c && options.unit_forget_bias) {
    const auto bias = bias_->edit();
    std::fill_n(bias.data() + units, units, C{1});
  }
}

template <class Cell>
TRAINKERN_DETAIL_NOINLINE RecurrentLayer<Cell>::~RecurrentLayer() = default;

template <class Cell>
const Cell& RecurrentLayer<Cell>::cell(const Context& context) {
  const bool is_packed = cell_.isa_ == context.isa && packed_.has_version_of(weights()) && cell_.snapshot_.is_current();
  if (is_packed) return cell_;
  packed_.update(weights(), [&] {
    cell_.set_weights({.kernel = kernel_.value(),
                       .recurrent_kernel = recurrent_kernel_.value(),
                       .bias = detail::value_of(bias_),
                       .recurrent_bias = detail::value_of(recurrent_bias_)},
                      context);
  });
  return cell_;
}

template <class Cell>
void RecurrentLayer<Cell>::prepare_forward(const RecurrentForward<T>& a, Tape& tape, const Context& context) {
  const detail::Check check{layer_name, "forward"};
  detail::check_context(check.function, context);
  detail::check_layer_call(check, *this, a);
  if (options_.stateful) carried_.prepare(check, a);
  RnnForward<T> call = cell_call(a);
  if (call.training) {
    call.input_masks = masks_.blanks(masks_.input_, a.x.batch(), inputs());
    call.recurrent_masks = masks_.blanks(masks_.recurrent_, a.x.batch(), units());
  }
  cell(context).prepare_forward(call, tape, context);
}

template <class Cell>
void RecurrentLayer<Cell>::run_forward(const RecurrentForward<T>& a, Tape& tape, const Context& context) {
  RnnForward<T> call = cell_call(a);
  const auto scope = masks_.sequence();
  if (call.training) {
    call.input_masks = masks_.input_masks(a.x.batch(), inputs());
    call.recurrent_masks = masks_.recurrent_masks(a.x.batch(), units());
  }
  cell_.run_forward(call, tape, context);
  if (!stages_state(a)) return;
  detail::copy_elements(call.h, a.last);
  detail::copy_elements(call.h, a.h);
  detail::copy_elements(call.c, a.c);
  if (options_.stateful) carried_.keep(final_state_.matrix(a.x.batch(), carried_.width()), a.x);
}

template <class Cell>
void RecurrentLayer<Cell>::prepare_backward(const RecurrentBackward<T>& a, Tape& tape, const Context& context) {
  const detail::Check check{layer_name, "backward"};
  check.that(!tape.empty(), detail::tape_not_filled);
  check.that(!weights_changed(), detail::changed_since_forward);
  detail::check_layer_call(check, *this, a, tape.steps(), tape.batch());
  cell_.prepare_backward(cell_call(a), tape, context);
}

template <class Cell>
void RecurrentLayer<Cell>::run_backward(const RecurrentBackward<T>& a, Tape& tape, const Context& context) {
  using detail::one_step;
  if (a.d_last.given()) {
    // `last` is the final h, so their gradients add up.
    const MatrixView<C> sum = final_state_.matrix(tape.batch(), units());
    detail::copy_elements(a.d_last, sum);
    if (a.d_h.given()) detail::map_elements(std::plus<>(), one_step(sum), one_step(sum), one_step(a.d_h));
  }
  cell_.run_backward(cell_call(a), tape, context);
  // Even a batch of padding alone gives the weights a gradient, of zeros.
  for (Parameter<C>* weight : weights()) detail::mark_gradient_received(*weight);
}

/// Without the masks.
template <class Cell>
RnnForward<typename Cell::Scalar> RecurrentLayer<Cell>::cell_call(const RecurrentForward<T>& a) {
  RnnForward<T> call{.x = a.x,
                     .y = a.y,
                     .h0 = a.h0,
                     .c0 = a.c0,
                     .h = a.h,
                     .c = a.c,
                     .lengths = a.lengths,
                     .valid = a.valid,
                     .reset = resets_for(a.starts),
                     .training = a.training && training()};
  if (!stages_state(a)) return call;
  const MatrixView<C> start = carried_.start_for(a.x.batch());
  if (!a.h0.given()) call.h0 = carried_.h_of(start);
  if (!a.c0.given()) call.c0 = carried_.c_of(start);
  const MatrixView<C> end = final_state_.matrix(a.x.batch(), carried_.width());
  call.h = carried_.h_of(end);
  call.c = carried_.c_of(end);
  return call;
}

template <class Cell>
RnnBackward<typename Cell::Scalar> RecurrentLayer<Cell>::cell_call(const RecurrentBackward<T>& a) {
  RnnBackward<T> call{
      .d_y = a.d_y, .d_x = a.d_x, .d_h = a.d_h, .d_c = a.d_c, .d_h0 = a.d_h0, .d_c0 = a.d_c0, .d_weights = gradients()};
  if (a.d_last.given()) call.d_h = final_state_.matrix(a.d_last.rows(), units());
  return call;
}

/// Read backwards, a sequence begins one step before the next one starts.
template <class Cell>
SequenceView<const bool> RecurrentLayer<Cell>::resets_for(const SequenceView<const bool>& starts) {
  if (!options_.reverse || !starts.given()) return starts;
  const SequenceView<bool> resets = resets_.sequence(starts.steps(), starts.batch(), 1);
  for (Index t = 0; t < starts.steps(); ++t) {
    for (Index sample = 0; sample < starts.batch(); ++sample)
      resets(t, sample, 0) = t + 1 < starts.steps() && starts(t + 1, sample, 0);
  }
  return resets;
}

/// The cell makes all of the weights' gradients or none, so that of a frozen one goes to a sink.
template <class Cell>
RnnWeights<Compute<typename Cell::Scalar>> RecurrentLayer<Cell>::gradients() {
  bool any_learns = false;
  for (const Parameter<C>* weight : weights()) any_learns = any_learns || weight->trainable();
  if (!any_learns) return {};
  std::array<MatrixView<C>, 4> views;
  for (std::size_t i = 0; i < weight_count_; ++i) {
    views[i] = detail::prepare_grad(*weights_[i]);
    if (views[i].given()) continue;
    views[i] = sinks_[i].matrix(weights_[i]->rows(), weights_[i]->cols());
    std::fill_n(views[i].data(), views[i].size(), C{0});
  }
  return {.kernel = views[0], .recurrent_kernel = views[1], .bias = views[2], .recurrent_bias = views[3]};
}

template <class Cell>
TRAINKERN_DETAIL_COLD void RecurrentLayer<Cell>::save_state(StateWriter& writer) const {
  writer.write_generator("seeds", masks_.seeds());
  if (options_.stateful) carried_.save(writer);
}

template <class Cell>
TRAINKERN_DETAIL_COLD void RecurrentLayer<Cell>::load_state(StateReader& reader) {
  reader.read_generator("seeds", masks_.seeds());
  carried_.load(reader, options_.stateful);
}

/// PyTorch keeps the weights transposed, and its GRU has the gates r, z, n where ours has z, r, h.
template <class Cell>
TRAINKERN_DETAIL_COLD void RecurrentLayer<Cell>::name_for_torch(detail::TorchNames& names,
                                                                const detail::TorchPlace& place) {
  const detail::Check& check = names.check;
  check.that(options_.activation == Activation::tanh && options_.recurrent_activation == Activation::sigmoid,
             "PyTorch's layers have only the activations tanh and sigmoid");
  check.that(has_c || options_.reset_after, "reset_after is false, but PyTorch's GRU always resets after");
  check.that(options_.reverse == place.reverse,
             "reverse is set, but PyTorch runs backwards only in a bidirectional layer");
  const detail::TorchLayout layout{.transposed = true, .swapped_block = has_c ? 0 : units()};
  names.add(kernel_, {.name = "weight_ih", .place = &place, .layout = layout});
  names.add(recurrent_kernel_, {.name = "weight_hh", .place = &place, .layout = layout});
  if (bias_)
    names.add(*bias_, {.name = "bias_ih", .addend = has_c ? "bias_hh" : "", .place = &place, .layout = layout});
  if (recurrent_bias_) names.add(*recurrent_bias_, {.name = "bias_hh", .place = &place, .layout = layout});
}

TRAINKERN_DETAIL_PRECOMPILED(class RecurrentLayer<LstmCell<float>>);
TRAINKERN_DETAIL_PRECOMPILED(class RecurrentLayer<GruCell<float>>);

}  // namespace trainkern
