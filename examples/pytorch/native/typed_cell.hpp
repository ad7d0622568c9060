#pragma once

// Cell and Tape, for float or double.

#include <algorithm>
#include <limits>
#include <memory>
#include <span>
#include <trainkern/rnn.hpp>
#include <vector>

#include "call.hpp"
#include "torch_weights.hpp"

namespace trainkern_torch {

template <class T>
class TypedCell final : public Cell {
 public:
  /// It packs from its own copy, so the two agree even if another process is writing to the weights.
  TypedCell(const CellOptions& options, Tensors weights)
      : permits_bf16_(options.permits_bf16), weights_(options.kind, weights), cell_(cell_for(options, weights_)) {
    auto converted = weights_.for_cell();
    cell_.set_weights(named(converted), Call(permits_bf16_).context());
  }

  [[nodiscard]] bool has_weights(Tensors weights) const override { return weights_.equal(weights); }

  void evaluate(const ForwardTensors& tensors) const override {
    std::vector<int> lengths;
    cell_.forward(arguments_of(tensors, lengths), Call(permits_bf16_).context());
  }

  [[nodiscard]] std::unique_ptr<Tape> record(const ForwardTensors& tensors, const CellMasks& masks) const override {
    std::vector<int> lengths;
    tk::RnnForward<T> arguments = arguments_of(tensors, lengths);
    const tk::Index rows = masks.shared_by_batch ? 1 : arguments.x.batch();
    const std::vector<tk::DropoutMask> input_masks = draw(masks.input, rows, cell_.inputs());
    const std::vector<tk::DropoutMask> recurrent_masks = draw(masks.recurrent, rows, cell_.state_size());
    arguments.input_masks = input_masks;
    arguments.recurrent_masks = recurrent_masks;

    auto recording = std::make_unique<TypedTape>(*this);
    cell_.forward(arguments, recording->tape, Call(permits_bf16_).context());
    return recording;
  }

 private:
  struct TypedTape final : Tape {
    explicit TypedTape(const TypedCell& its_cell) : cell(its_cell) {}
    void backward(const BackwardTensors& tensors) override { cell.backward(tensors, tape); }

    const TypedCell& cell;
    tk::RnnTape<T> tape;
  };

  static tk::RecurrentCell<T> cell_for(const CellOptions& options, const TorchWeights<T>& weights) {
    const tk::Index inputs = weights.inputs(), units = weights.units();
    const tk::RnnOptions direction{.reverse = options.reverse};
    if (options.kind == CellKind::lstm) return tk::LstmCell<T>(inputs, units, direction);
    if (options.kind == CellKind::gru) return tk::GruCell<T>(inputs, units, direction);
    if (options.kind == CellKind::layer_norm_lstm) return {tk::cells::layer_norm_lstm, inputs, units, direction};
    return {tk::cells::projected_lstm(weights.outputs()), inputs, units, direction};
  }

  /// The result refers to `lengths`, which this fills.
  static tk::RnnForward<T> arguments_of(const ForwardTensors& tensors, std::vector<int>& lengths) {
    using Limits = std::numeric_limits<int>;
    for (const std::int64_t length : tensors.lengths.vector<const std::int64_t>())
      lengths.push_back(static_cast<int>(std::clamp<std::int64_t>(length, Limits::min(), Limits::max())));
    return {.x = tensors.x.sequence<const T>(),
            .y = tensors.y.sequence<T>(),
            .h0 = tensors.h0.first<const T>(),
            .c0 = tensors.c0.first<const T>(),
            .h = tensors.h.first<T>(),
            .c = tensors.c.first<T>(),
            .lengths = tensors.lengths.given() ? tk::VectorView<const int>(lengths) : tk::VectorView<const int>(),
            .reset = tensors.resets.sequence<const bool>()};
  }

  /// One mask for all gates, or none.
  static std::vector<tk::DropoutMask> draw(const Mask& mask, tk::Index rows, tk::Index cols) {
    if (mask.rate == 0) return {};
    return {tk::DropoutMask(rows, cols, {.rate = mask.rate, .key = {mask.seed, 0}})};
  }

  void backward(const BackwardTensors& tensors, tk::RnnTape<T>& tape) const {
    const bool with_weights = !tensors.d_weights.empty();
    typename TorchWeights<T>::ByName gradients;
    if (with_weights) gradients = weights_.zero_gradients();
    const std::vector<tk::NamedWeight<T>> d_weights = named(gradients);
    cell_.backward({.d_y = tensors.d_y.sequence<const T>(),
                    .d_x = tensors.d_x.sequence<T>(),
                    .d_h = tensors.d_h.first<const T>(),
                    .d_c = tensors.d_c.first<const T>(),
                    .d_h0 = tensors.d_h0.first<T>(),
                    .d_c0 = tensors.d_c0.first<T>(),
                    .d_named_weights = d_weights},
                   tape, Call(permits_bf16_).context());
    if (with_weights) weights_.write_gradients(gradients, tensors.d_weights);
  }

  bool permits_bf16_;
  TorchWeights<T> weights_;
  tk::RecurrentCell<T> cell_;
};

}  // namespace trainkern_torch
