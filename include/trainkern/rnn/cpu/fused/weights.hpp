#pragma once

#include <algorithm>
#include <utility>

#include "trainkern/rnn/cpu/fused/packed_gates.hpp"
#include "trainkern/rnn/cpu/fused/rows.hpp"
#include "trainkern/rnn/cpu/fused/skipping.hpp"
#include "trainkern/rnn/cpu/fused/small_weights.hpp"

namespace trainkern::detail {

/// A cell as the fused backend runs it: its weights, packed for one instruction set, and its equations.
template <class T>
struct FusedCell {
  using Packed = PackedGates<T>;

  Layout layout;
  OperandFormat format;
  bool always_skips = false;  // for tests, after set_weights: also where it does not pay
  Packed kernel{Packed::Form::plain}, recurrent_kernel{Packed::Form::plain};
  Packed kernel_transposed{Packed::Form::transposed}, recurrent_kernel_transposed{Packed::Form::transposed};
  Buffer<T> biases;
  SmallWeights<T> small_weights;  // of a small cell only
  GateKernel forward_gates = nullptr, backward_gates = nullptr;

  template <class Equations>
  void set_weights(const Layout& sizes, const RnnWeights<const T>& weights, const OperandFormat& operands,
                   const Context& context) {
    Layout padded = sizes;
    padded.block = round_up(sizes.units, Tiling::of<T>(context.isa).lanes);
    // Only a packing for another instruction set needs other memory, and the old one must outlast a failure to get it.
    if (biases.size() == 0 || context.isa != kernel.panels().layout.isa()) make_room(padded, operands, context.isa);
    forward_gates = gate_kernel<Equations, Pass::forward>;
    backward_gates = gate_kernel<Equations, Pass::backward>;
    combine_biases(layout, weights, biases);
    pack(weights, context);
    if (is_small(layout)) small_weights.pack(layout, weights, biases.data(), context.isa);
  }

  [[nodiscard]] GateJob gate_job(const Records& step, Rows<T> states, const Stage& stage) const {
    return {.records = step, .states = states, .biases = biases.data(), .block = layout.block, .stage = stage.id};
  }

  [[nodiscard]] Skipping skipping(Masks masks, Index steps, Index batch) const {
    const MaskedProducts products{.masks = masks,
                                  .steps = steps,
                                  .batch = batch,
                                  .columns = gates_per_mask(layout.all_gates(), masks) * layout.units,
                                  .paired = format.paired};
    return always_skips ? products.possible_skipping() : products.best_skipping();
  }

  /// The multiply-adds of one valid step of one sample.
  [[nodiscard]] Index work_per_record() const {
    return (layout.inputs + layout.units) * layout.gate_count * layout.block;
  }

 private:
  TRAINKERN_DETAIL_COLD void make_room(const Layout& padded, const OperandFormat& operands, Isa isa) {
    FusedCell fresh;
    fresh.layout = padded;
    fresh.format = operands;
    fresh.kernel.reserve(padded, padded.inputs, operands, isa);
    fresh.kernel_transposed.reserve(padded, padded.inputs, operands, isa);
    fresh.recurrent_kernel.reserve(padded, padded.units, operands, isa);
    fresh.recurrent_kernel_transposed.reserve(padded, padded.units, operands, isa);
    fresh.biases.resize_for_overwrite(padded.input_offset());
    if (is_small(padded)) fresh.small_weights.reserve(padded, isa);
    *this = std::move(fresh);
  }

  void pack(const RnnWeights<const T>& weights, const Context& context) {
    constexpr Index weights_per_task = Index{1} << 16;
    const Index pieces = Index{2} * layout.gate_count;  // each gate's block of each of the two matrices
    const Index tasks = std::min(task_count(context, work_per_record(), weights_per_task), pieces);
    for_each_share(context, {.size = pieces, .tasks = tasks}, [&](Range share) {
      for (Index piece = share.begin; piece < share.end; ++piece) {
        const auto gate = static_cast<int>(piece / 2);
        if (piece % 2 == 0) {
          kernel.pack(gate, weights.kernel);
          kernel_transposed.pack(gate, weights.kernel);
        } else {
          recurrent_kernel.pack(gate, weights.recurrent_kernel);
          recurrent_kernel_transposed.pack(gate, weights.recurrent_kernel);
        }
      }
    });
  }
};

}  // namespace trainkern::detail
