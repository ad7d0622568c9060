#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <vector>

#include "trainkern/layers/recurrent/calls.hpp"
#include "trainkern/layers/torch_layer.hpp"
#include "trainkern/module/module.hpp"
#include "trainkern/rnn/program/builder.hpp"
#include "trainkern/tracking/tracked_vector.hpp"

namespace trainkern {
namespace detail {

template <class Layer>
class StackedTape {
 public:
  void clear() {
    for (auto& layer : layers_) layer.clear();
    depth_ = 0;
  }

 private:
  friend Stacked<Layer>;
  std::vector<typename Layer::Tape> layers_;
  std::size_t depth_ = 0;  // these three are of the call that filled it
  Index steps_ = 0, batch_ = 0;
};

}  // namespace detail

/// Recurrent layers in a row, each reading the outputs of the one before. Layer is any recurrent layer.
///
/// A state holds those of all layers side by side, the first layer's first. See calls.hpp for forward and backward.
/// forward also throws Error if there are no layers, or one does not fit the one before.
template <class Layer>
class Stacked : public Module,
                public detail::RecurrentCalls<Stacked<Layer>, typename Layer::Scalar, detail::StackedTape<Layer>>,
                public detail::TorchLayer {
 public:
  using Scalar = typename Layer::Scalar;
  static constexpr bool has_c = Layer::has_c;

  /// What backward needs of one forward.
  using Tape = detail::StackedTape<Layer>;

  TrackedVector<Layer> layers{*this, "layers"};

  /// No layers yet: add them to `layers`.
  Stacked() = default;

  /// `depth` layers of `units` each. `options` and `more` are passed on to each layer's constructor.
  ///
  /// Each layer has weights and masks of its own, from a fork of the generator. Throws Error as Layer does, or on a
  /// depth below 1.
  template <class... More>
  Stacked(Index depth, Index inputs, Index units, SeedGenerator seeds, const RecurrentOptions& options = {},
          const More&... more) {
    add_layers(depth, inputs, seeds, [&](Index its_inputs, Index i) {
      layers.emplace_back(its_inputs, units, seeds.fork(i), options, more...);
    });
  }

  /// The same for a Recurrent, or a Bidirectional of one.
  template <std::convertible_to<CellDefinition> Definition, class... More>
  Stacked(Index depth, const Definition& definition, Index inputs, Index units, SeedGenerator seeds,
          const RecurrentOptions& options = {}, const More&... more) {
    add_layers(depth, inputs, seeds, [&](Index its_inputs, Index i) {
      layers.emplace_back(CellDefinition(definition), its_inputs, units, seeds.fork(i), options, more...);
    });
  }

  /// Makes the next call of stateful layers start from zeros, with any batch size.
  void reset_state() {
    for (Layer& layer : layers) layer.reset_state();
  }

  /// Without layers, these are 0.
  [[nodiscard]] Index inputs() const { return layers.empty() ? 0 : layers[0].inputs(); }
  [[nodiscard]] Index outputs() const { return layers.empty() ? 0 : layers[layers.size() - 1].outputs(); }
  [[nodiscard]] Index state_size() const { return past_all_states().h.end; }
  [[nodiscard]] Index c_size() const { return past_all_states().c.end; }

 private:
  friend class detail::RecurrentCalls<Stacked, Scalar, Tape>;
  friend Stacked<Stacked>;

  template <class AddLayer>
  void add_layers(Index depth, Index inputs, SeedGenerator& seeds, const AddLayer& add_layer) {
    if (depth < 1) detail::fail("Stacked", "depth is ", depth, ", but must be at least 1");
    seeds.next();  // throws for a generator that another layer has taken, whose forks would repeat that layer
    for (Index i = 0; i < depth; ++i) add_layer(i == 0 ? inputs : outputs(), i);
  }

  /// Empty ranges that start just past the last layer's state columns.
  [[nodiscard]] detail::StateColumns past_all_states() const {
    detail::StateColumns last;
    for (const Layer& layer : layers) last = last.then(layer);
    return {.h = {last.h.end, last.h.end}, .c = {last.c.end, last.c.end}};
  }

  void check_widths(const detail::Check& check) const {
    check.that(!layers.empty(), "there are no layers");
    for (std::size_t i = 1; i < layers.size(); ++i) {
      check.that(layers[i].inputs() == layers[i - 1].outputs(), "layer ", i, " takes ", layers[i].inputs(),
                 " inputs, but layer ", i - 1, " gives ", layers[i - 1].outputs());
    }
  }

  /// Calls visit(layer, its arguments, its tape), from the first layer up.
  template <class Visit>
  void for_each_part(const RecurrentForward<Scalar>& a, Tape& tape, const Visit& visit) {
    SequenceView<const Scalar> input = a.x;
    detail::StateColumns state;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      Layer& layer = layers[i];
      state = state.then(layer);
      RecurrentForward<Scalar> part = detail::with_state_columns(a, state);
      part.x = input;
      part.training = a.training && training();
      if (i + 1 < layers.size()) {
        part.y = between_[i % 2].sequence(a.x.steps(), a.x.batch(), layer.outputs());
        part.last = {};
      }
      visit(layer, part, tape.layers_[i]);
      input = part.y;
    }
  }

  /// The same from the last layer down.
  template <class Visit>
  void for_each_part(const RecurrentBackward<Scalar>& a, Tape& tape, const Visit& visit) {
    SequenceView<const Scalar> d_output = a.d_y;
    detail::StateColumns state = past_all_states();
    for (std::size_t i = layers.size(); i-- > 0;) {
      Layer& layer = layers[i];
      state = state.preceded_by(layer);
      RecurrentBackward<Scalar> part = detail::with_state_columns(a, state);
      part.d_y = d_output;
      if (i + 1 < layers.size()) part.d_last = {};
      if (i > 0) part.d_x = between_[i % 2].sequence(tape.steps_, tape.batch_, layer.inputs());
      visit(layer, part, tape.layers_[i]);
      d_output = part.d_x;
    }
  }

  void prepare_forward(const RecurrentForward<Scalar>& a, Tape& tape, const Context& context) {
    const detail::Check check{"Stacked", "forward"};
    check_widths(check);
    detail::check_layer_call(check, *this, a);
    if (tape.layers_.size() < layers.size()) tape.layers_.resize(layers.size());
    for_each_part(a, tape,
                  [&](Layer& layer, const auto& part, auto& own) { layer.prepare_forward(part, own, context); });
  }

  void run_forward(const RecurrentForward<Scalar>& a, Tape& tape, const Context& context) {
    if (a.training && training()) {
      tape.clear();  // a part in evaluation must not leave an earlier call there
      tape.depth_ = layers.size();
      tape.steps_ = a.x.steps();
      tape.batch_ = a.x.batch();
    }
    for_each_part(a, tape, [&](Layer& layer, const auto& part, auto& own) { layer.run_forward(part, own, context); });
  }

  void prepare_backward(const RecurrentBackward<Scalar>& a, Tape& tape, const Context& context) {
    const detail::Check check{"Stacked", "backward"};
    check.that(tape.depth_ > 0 && tape.depth_ <= tape.layers_.size(), detail::tape_not_filled);
    check.that(tape.depth_ == layers.size(), detail::changed_since_forward);
    detail::check_layer_call(check, *this, a, tape.steps_, tape.batch_);
    for_each_part(a, tape,
                  [&](Layer& layer, const auto& part, auto& own) { layer.prepare_backward(part, own, context); });
  }

  void run_backward(const RecurrentBackward<Scalar>& a, Tape& tape, const Context& context) {
    for_each_part(a, tape, [&](Layer& layer, const auto& part, auto& own) { layer.run_backward(part, own, context); });
    tape.clear();
  }

  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& /*place*/) override {
    detail::name_stack_for_torch(names, layers);
  }

  /// The sequences between layers, or their gradients. A layer reads one and writes the other.
  std::array<detail::ViewBuffer<Scalar>, 2> between_;
};

}  // namespace trainkern
