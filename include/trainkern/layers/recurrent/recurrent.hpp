#pragma once

#include <algorithm>
#include <concepts>
#include <string_view>
#include <utility>

#include "trainkern/layers/recurrent/calls.hpp"
#include "trainkern/layers/recurrent/carried_state.hpp"
#include "trainkern/layers/recurrent/cell_parameters.hpp"
#include "trainkern/layers/recurrent/layer_masks.hpp"
#include "trainkern/layers/recurrent/packed_version.hpp"
#include "trainkern/rnn/gru.hpp"
#include "trainkern/rnn/lstm.hpp"

namespace trainkern {

/// A cell with its parameters, masks and tape: an Lstm, a Gru or a Recurrent. See calls.hpp for forward and backward.
template <class Cell>
class RecurrentLayer
    : public Module,
      public detail::RecurrentCalls<RecurrentLayer<Cell>, typename Cell::Scalar, RnnTape<typename Cell::Scalar>>,
      public detail::TorchLayer,
      private detail::WeightOwner {
  using T = typename Cell::Scalar;
  using C = Compute<T>;
  /// Whether the cell comes from a CellDefinition, and is not the built-in LSTM or GRU.
  static constexpr bool is_traced = std::same_as<Cell, RecurrentCell<T>>;

 public:
  using Scalar = T;
  using Tape = RnnTape<T>;
  static constexpr bool has_c = Cell::has_c;

  /// An Lstm or a Gru. It starts as in Keras: a Glorot kernel, an orthogonal recurrent kernel, and biases of zero but
  /// for an LSTM's forget gate. Throws Error on a size below 1 or on options that the cell or the masks refuse.
  template <class = void>
  requires(!is_traced)
      RecurrentLayer(Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options = {})
      : RecurrentLayer(Cell(inputs, units, cell_options(options)), std::move(seeds), options) {}

  /// A Recurrent. It has a parameter for each weight that the definition declares, under that name.
  ///
  /// It also throws Error on a mistake in the definition, and on an option that the definition would ignore.
  template <class = void>
  requires is_traced RecurrentLayer(const CellDefinition& definition, Index inputs, Index units, SeedGenerator seeds,
                                    const RecurrentOptions& options = {})
      : RecurrentLayer(Cell(definition, inputs, units, cell_options(options)), std::move(seeds), options) {}

  ~RecurrentLayer() override;

  /// Makes a stateful layer's next call start from zeros, with any batch size.
  void reset_state() { carried_.reset(); }

  /// The cell, with the present weights packed for the context, as set_context completes it. Threads may share it.
  ///
  /// Once the weights change, its calls throw Error until this or forward has packed them again.
  [[nodiscard]] const Cell& cell(const Context& context = {}) { return packed_cell(effective_context(context)); }

  /// The parameter of this name. Throws Error if there is none, as for a bias that the options leave out.
  /// @{
  [[nodiscard]] Parameter<C>& parameter(std::string_view name) { return parameters_.named(layer_name, name); }
  [[nodiscard]] const Parameter<C>& parameter(std::string_view name) const {
    return parameters_.named(layer_name, name);
  }
  /// @}

  /// The parameters of these names. In an Lstm and a Gru they are laid out as in RnnWeights.
  /// @{
  [[nodiscard]] Parameter<C>& kernel() { return parameter("kernel"); }
  [[nodiscard]] Parameter<C>& recurrent_kernel() { return parameter("recurrent_kernel"); }
  [[nodiscard]] Parameter<C>& bias() { return parameter("bias"); }
  [[nodiscard]] Parameter<C>& recurrent_bias() { return parameter("recurrent_bias"); }
  [[nodiscard]] const Parameter<C>& kernel() const { return parameter("kernel"); }
  [[nodiscard]] const Parameter<C>& recurrent_kernel() const { return parameter("recurrent_kernel"); }
  [[nodiscard]] const Parameter<C>& bias() const { return parameter("bias"); }
  [[nodiscard]] const Parameter<C>& recurrent_bias() const { return parameter("recurrent_bias"); }
  /// @}

  /// The source of the masks. Resuming an earlier state of it repeats them.
  [[nodiscard]] SeedGenerator& seeds() { return masks_.seeds; }

  [[nodiscard]] Index inputs() const { return cell_.inputs(); }
  [[nodiscard]] Index units() const { return cell_.units(); }
  [[nodiscard]] Index outputs() const { return cell_.outputs(); }
  [[nodiscard]] Index state_size() const { return cell_.state_size(); }
  [[nodiscard]] Index c_size() const { return cell_.c_size(); }
  [[nodiscard]] const RecurrentOptions& options() const { return options_; }

 private:
  friend class detail::RecurrentCalls<RecurrentLayer, T, Tape>;
  template <class>
  friend class Bidirectional;
  template <class>
  friend class Stacked;

  static constexpr const char* layer_name = Cell::layer_name;

  RecurrentLayer(Cell&& cell, SeedGenerator&& seeds, const RecurrentOptions& options);

  static RnnOptions cell_options(const RecurrentOptions& options);
  void check_options() const;

  [[nodiscard]] RecurrentCell<T>& core() { return cell_; }
  [[nodiscard]] bool weights_changed() const final { return !packed_.has_values_of(parameters_.all()); }
  const Cell& packed_cell(const Context& context);

  void prepare_forward(const RecurrentForward<T>& a, Tape& tape, const Context& given);
  void run_forward(const RecurrentForward<T>& a, Tape& tape, const Context& given);
  void prepare_backward(const RecurrentBackward<T>& a, Tape& tape, const Context& given);
  void run_backward(const RecurrentBackward<T>& a, Tape& tape, const Context& given);

  RnnForward<T> cell_call(const RecurrentForward<T>& a);
  RnnBackward<T> cell_call(const RecurrentBackward<T>& a);
  SequenceView<const bool> resets_for(const SequenceView<const bool>& starts);

  void save_state(StateWriter& writer) const override;
  void load_state(StateReader& reader) override;
  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& place) override;

  RecurrentOptions options_;
  Cell cell_;
  detail::LayerMasks masks_;
  detail::CellParameters<C> parameters_;
  detail::PackedVersion<C> packed_;

  detail::CarriedState<T> carried_;
  detail::ViewBuffer<C> final_state_;  // a stateful layer copies it to the caller's h and c, and to carried_
  detail::ViewBuffer<bool> resets_;
};

/// A long short-term memory layer, of float, double or Eigen::bfloat16.
template <class T>
using Lstm = RecurrentLayer<LstmCell<T>>;

/// A gated recurrent unit layer. It is as Lstm, without c.
template <class T>
using Gru = RecurrentLayer<GruCell<T>>;

/// A layer of any cell, from its equations. See docs/own_cells.md.
template <class T>
using Recurrent = RecurrentLayer<RecurrentCell<T>>;

template <class Cell>
TRAINKERN_DETAIL_NOINLINE RecurrentLayer<Cell>::RecurrentLayer(Cell&& cell, SeedGenerator&& seeds,
                                                               const RecurrentOptions& options)
    : options_(options),
      cell_(std::move(cell)),
      masks_({layer_name}, cell_.shape(), options, /*one_for_all=*/!is_traced && options.mask_count == 1,
             std::move(seeds)),
      parameters_(*this, cell_.weights(), options, masks_.seeds),
      carried_(state_size(), c_size()) {
  check_options();
  core().snapshot_.owner = this;
}

template <class Cell>
TRAINKERN_DETAIL_NOINLINE RecurrentLayer<Cell>::~RecurrentLayer() = default;

template <class Cell>
RnnOptions RecurrentLayer<Cell>::cell_options(const RecurrentOptions& options) {
  return {.activation = options.activation,
          .recurrent_activation = options.recurrent_activation,
          .reset_after = options.reset_after,
          .reverse = options.reverse,
          .padded_output = options.padded_output,
          .backend = options.backend,
          .zoneout = options.zoneout,
          .zoneout_c = options.zoneout_c};
}

/// Checks the options that neither the cell nor the masks check.
template <class Cell>
void RecurrentLayer<Cell>::check_options() const {
  const detail::Check check{layer_name};
  const int mask_count = options_.mask_count;
  if constexpr (is_traced) {
    bool has_bias = false, has_forget_gate = false;
    for (const CellWeight& weight : cell_.weights()) {
      has_bias = has_bias || weight.is_bias;
      has_forget_gate = has_forget_gate || weight.initializer.kind == Initializer::Kind::forget_gate;
    }
    check.that(mask_count == 1, "mask_count is ", mask_count,
               ", but must be 1: each call of dropout in a cell's equations has a mask of its own");
    check.that(options_.use_bias || has_bias,
               "use_bias is false, but this cell's equations never call CellBuilder::bias");
    check.that(options_.unit_forget_bias || has_forget_gate,
               "unit_forget_bias is false, but no weight of this cell has Initializer::forget_gate");
  } else {
    check.that(mask_count == 1 || mask_count == Cell::gates, "mask_count is ", mask_count, ", but must be 1, or ",
               Cell::gates, " for one a gate");
  }
}

template <class Cell>
const Cell& RecurrentLayer<Cell>::packed_cell(const Context& context) {
  const auto all = parameters_.all();
  const bool is_up_to_date =
      core().weights_.are_packed_for(context) && packed_.has_version_of(all) && core().snapshot_.is_current();
  if (is_up_to_date) return cell_;
  packed_.update(all, [&] { core().set_weights(parameters_.values(), context); });
  return cell_;
}

template <class Cell>
void RecurrentLayer<Cell>::prepare_forward(const RecurrentForward<T>& a, Tape& tape, const Context& given) {
  const Context context = effective_context(given);
  const detail::Check check{layer_name, "forward"};
  detail::check_context(check.function, context);
  detail::check_layer_call(check, *this, a);
  if (options_.stateful) carried_.prepare(check, a);
  RnnForward<T> call = cell_call(a);
  if (call.training) masks_.prepare(check, call);
  packed_cell(context).prepare_forward(call, tape, context);
}

template <class Cell>
void RecurrentLayer<Cell>::run_forward(const RecurrentForward<T>& a, Tape& tape, const Context& given) {
  const Context context = effective_context(given);
  RnnForward<T> call = cell_call(a);
  if (call.training) masks_.draw(call, context);
  cell_.run_forward(call, tape, context);
  if (!options_.stateful) return;
  detail::copy_elements(call.h, a.h);
  detail::copy_elements(call.c, a.c);
  carried_.keep(final_state_.matrix(a.x.batch(), carried_.width()), a.x);
}

template <class Cell>
void RecurrentLayer<Cell>::prepare_backward(const RecurrentBackward<T>& a, Tape& tape, const Context& given) {
  const Context context = effective_context(given);
  const detail::Check check{layer_name, "backward"};
  check.that(!tape.empty(), detail::tape_not_filled);
  check.that(!weights_changed(), detail::changed_since_forward);
  detail::check_layer_call(check, *this, a, tape.steps(), tape.batch());
  cell_.prepare_backward(cell_call(a), tape, context);
}

template <class Cell>
void RecurrentLayer<Cell>::run_backward(const RecurrentBackward<T>& a, Tape& tape, const Context& given) {
  const Context context = effective_context(given);
  cell_.run_backward(cell_call(a), tape, context);
  // Even a batch of padding alone gives the weights a gradient, of zeros.
  for (Parameter<C>* weight : parameters_.all()) detail::mark_gradient_received(*weight);
}

/// The cell's arguments for a forward of the layer. LayerMasks adds the masks.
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
                     .training = a.training && training(),
                     .last = a.last};
  if (!options_.stateful) return call;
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
  return {.d_y = a.d_y,
          .d_x = a.d_x,
          .d_h = a.d_h,
          .d_c = a.d_c,
          .d_h0 = a.d_h0,
          .d_c0 = a.d_c0,
          .d_named_weights = parameters_.gradients(),
          .d_last = a.d_last};
}

/// The steps at which the cell resets its state. In reverse that is a sequence's last step: the one before a start.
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

template <class Cell>
TRAINKERN_DETAIL_COLD void RecurrentLayer<Cell>::save_state(StateWriter& writer) const {
  writer.write_generator("seeds", masks_.seeds);
  if (options_.stateful) carried_.save(writer);
}

template <class Cell>
TRAINKERN_DETAIL_COLD void RecurrentLayer<Cell>::load_state(StateReader& reader) {
  reader.read_generator("seeds", masks_.seeds);
  const bool has_weights = !cell_.weights().empty() && reader.contains(cell_.weights()[0].name);
  carried_.load(reader, options_.stateful, has_weights);
}

/// PyTorch's GRU has the gates r, z, n where ours has z, r, h.
template <class Cell>
TRAINKERN_DETAIL_COLD void RecurrentLayer<Cell>::name_for_torch(detail::TorchNames& names,
                                                                const detail::TorchPlace& place) {
  const detail::Check& check = names.check;
  const bool is_gru = !is_traced && !has_c;
  if constexpr (!is_traced) {
    check.that(options_.activation == Activation::tanh && options_.recurrent_activation == Activation::sigmoid,
               "PyTorch's layers have only the activations tanh and sigmoid");
    check.that(!is_gru || options_.reset_after, "reset_after is false, but PyTorch's GRU always resets after");
  }
  check.that(options_.reverse == place.reverse,
             "reverse is set, but PyTorch runs backwards only in a bidirectional layer");
  parameters_.name_for_torch(names, place, /*swapped_block=*/is_gru ? units() : 0);
}

TRAINKERN_DETAIL_PRECOMPILED(class RecurrentLayer<LstmCell<float>>);
TRAINKERN_DETAIL_PRECOMPILED(class RecurrentLayer<GruCell<float>>);
TRAINKERN_DETAIL_PRECOMPILED(class RecurrentLayer<RecurrentCell<float>>);

}  // namespace trainkern
