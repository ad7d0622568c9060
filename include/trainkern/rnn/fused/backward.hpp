#pragma once

#include <algorithm>

#include "trainkern/rnn/fused/groups.hpp"
#include "trainkern/rnn/fused/weight_gradients.hpp"

namespace trainkern::detail {

/// Takes one group of samples backward through time, and leaves the gradients of the gates' sums in their records.
struct BackwardLoop {
  const FusedCell& cell;
  const RnnBackward<float>& arguments;
  Recording<float>& tape;
  Range samples;
  LoopScratch scratch;
  Context context;
  const Layout& layout = cell.layout;

  void run() const {
    for (Index b = samples.begin; b < samples.end; ++b)
      load_state(layout, arguments.d_h, arguments.d_c, b, scratch.states[b]);
    for (Index n = tape.steps; n > 0;) {
      // A chunk grows towards its start.
      Records chunk{{}, scratch.places + scratch.chunk + samples.size(), 0};
      while (n > 0 && chunk.count <= scratch.chunk) take_step(layout.step_at(--n, tape.steps), chunk);
      if (arguments.d_x.given() && chunk.count > 0) propagate_to_inputs(chunk);
    }
    for (Index b = samples.begin; b < samples.end; ++b)
      store_state(layout, scratch.states[b], b, arguments.d_h0, arguments.d_c0);
  }

 private:
  void take_step(Index t, Records& chunk) const {
    const Rows<float> records{tape.records.data(), layout.record_size<float>()};
    const Index later = chunk.count;
    for (Index b = samples.end - 1; b >= samples.begin; --b) {
      const Visit& visit = tape.visit(t, b);
      if (visit.output && arguments.d_y.given())
        pass(true, nullptr, b, &arguments.d_y(t, b, 0), scratch.states[b], layout.units);
      if (!visit.valid && arguments.d_x.given()) std::fill_n(&arguments.d_x(t, b, 0), layout.inputs, 0.0F);
      if (!visit.valid) continue;
      chunk = {records.from(visit.record), chunk.places - 1, chunk.count + 1};
      chunk.places[0] = {t, b};
    }
    if (chunk.count > later) retreat(chunk.part(0, chunk.count - later));
    for (Index b = samples.begin; b < samples.end; ++b) {
      if (tape.visit(t, b).reset) std::fill_n(scratch.states[b], 2 * layout.block, 0.0F);
    }
  }

  /// The products of gates that share a mask are summed before it is applied.
  void retreat(const Records& step) const {
    const Masks masks = tape.recurrent_masks.get();
    for (int g = layout.gate_count - 1; g >= 0; --g) {
      const Gate& gate = layout.gate(g);
      if (layout.ends_stage(g))
        cell.backward_gates(context.isa, {step, scratch.states, cell.biases.data(), layout.block, gate.stage});
      const Range gates = layout.sharing_source(g, masks.size());
      if (g != gates.begin) continue;
      cell.recurrent_kernel_transposed.multiply(gates, step.count, context, [&](int i) {
        return PackedGates::Product{step.rows.from(0, layout.gate(i).target * layout.block), scratch.operands, i > g};
      });
      for (Index r = 0; r < step.count; ++r) {
        const Index b = step.places[r].sample;
        pass(true, mask_of(masks, g), b, scratch.operands[r], scratch.states[b] + gate.state * layout.block,
             layout.units);
      }
    }
  }

  void propagate_to_inputs(const Records& chunk) const {
    const Masks masks = tape.input_masks.get();
    const auto d_x = [&](Index r) { return &arguments.d_x(chunk.places[r].step, chunk.places[r].sample, 0); };
    for (int g = 0; g < layout.gate_count; ++g) {
      const Range gates = layout.sharing_input(g, masks.size());
      if (g != gates.begin) continue;
      cell.kernel_transposed.multiply(gates, chunk.count, context, [&](int i) {
        return PackedGates::Product{chunk.rows.from(0, i * layout.block), scratch.operands, i > g};
      });
      for (Index r = 0; r < chunk.count; ++r) {
        if (r + 2 < chunk.count) prefetch_row(d_x(r + 2), layout.inputs);
        pass(g > 0, mask_of(masks, g), chunk.places[r].sample, scratch.operands[r], d_x(r), layout.inputs);
      }
    }
  }

  /// to += from, or to = from, through the sample's row of the mask if there is one.
  void pass(bool accumulate, const DropoutMask* mask, Index sample, const float* from, float* to, Index size) const {
    dispatch(context.isa, [&](auto target) {
      if (accumulate) return pass_masked<true>(target, mask, sample, from, to, size);
      pass_masked<false>(target, mask, sample, from, to, size);
    });
  }
};

inline void fused_backward(const FusedCell& cell, const RnnBackward<float>& arguments, Recording<float>& tape,
                           Workspace& workspace, const Context& context) {
  const Index groups = tape.group_edges.size() - 1;
  WeightGradients weight_gradients(cell, tape, arguments.d_weights, context);
  LoopScratch scratch;
  Arena::carve(workspace, [&](Arena& arena) {
    scratch = LoopScratch(arena, cell.layout, tape.steps, tape.batch, groups);
    weight_gradients.take_scratch(arena);
  });
  for_each_group(context, groups, tape.group_edges.data(), [&](Index group, Range samples, const Context& inner) {
    BackwardLoop{cell, arguments, tape, samples, scratch.for_group(group, samples), inner}.run();
  });
  weight_gradients.accumulate();
}

}  // namespace trainkern::detail
