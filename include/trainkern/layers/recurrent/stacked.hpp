#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "trainkern/layers/recurrent/calls.hpp"
#include "trainkern/layers/recurrent/part_seeds.hpp"
#include "trainkern/layers/recurrent/slices.hpp"
#include "trainkern/layers/torch_layer.hpp"
#include "trainkern/module/module.hpp"
#include "trainkern/tracking/tracked_vector.hpp"

namespace trainkern {

template <class Layer>
class Stacked;

namespace detail {

template <class Layer>
class StackedTape {
  friend Stacked<Layer>;
  TapeLabel label_;
  std::vector<typename Layer::Tape> layers_;
};

}  // namespace detail

/// Recurrent layers in a row, each reading the outputs of the one before. Layer is Lstm, Gru or Bidirectional.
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

  /// `depth` layers of `units` each. `options` go on to each layer's constructor, which may throw Error.
  ///
  /// Each layer has weights and masks of its own, and so has each Stacked that is built from one generator.
  template <class... More>
  Stacked(Index depth, Index inputs, Index units, const SeedGenerator& seeds, const RecurrentOptions& options = {},
          const More&... more) {
    if (depth < 1) detail::fail("Stacked", "depth is ", depth, ", but must be at least 1");
    const detail::PartSeeds own(seeds, detail::PartSeeds::stacked);
    for (Index i = 0; i < depth; ++i)
      layers.emplace_back(i == 0 ? inputs : outputs(), units, own.fork(i), options, more...);
    own.commit();
  }

  /// Makes the next call of stateful layers start from zeros, with any batch size.
  void reset_state() {
    for (Layer& layer : layers) layer.reset_state();
  }

  /// Without layers, these are 0.
  [[nodiscard]] Index inputs() const { return layers.empty() ? 0 : layers[0].inputs(); }
  [[nodiscard]] Index outputs() const { return layers.empty() ? 0 : layers[layers.size() - 1].outputs(); }
  [[nodiscard]] Index state_size() const {
    Index size = 0;
    for (const Layer& layer : layers) size += layer.state_size();
    return size;
  }

 private:
  friend struct detail::LayerAccess;

  void check_widths(const detail::Check& check) const {
    check.that(!layers.empty(), "there are no layers");
    for (std::size_t i = 1; i < layers.size(); ++i) {
      check.that(layers[i].inputs() == layers[i - 1].outputs(), "layer ", i, " takes ", layers[i].inputs(),
                 " inputs, but layer ", i - 1, " gives ", layers[i - 1].outputs());
    }
  }

  [[nodiscard]] bool all_in_training() const {
    return training() && std::all_of(layers.begin(), layers.end(), detail::LayerAccess::all_in_training<Layer>);
  }

  void forward_in(detail::Phase phase, const RecurrentForward<Scalar>& arguments, Tape& tape, const Context& context) {
    using namespace detail;
    if (phase == Phase::rehearsal) {
      const Check check{"Stacked::forward"};
      check_widths(check);
      check_layer_call(check, *this, arguments);
    }
    const SequenceView<const Scalar>& x = arguments.x;
    const bool training = arguments.training && this->training();
    if (tape.layers_.size() < layers.size()) tape.layers_.resize(layers.size());

    SequenceView<const Scalar> input = x;
    Range state;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      Layer& layer = layers[i];
      state = {state.end, state.end + layer.state_size()};
      RecurrentForward<Scalar> part = with_state_columns(arguments, state);
      part.x = input;
      part.training = training;
      if (i + 1 < layers.size()) {
        part.y = between_[i % 2].sequence(x.steps(), x.batch(), layer.outputs());
        part.last = {};
      }
      LayerAccess::forward(phase, layer, part, tape.layers_[i], context);
      input = part.y;
    }
    if (phase == Phase::real && training) tape.label_.write(*this, x);
  }

  void backward_in(detail::Phase phase, const RecurrentBackward<Scalar>& arguments, Tape& tape,
                   const Context& context) {
    using namespace detail;
    if (phase == Phase::rehearsal) tape.label_.check_backward({"Stacked::backward"}, *this, arguments);

    SequenceView<const Scalar> d_output = arguments.d_y;
    Range state{state_size(), state_size()};
    for (std::size_t i = layers.size(); i-- > 0;) {
      Layer& layer = layers[i];
      state = {state.begin - layer.state_size(), state.begin};
      RecurrentBackward<Scalar> part = with_state_columns(arguments, state);
      part.d_y = d_output;
      if (i + 1 < layers.size()) part.d_last = {};
      if (i > 0) part.d_x = between_[i % 2].sequence(tape.label_.steps, tape.label_.batch, layer.inputs());
      LayerAccess::backward(phase, layer, part, tape.layers_[i], context);
      d_output = part.d_x;
    }
    if (phase == Phase::real) tape.label_.erase();
  }

  void name_for_torch(detail::TorchNames& names, const detail::TorchPlace& /*place*/) override {
    detail::name_stack_for_torch(names, layers);
  }

  /// A hash, which also changes when layers are added, replaced or reordered.
  [[nodiscard]] std::uint64_t weights_version() const {
    constexpr std::uint64_t odd = 0x9E3779B97F4A7C15;
    std::uint64_t hash = 0;
    for (const Layer& layer : layers) {
      hash = hash * odd + reinterpret_cast<std::uintptr_t>(&layer);
      hash = hash * odd + detail::LayerAccess::weights_version(layer);
    }
    return hash;
  }

  std::array<detail::ViewBuffer<Scalar>, 2> between_;
};

}  // namespace trainkern
