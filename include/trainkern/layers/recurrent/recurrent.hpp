#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "trainkern/layers/initializers.hpp"
#include "trainkern/layers/recurrent/arguments.hpp"
#include "trainkern/layers/recurrent/carried_state.hpp"
#include "trainkern/layers/recurrent/slices.hpp"
#include "trainkern/rnn.hpp"
#include "trainkern/tracking.hpp"

namespace trainkern {
namespace detail {

/// A cell with its parameters, masks and tape: the whole of Lstm and Gru.
template <class T, class Cell>
class RecurrentLayer : public Module {
  using C = Compute<T>;

 public:
  using Scalar = T;
  using Tape = RnnTape<T>;
  static constexpr bool has_c = Cell::has_c;

  /// Initialises as Keras does: a Glorot kernel, an orthogonal recurrent kernel, and biases of zero but for
  /// an LSTM's forget gate. Throws Error on a size below 1 or on options that the cell or the masks refuse.
  RecurrentLayer(Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options = {})
      : options_(options),
        cell_(inputs, units,
              {options.activation, options.recurrent_activation, options.reset_after, options.reverse,
               options.padded_output, options.backend}),
        masks_({options.dropout, options.recurrent_dropout, options.mask_count}, std::move(seeds)),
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
    if (has_c && options.unit_forget_bias) std::fill_n(bias_->edit().data() + units, units, T{1});
  }

  /// Runs over a sequence, with new masks if training, and keeps what backward needs in the layer's tape.
  ///
  /// Throws Error on a wrong shape, an overlap or a bad length. Then nothing is written, drawn or carried.
  void forward(const RecurrentForward<T>& arguments, const Context& context = {}) {
    forward(arguments, tape_, context);
  }

  /// The same with the caller's tape, for a layer that runs more than once before backward.
  void forward(const RecurrentForward<T>& arguments, Tape& tape, const Context& context = {}) {
    const Check check{has_c ? "Lstm::forward" : "Gru::forward"};
    check_context(check.function, context);
    check_layer_call(check, *this, arguments);
    const auto& [x, y, last, h0, c0, h, c, lengths, valid, starts, training] = arguments;

    RnnForward<T> call;
    call.x = x;
    call.y = y;
    call.h0 = carried_h_.initial(h0);
    call.c0 = carried_c_.initial(c0);
    call.h = options_.stateful || last.given() ? h_.matrix(x.batch(), units()) : h;
    call.c = options_.stateful && has_c ? c_.matrix(x.batch(), units()) : c;
    call.lengths = lengths;
    call.valid = valid;
    call.reset = resets_for(starts);
    call.training = training;
    run_with_masks(call, tape, context);

    copy_elements(call.h, last);
    if (call.h.data() != h.data()) copy_elements(call.h, h);
    if (call.c.data() != c.data()) copy_elements(call.c, c);
    if (options_.stateful) carried_h_.keep(call.h);
    if (options_.stateful && has_c) carried_c_.keep(call.c);
  }

  /// Adds to the gradients of the parameters that are not frozen, and uses up the tape.
  ///
  /// Throws Error, with nothing changed, on a wrong shape, an overlap, a tape that holds no training call of
  /// this layer, or weights that have changed since that call.
  void backward(const RecurrentBackward<T>& arguments, const Context& context = {}) {
    backward(arguments, tape_, context);
  }

  void backward(const RecurrentBackward<T>& arguments, Tape& tape, const Context& context = {}) {
    const Check check{has_c ? "Lstm::backward" : "Gru::backward"};
    check.that(!tape.empty(), tape_not_filled);
    check.that(!packed_ || packed_->version == weights_version(), weights_changed);
    check_layer_call(check, *this, arguments, tape.steps(), tape.batch());
    const auto& [d_y, d_last, d_x, d_h, d_c, d_h0, d_c0] = arguments;

    MatrixView<const C> d_final = d_last.given() ? d_last : d_h;
    if (d_last.given() && d_h.given()) {
      const MatrixView<C> sum = h_.matrix(d_h.rows(), units());
      map_elements(
          one_step(sum), [](C a, C b) { return a + b; }, one_step(d_last), one_step(d_h));
      d_final = sum;
    }
    cell_.backward({d_y, d_x, d_final, d_c, d_h0, d_c0, gradients()}, tape, context);
  }

  /// Makes a stateful layer's next call start from zeros, with any batch size.
  void reset_state() {
    carried_h_.reset();
    carried_c_.reset();
  }

  /// The cell, with the present weights packed for the context's instruction set. Threads may share it.
  [[nodiscard]] const Cell& cell(const Context& context = {}) {
    const Packing wanted{weights_version(), context.isa};
    if (packed_ != wanted) {
      cell_.set_weights({kernel_.value(), recurrent_kernel_.value(), value_of(bias_), value_of(recurrent_bias_)},
                        context);
      packed_ = wanted;
    }
    return cell_;
  }

  /// Laid out as in RnnWeights. The biases throw Error where the options leave them out.
  [[nodiscard]] Parameter<T>& kernel() { return kernel_; }
  [[nodiscard]] Parameter<T>& recurrent_kernel() { return recurrent_kernel_; }
  [[nodiscard]] Parameter<T>& bias() { return present(bias_, "bias"); }
  [[nodiscard]] Parameter<T>& recurrent_bias() { return present(recurrent_bias_, "recurrent_bias"); }
  [[nodiscard]] const Parameter<T>& kernel() const { return kernel_; }
  [[nodiscard]] const Parameter<T>& recurrent_kernel() const { return recurrent_kernel_; }
  [[nodiscard]] const Parameter<T>& bias() const { return present(bias_, "bias"); }
  [[nodiscard]] const Parameter<T>& recurrent_bias() const { return present(recurrent_bias_, "recurrent_bias"); }

  /// The source of the masks. Resuming an earlier state of it repeats them.
  [[nodiscard]] SeedGenerator& seeds() { return masks_.seeds(); }

  [[nodiscard]] Index inputs() const { return cell_.inputs(); }
  [[nodiscard]] Index units() const { return cell_.units(); }
  [[nodiscard]] Index outputs() const { return units(); }
  [[nodiscard]] Index state_size() const { return units(); }
  [[nodiscard]] const RecurrentOptions& options() const { return options_; }

 private:
  friend struct LayerAccess;

  struct Packing {
    std::uint64_t version;
    Isa isa;
    bool operator==(const Packing&) const = default;
  };

  [[nodiscard]] Index width() const { return Cell::gates * units(); }

  /// Versions only rise, so their sum changes whenever one does.
  [[nodiscard]] std::uint64_t weights_version() const {
    return kernel_.version() + recurrent_kernel_.version() + (bias_ ? bias_->version() : 0) +
           (recurrent_bias_ ? recurrent_bias_->version() : 0);
  }

  void check_carried(const Check& check, const RecurrentForward<T>& arguments) const {
    carried_h_.check_batch(check, arguments.h0, arguments.x.batch());
    carried_c_.check_batch(check, arguments.c0, arguments.x.batch());
  }

  template <class Optional>
  static auto& present(Optional& parameter, const char* name) {
    if (!parameter) fail(has_c ? "Lstm" : "Gru", "with these options the layer has no ", name);
    return *parameter;
  }

  static VectorView<const T> value_of(const std::optional<Parameter<T>>& parameter) {
    return parameter ? parameter->value().row(0) : VectorView<const T>();
  }

  /// Read backwards, a sequence begins one step before the next one starts.
  SequenceView<const bool> resets_for(const SequenceView<const bool>& starts) {
    if (!options_.reverse || !starts.given()) return starts;
    const SequenceView<bool> resets = resets_.sequence(starts.steps(), starts.batch(), 1);
    for (Index t = 0; t < starts.steps(); ++t) {
      for (Index sample = 0; sample < starts.batch(); ++sample)
        resets(t, sample, 0) = t + 1 < starts.steps() && starts(t + 1, sample, 0);
    }
    return resets;
  }

  void run_with_masks(RnnForward<T>& call, Tape& tape, const Context& context) {
    const RandomKey before = masks_.seeds().state();
    try {
      const auto scope = masks_.sequence();
      if (call.training) {
        call.input_masks = masks_.input_masks(call.x.batch(), inputs());
        call.recurrent_masks = masks_.recurrent_masks(call.x.batch(), units());
      }
      cell(context).forward(call, tape, context);
    } catch (...) {
      masks_.seeds().resume(before);
      throw;
    }
  }

  /// The cell makes all of the weights' gradients or none, so with some frozen, theirs go to a sink.
  RnnWeights<C> gradients() {
    const std::array parameters{&kernel_, &recurrent_kernel_, bias_ ? &*bias_ : nullptr,
                                recurrent_bias_ ? &*recurrent_bias_ : nullptr};
    const auto learns = [](const Parameter<T>* parameter) { return parameter && parameter->trainable(); };
    if (std::none_of(parameters.begin(), parameters.end(), learns)) return {};
    std::array<MatrixView<C>, 4> views;
    for (std::size_t i = 0; i < views.size(); ++i) {
      if (learns(parameters[i])) {
        views[i] = parameters[i]->grad();
      } else if (parameters[i]) {
        views[i] = sinks_[i].matrix(parameters[i]->rows(), width());
        std::fill_n(views[i].data(), views[i].size(), C{0});
      }
    }
    return {views[0], views[1], views[2], views[3]};
  }

  void save_state(StateWriter& writer) const override {
    writer.write_generator("seeds", masks_.seeds());
    if (options_.stateful) carried_h_.save(writer, "h");
    if (options_.stateful && has_c) carried_c_.save(writer, "c");
  }

  void load_state(StateReader& reader) override {
    reader.read_generator("seeds", masks_.seeds());
    if (options_.stateful) carried_h_.load(reader, "h");
    if (options_.stateful && has_c) carried_c_.load(reader, "c");
  }

  RecurrentOptions options_;
  Cell cell_;
  RnnMaskCache masks_;
  Parameter<T> kernel_, recurrent_kernel_;
  std::optional<Parameter<T>> bias_, recurrent_bias_;
  std::optional<Packing> packed_;
  Tape tape_;

  CarriedState<C> carried_h_, carried_c_;
  ViewBuffer<C> h_, c_;
  ViewBuffer<bool> resets_;
  std::array<ViewBuffer<C>, 4> sinks_;
};

}  // namespace detail

/// A long short-term memory layer, of float or double. Its members are those of detail::RecurrentLayer.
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
