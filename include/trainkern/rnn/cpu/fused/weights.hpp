#pragma once

#include <array>

#include "trainkern/rnn/cpu/fused/packed_gates.hpp"
#include "trainkern/rnn/cpu/fused/rows.hpp"

namespace trainkern::detail {

/// A cell as the fused backend runs it: its weights, packed for one instruction set, and its equations.
struct FusedCell {
  Layout layout;
  PackedGates kernel, recurrent_kernel, kernel_transposed, recurrent_kernel_transposed;
  Buffer<float> biases;
  GateKernel forward_gates = nullptr, backward_gates = nullptr;

  template <class Equations>
  void set_weights(const Layout& sizes, const RnnWeights<const float>& weights, const Context& context) {
    forward_gates = gate_kernel<Equations, Pass::forward>;
    backward_gates = gate_kernel<Equations, Pass::backward>;
    layout = sizes;
    layout.block = round_up(layout.units, Tiling::of<float>(context.isa).lanes);
    combine_biases(layout, weights, biases);
    pack(weights, context);
  }

  /// The multiply-adds of one valid step of one sample.
  [[nodiscard]] Index work_per_record() const {
    return (layout.inputs + layout.units) * layout.gate_count * layout.block;
  }

 private:
  void pack(const RnnWeights<const float>& weights, const Context& context) {
    const int gates = layout.gate_count;
    kernel.reserve(gates, layout.inputs, layout.units, false, context.isa);
    kernel_transposed.reserve(gates, layout.inputs, layout.units, true, context.isa);
    recurrent_kernel.reserve(gates, layout.units, layout.units, false, context.isa);
    recurrent_kernel_transposed.reserve(gates, layout.units, layout.units, true, context.isa);

    constexpr Index weights_per_task = Index{1} << 16;
    const Index pieces = Index{2} * gates;
    const Index tasks = std::min(task_count(context, work_per_record(), weights_per_task), pieces);
    run_tasks(context, tasks, [&](Index task) {
      const Range mine = split(pieces, tasks, task);
      for (Index piece = mine.begin; piece < mine.end; ++piece) {
        const auto gate = static_cast<int>(piece / 2);
        const bool recurrent = piece % 2 == 1;
        const MatrixView<const float> from = recurrent ? weights.recurrent_kernel : weights.kernel;
        (recurrent ? recurrent_kernel : kernel).pack(gate, from, context.isa);
        (recurrent ? recurrent_kernel_transposed : kernel_transposed).pack(gate, from, context.isa);
      }
    });
  }
};

}  // namespace trainkern::detail
