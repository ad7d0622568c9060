#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "trainkern/layers/initializers.hpp"
#include "trainkern/layers/parameters.hpp"
#include "trainkern/layers/recurrent/calls.hpp"
#include "trainkern/layers/recurrent/carried_state.hpp"
#include "trainkern/layers/recurrent/slices.hpp"
#include "trainkern/layers/torch_layer.hpp"
#include "trainkern/module/parameter.hpp"
#include "trainkern/rnn/gru.hpp"
#include "trainkern/rnn/lstm.hpp"
#include "trainkern/rnn/mask_cache.hpp"

namespace trainkern {
namespace detail {

/// A cell with its parameters, masks and tape: the whole of Lstm and Gru. See calls.hpp for forward and backward.
template <class T, class Cell>
class RecurrentLayer : public Module, public RecurrentCalls<RecurrentLayer<T, Cell>, T, RnnTape<T>>, public TorchLayer {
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
  void reset_state() {
    carried_h_.reset();
    carried_c_.reset();
  }

  /// The cell, with the present weights packed for the context's instruction set. Threads may share it.
  [[nodiscard]] const Cell& cell(const Context& context = {});

  /// Laid out as in RnnWeights. The biases throw Error where the options leave them out.
  [[nodiscard]] Parameter<C>& kernel() { return kernel_; }
  [[nodiscard]] Parameter<C>& recurrent_kernel() { return recurrent_kernel_; }
  [[nodiscard]] Parameter<C>& bias() { return present(bias_, layer_name, "bias"); }
  [[nodiscard]] Parameter<C>& recurrent_bias() { return present(recurrent_bias_, layer_name, "recurrent_bias"); }
  [[nodiscard]] const Parameter<C>& kernel() const { return kernel_; }
  [[nodiscard]] const Parameter<C>& recurrent_kernel() const { return recurrent_kernel_; }
  [[nodiscard]] const Parameter<C>& bias() const { return present(bias_, layer_name, "bias"); }
  [[nodiscard]] const Parameter<C>& recurrent_bias() const {
    return present(recurrent_bias_, layer_name, "recurrent_bias");
  }

  /// The source of the masks. Resuming an earlier state of it repeats them.
  [[nodiscard]] SeedGenerator& seeds() { return masks_.seeds(); }

  [[nodiscard]] Index inputs() const { return cell_.inputs(); }
  [[nodiscard]] Index units() const { return cell_.units(); }
  [[nodiscard]] Index outputs() const { return units(); }
  [[nodiscard]] Index state_size() const { return units(); }
  [[nodiscard]] const RecurrentOptions& options() const { return options_; }

 private:
  friend struct LayerAccess;

  /// Which weights the cell holds, and for which instruction set.
  struct Packing {
    bool done = false;
    std::uint64_t version = 0;
    Isa isa = Isa::portable;
    bool operator==(const Packing&) const = default;
  };

  [[nodiscard]] Index width() const { return Cell::gates * units(); }

  std::array<Parameter<C>*, 4> parameters_or_null() {
    return {&kernel_, &recurrent_kernel_, bias_ ? &*bias_ : nullptr, recurrent_bias_ ? &*recurrent_bias_ : nullptr};
  }

  /// Versions only rise, so their sum changes whenever one does.
  [[nodiscard]] std::uint64_t weights_version() const {
    return kernel_.version() + recurrent_kernel_.version() + (bias_ ? bias_->version() : 0) +
           (recurrent_bias_ ? recurrent_bias_->version() : 0);
  }

  [[nodiscard]] bool all_in_training() const { return training(); }

  static constexpr std::string_view layer_name = has_c ? "Lstm" : "Gru";

  SequenceView<const bool> resets_for(const SequenceView<const bool>& starts);
  void forward_in(Phase phase, const RecurrentForward<T>& arguments, Tape& tape, const Context& context);
  void backward_in(Phase phase, const RecurrentBackward<T>& arguments, Tape& tape, const Context& context);
  void rehearse_cell(RnnForward<T>& call, Tape& tape, const Context& context);
  void run_cell(RnnForward<T>& call, Tape& tape, const Context& context);
  RnnWeights<C> gradients();
  MatrixView<C> gradient_of(Parameter<C>& parameter, ViewBuffer<C>& sink);
  void save_state(StateWriter& writer) const override;
  void load_state(StateReader& reader) override;
  void name_for_torch(TorchNames& names, const TorchPlace& place) override;

  RecurrentOptions options_;
  Cell cell_;
  RnnMaskCache masks_;
  Parameter<C> kernel_, recurrent_kernel_;
  std::optional<Parameter<C>> bias_, recurrent_bias_;
  Packing packed_;

  CarriedState<C> carried_h_, carried_c_;
  ViewBuffer<C> h_, c_;
  ViewBuffer<bool> resets_;
  std::array<ViewBuffer<C>, 4> sinks_;
};

template <class T, class Cell>
RecurrentLayer<T, Cell>::RecurrentLayer(Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options)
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
      carried_h_(units),
      carried_c_(units) {
  const Check check{has_c ? "Lstm" : "Gru"};
  check.that(options.mask_count == 1 || options.mask_count == Cell::gates, "mask_count is ", options.mask_count,
             ", but must be 1, or ", Cell::gates, " for one a gate");
  glorot_uniform(kernel_, masks_.seeds().next());
  orthogonal(recurrent_kernel_, masks_.seeds().next());
  if (!options.use_bias) return;
  bias_.emplace(*this, "bias", width());
  if (!has_c && options.reset_after) recurrent_bias_.emplace(*this, "recurrent_bias", width());
  if (has_c && options.unit_forget_bias) std::fill_n(bias_->edit().data() + units, units, C{1});
}

template <class T, class Cell>
RecurrentLayer<T, Cell>::~RecurrentLayer() = default;

template <class T, class Cell>
void RecurrentLayer<T, Cell>::forward_in(Phase phase, const RecurrentForward<T>& arguments, Tape& tape,
                                         const Context& context) {
  const RecurrentForward<T>& a = arguments;
  if (phase == Phase::rehearsal) {
    const Check check{has_c ? "Lstm::forward" : "Gru::forward"};
    check_context(check.function, context);
    check_layer_call(check, *this, a);
    carried_h_.check_batch(check, a.h0, a.x.batch());
    carried_c_.check_batch(check, a.c0, a.x.batch());
    if (options_.stateful) carried_h_.reserve(a.x.batch());
    if (options_.stateful && has_c) carried_c_.reserve(a.x.batch());
  }

  // A final state that is needed in more than one place goes through the layer's own memory.
  const bool stages_h = options_.stateful || a.last.given();
  const bool stages_c = options_.stateful && has_c;
  RnnForward<T> call{.x = a.x,
                     .y = a.y,
                     .h0 = carried_h_.initial(a.h0),
                     .c0 = carried_c_.initial(a.c0),
                     .h = stages_h ? h_.matrix(a.x.batch(), units()) : a.h,
                     .c = stages_c ? c_.matrix(a.x.batch(), units()) : a.c,
                     .lengths = a.lengths,
                     .valid = a.valid,
                     .reset = resets_for(a.starts),
                     .training = a.training && training()};
  if (phase == Phase::rehearsal) return rehearse_cell(call, tape, context);

  run_cell(call, tape, context);
  copy_elements(call.h, a.last);
  if (stages_h) copy_elements(call.h, a.h);
  if (stages_c) copy_elements(call.c, a.c);
  if (options_.stateful) carried_h_.keep(call.h);
  if (options_.stateful && has_c) carried_c_.keep(call.c);
}

template <class T, class Cell>
void RecurrentLayer<T, Cell>::backward_in(Phase phase, const RecurrentBackward<T>& arguments, Tape& tape,
                                          const Context& context) {
  const RecurrentBackward<T>& a = arguments;
  if (phase == Phase::rehearsal) {
    const Check check{has_c ? "Lstm::backward" : "Gru::backward"};
    check.that(!tape.empty(), tape_not_filled);
    check.that(!packed_.done || packed_.version == weights_version(), weights_changed);
    check_layer_call(check, *this, a, tape.steps(), tape.batch());
  }

  // `last` is the final h, so their gradients add up.
  MatrixView<const C> d_h = a.d_h;
  if (a.d_last.given()) {
    const MatrixView<C> sum = h_.matrix(a.d_last.rows(), units());
    if (phase == Phase::real) copy_elements(a.d_last, sum);
    if (phase == Phase::real && a.d_h.given())
      map_elements(std::plus<>(), one_step(sum), one_step(sum), one_step(a.d_h));
    d_h = sum;
  }
  const RnnBackward<T> call{
      .d_y = a.d_y, .d_x = a.d_x, .d_h = d_h, .d_c = a.d_c, .d_h0 = a.d_h0, .d_c0 = a.d_c0, .d_weights = gradients()};
  cell_.backward_in(phase, call, tape, context);
  if (phase == Phase::rehearsal) return;

  // Even a batch of padding alone gives the weights a gradient, of zeros.
  for (Parameter<C>* parameter : parameters_or_null()) {
    if (parameter != nullptr && parameter->trainable()) parameter->grad()(0, 0) += 0;
  }
}

template <class T, class Cell>
const Cell& RecurrentLayer<T, Cell>::cell(const Context& context) {
  const Packing wanted{.done = true, .version = weights_version(), .isa = context.isa};
  if (packed_ == wanted) return cell_;
  const RnnWeights<const C> weights{.kernel = kernel_.value(),
                                    .recurrent_kernel = recurrent_kernel_.value(),
                                    .bias = value_of(bias_),
                                    .recurrent_bias = value_of(recurrent_bias_)};
  cell_.set_weights(weights, context);
  packed_ = wanted;
  return cell_;
}

/// Read backwards, a sequence begins one step before the next one starts.
template <class T, class Cell>
SequenceView<const bool> RecurrentLayer<T, Cell>::resets_for(const SequenceView<const bool>& starts) {
  if (!options_.reverse || !starts.given()) return starts;
  const SequenceView<bool> resets = resets_.sequence(starts.steps(), starts.batch(), 1);
  for (Index t = 0; t < starts.steps(); ++t) {
    for (Index sample = 0; sample < starts.batch(); ++sample)
      resets(t, sample, 0) = t + 1 < starts.steps() && starts(t + 1, sample, 0);
  }
  return resets;
}

template <class T, class Cell>
void RecurrentLayer<T, Cell>::rehearse_cell(RnnForward<T>& call, Tape& tape, const Context& context) {
  if (call.training) {
    call.input_masks = masks_.blanks(masks_.input_, call.x.batch(), inputs());
    call.recurrent_masks = masks_.blanks(masks_.recurrent_, call.x.batch(), units());
  }
  cell(context).forward_in(Phase::rehearsal, call, tape, context);
}

template <class T, class Cell>
void RecurrentLayer<T, Cell>::run_cell(RnnForward<T>& call, Tape& tape, const Context& context) {
  const auto scope = masks_.sequence();
  if (call.training) {
    call.input_masks = masks_.input_masks(call.x.batch(), inputs());
    call.recurrent_masks = masks_.recurrent_masks(call.x.batch(), units());
  }
  cell_.forward(call, tape, context);  // the rehearsal has packed it
}

/// The cell makes all of the weights' gradients or none.
template <class T, class Cell>
RnnWeights<Compute<T>> RecurrentLayer<T, Cell>::gradients() {
  bool any_learns = false;
  for (const Parameter<C>* parameter : parameters_or_null())
    any_learns = any_learns || (parameter != nullptr && parameter->trainable());
  if (!any_learns) return {};
  RnnWeights<C> gradients{.kernel = gradient_of(kernel_, sinks_[0]),
                          .recurrent_kernel = gradient_of(recurrent_kernel_, sinks_[1])};
  if (bias_) gradients.bias = gradient_of(*bias_, sinks_[2]);
  if (recurrent_bias_) gradients.recurrent_bias = gradient_of(*recurrent_bias_, sinks_[3]);
  return gradients;
}

/// That of a frozen parameter goes to a sink.
template <class T, class Cell>
TRAINKERN_DETAIL_NOINLINE MatrixView<Compute<T>> RecurrentLayer<T, Cell>::gradient_of(Parameter<Compute<T>>& parameter,
                                                                                      ViewBuffer<C>& sink) {
  if (parameter.trainable()) return parameter.grad();
  const MatrixView<C> unwanted = sink.matrix(parameter.rows(), parameter.cols());
  std::fill_n(unwanted.data(), unwanted.size(), C{0});
  return unwanted;
}

template <class T, class Cell>
TRAINKERN_DETAIL_COLD void RecurrentLayer<T, Cell>::save_state(StateWriter& writer) const {
  writer.write_generator("seeds", masks_.seeds());
  if (options_.stateful) carried_h_.save(writer, "h");
  if (options_.stateful && has_c) carried_c_.save(writer, "c");
}

template <class T, class Cell>
TRAINKERN_DETAIL_COLD void RecurrentLayer<T, Cell>::load_state(StateReader& reader) {
  reader.read_generator("seeds", masks_.seeds());
  if (options_.stateful) carried_h_.load(reader, "h");
  if (options_.stateful && has_c) carried_c_.load(reader, "c");
}

/// PyTorch keeps the weights transposed, and its GRU has the gates r, z, n where ours has z, r, h.
template <class T, class Cell>
TRAINKERN_DETAIL_COLD void RecurrentLayer<T, Cell>::name_for_torch(TorchNames& names, const TorchPlace& place) {
  const Check& check = names.check;
  check.that(options_.activation == Activation::tanh && options_.recurrent_activation == Activation::sigmoid,
             "PyTorch's layers have only the activations tanh and sigmoid");
  check.that(has_c || options_.reset_after, "reset_after is false, but PyTorch's GRU always resets after");
  check.that(options_.reverse == place.reverse,
             "reverse is set, but PyTorch runs backwards only in a bidirectional layer");
  const TorchLayout layout{.transposed = true, .swapped_block = has_c ? 0 : units()};
  names.add(kernel_, {.name = "weight_ih", .place = &place, .layout = layout});
  names.add(recurrent_kernel_, {.name = "weight_hh", .place = &place, .layout = layout});
  if (bias_)
    names.add(*bias_, {.name = "bias_ih", .addend = has_c ? "bias_hh" : "", .place = &place, .layout = layout});
  if (recurrent_bias_) names.add(*recurrent_bias_, {.name = "bias_hh", .place = &place, .layout = layout});
}

TRAINKERN_DETAIL_PRECOMPILED(class RecurrentLayer<float, LstmCell<float>>);
TRAINKERN_DETAIL_PRECOMPILED(class RecurrentLayer<float, GruCell<float>>);

}  // namespace detail

/// A long short-term memory layer, of float, double or Eigen::bfloat16. Its members are those of
/// detail::RecurrentLayer.
template <class T>
class Lstm : public detail::RecurrentLayer<T, LstmCell<T>> {
 public:
  using detail::RecurrentLayer<T, LstmCell<T>>::RecurrentLayer;
};

/// A gated recurrent unit layer. It is as Lstm, without c.
template <class T>
class Gru : public detail::RecurrentLayer<T, GruCell<T>> {
 public:
  using detail::RecurrentLayer<T, GruCell<T>>::RecurrentLayer;
};

}  // namespace trainkern
