#pragma once

#include <algorithm>

#include "trainkern/rnn/cpu/fused/groups.hpp"
#include "trainkern/rnn/cpu/fused/transfer.hpp"
#include "trainkern/rnn/cpu/fused/weight_gradients.hpp"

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
      // A padded step may repeat an output. Valid steps take their d_y together, in retreat.
      if (Place place{t, b}; visit.output && !visit.valid) add_d_y({{}, &place, 1});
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

  void add_d_y(const Records& outputs) const {
    if (!arguments.d_y.given()) return;
    transfer(context.isa, outputs,
             {.from = Source::sequence(arguments.d_y),
              .to = Sink::samples(scratch.states),
              .size = layout.units,
              .accumulate = true});
  }

  /// The products of gates that share a mask are summed before it is applied.
  void retreat(const Records& step) const {
    add_d_y(step);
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
      transfer(context.isa, step,
               {.from = Source::records(scratch.operands),
                .to = Sink::samples(scratch.states.from(0, gate.state * layout.block)),
                .size = layout.units,
                .mask = mask_of(masks, g),
                .accumulate = true});
    }
  }

  void propagate_to_inputs(const Records& chunk) const {
    const Masks masks = tape.input_masks.get();
    for (int g = 0; g < layout.gate_count; ++g) {
      const Range gates = layout.sharing_input(g, masks.size());
      if (g != gates.begin) continue;
      cell.kernel_transposed.multiply(gates, chunk.count, context, [&](int i) {
        return PackedGates::Product{chunk.rows.from(0, i * layout.block), scratch.operands, i > g};
      });
      transfer(context.isa, chunk,
               {.from = Source::records(scratch.operands),
                .to = Sink::sequence(arguments.d_x),
                .size = layout.inputs,
                .mask = mask_of(masks, g),
                .accumulate = g > 0});
    }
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
