#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "trainkern/layers/recurrent/arguments.hpp"
#include "trainkern/layers/recurrent/slices.hpp"
#include "trainkern/tracking.hpp"

namespace trainkern {

/// Recurrent layers in a row, each reading the outputs of the one before. Layer is Lstm, Gru or Bidirectional.
///
/// A state holds those of all layers side by side, the first layer's first.
template <class Layer>
class Stacked : public Module {
 public:
  using Scalar = typename Layer::Scalar;
  static constexpr bool has_c = Layer::has_c;

  /// What backward needs of one forward.
  class Tape {
    friend Stacked;
    detail::TapeLabel label_;
    std::vector<typename Layer::Tape> layers_;
  };

  TrackedVector<Layer> layers{*this, "layers"};

  /// No layers yet: add them to `layers`.
  Stacked() = default;

  /// `depth` layers of `units` each. `options` go on to each layer's constructor, which may throw Error.
  template <class... More>
  Stacked(Index depth, Index inputs, Index units, const SeedGenerator& seeds, const RecurrentOptions& options = {},
          const More&... more) {
    if (depth < 1) detail::fail("Stacked", "depth is ", depth, ", but must be at least 1");
    for (Index i = 0; i < depth; ++i)
      layers.emplace_back(i == 0 ? inputs : outputs(), units, seeds.fork(i), options, more...);
  }

  /// As Layer's. Also throws Error if there are no layers, or one does not fit the one before.
  void forward(const RecurrentForward<Scalar>& arguments, const Context& context = {}) {
    forward(arguments, tape_, context);
  }

  void forward(const RecurrentForward<Scalar>& arguments, Tape& tape, const Context& context = {}) {
    using namespace detail;
    const Check check{"Stacked::forward"};
    check_widths(check);
    check_layer_call(check, *this, arguments);
    const auto& [x, y, last, h0, c0, h, c, lengths, valid, starts, training] = arguments;
    if (tape.layers_.size() < layers.size()) tape.layers_.resize(layers.size());

    SequenceView<const Scalar> in = x;
    Range state;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      Layer& layer = layers[i];
      const bool top = i + 1 == layers.size();
      const SequenceView<Scalar> out = top ? y : between_[i % 2].sequence(x.steps(), x.batch(), layer.outputs());
      state = {state.end, state.end + layer.state_size()};
      layer.forward({in, out, top ? last : MatrixView<Scalar>(), columns_of(h0, state), columns_of(c0, state),
                     columns_of(h, state), columns_of(c, state), lengths, valid, starts, training},
                    tape.layers_[i], context);
      in = out;
    }
    if (training) tape.label_.write(*this, x);
  }

  /// As Layer's.
  void backward(const RecurrentBackward<Scalar>& arguments, const Context& context = {}) {
    backward(arguments, tape_, context);
  }

  void backward(const RecurrentBackward<Scalar>& arguments, Tape& tape, const Context& context = {}) {
    using namespace detail;
    tape.label_.check_backward({"Stacked::backward"}, *this, arguments);
    const auto& [d_y, d_last, d_x, d_h, d_c, d_h0, d_c0] = arguments;

    SequenceView<const Scalar> d_out = d_y;
    Range state{state_size(), state_size()};
    for (std::size_t i = layers.size(); i-- > 0;) {
      Layer& layer = layers[i];
      const bool top = i + 1 == layers.size();
      const SequenceView<Scalar> d_in =
          i == 0 ? d_x : between_[i % 2].sequence(tape.label_.steps, tape.label_.batch, layer.inputs());
      state = {state.begin - layer.state_size(), state.begin};
      layer.backward({d_out, top ? d_last : MatrixView<const Scalar>(), d_in, columns_of(d_h, state),
                      columns_of(d_c, state), columns_of(d_h0, state), columns_of(d_c0, state)},
                     tape.layers_[i], context);
      d_out = d_in;
    }
    tape.label_ = {};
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

  void check_carried(const detail::Check& check, const RecurrentForward<Scalar>& arguments) const {
    for (const Layer& layer : layers) detail::LayerAccess::check_carried(check, layer, arguments);
  }

  /// A hash, which also changes when layers are added, replaced or reordered.
  [[nodiscard]] std::uint64_t weights_version() const {
    constexpr std::uint64_t odd = 0x9E3779B97F4A7C15;
    std::uint64_t hash = 0;
    for (const Layer& layer : layers)
      hash =
          (hash * odd + reinterpret_cast<std::uintptr_t>(&layer)) * odd + detail::LayerAccess::weights_version(layer);
    return hash;
  }

  Tape tape_;
  std::array<detail::ViewBuffer<Scalar>, 2> between_;
};

}  // namespace trainkern
