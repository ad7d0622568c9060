#pragma once

#include <algorithm>

#include "trainkern/rnn/cpu/fused/groups.hpp"
#include "trainkern/rnn/cpu/fused/transfer.hpp"
#include "trainkern/rnn/cpu/fused/weight_gradients.hpp"

namespace trainkern::detail {

/// Takes one group of samples backward through time. Each record is left with its d_sums, for WeightGradients.
///
///   d_h += d_y                                        step_backward, for the valid samples of one step
///   d_sums, d_h, d_c = equations'(record, d_h, d_c)
///   d_h += mask(d_sums U^T)
///   d_x  = mask(d_sums W^T)                           propagate_to_inputs, for a chunk of steps at once
template <class T>
struct BackwardLoop {
  const FusedCell<T>& cell;
  const RnnBackward<T>& arguments;
  Recording<float>& tape;
  Range samples;
  LoopScratch scratch;  // its states hold d_h and d_c
  Context context;
  const Layout& layout = cell.layout;

  void run() const {
    for (Index b = samples.begin; b < samples.end; ++b)
      load_state(layout, arguments.d_h, arguments.d_c, b, scratch.states[b]);
    for (Index n = tape.steps - 1; n >= 0;) {
      // A chunk grows towards its start, as the steps come from the last to the first.
      Records chunk{.places = scratch.places + scratch.chunk + samples.size()};
      for (; n >= 0 && chunk.count <= scratch.chunk; --n) {
        const Index t = layout.step_at(n, tape.steps);
        pass_padding(t);
        const Index valid_samples = prepend_step(t, chunk);
        if (valid_samples > 0) step_backward(chunk.part(0, valid_samples));
        stop_at_resets(t);
      }
      if (arguments.d_x.given() && chunk.count > 0) propagate_to_inputs(chunk);
    }
    for (Index b = samples.begin; b < samples.end; ++b)
      store_state(layout, scratch.states[b], b, arguments.d_h0, arguments.d_c0);
  }

 private:
  /// A padded step has d_x = 0. If it repeated an output, its d_y belongs to the state.
  void pass_padding(Index t) const {
    for (Index b = samples.begin; b < samples.end; ++b) {
      const Visit& visit = tape.visit(t, b);
      if (visit.valid) continue;
      Place place{.step = t, .sample = b};
      if (visit.output) add_d_y({.places = &place, .count = 1});
      if (arguments.d_x.given()) std::fill_n(&arguments.d_x(t, b, 0), layout.inputs, T{0});
    }
  }

  /// Puts the records of step t before those of the chunk, and returns their number.
  Index prepend_step(Index t, Records& chunk) const {
    const Rows<float> records{.data = tape.records.data(), .stride = layout.record_size<float>()};
    const Index later_records = chunk.count;
    for (Index b = samples.end - 1; b >= samples.begin; --b) {
      const Visit& visit = tape.visit(t, b);
      if (!visit.valid) continue;
      chunk = {.rows = records.from(visit.record), .places = chunk.places - 1, .count = chunk.count + 1};
      chunk.places[0] = {.step = t, .sample = b};
    }
    return chunk.count - later_records;
  }

  void step_backward(const Records& step) const {
    add_d_y(step);
    for (int s = layout.stage_count - 1; s >= 0; --s) {
      const Stage& stage = layout.stage(s);
      cell.backward_gates(context.isa, cell.gate_job(step, scratch.states, stage));
      for_each_mask_in_reverse(stage.gates, tape.recurrent_masks.get(),
                               [&](Gates gates, const DropoutMask* mask) { propagate_to_state(step, gates, mask); });
    }
  }

  /// d_h += d_y
  void add_d_y(const Records& outputs) const {
    if (!arguments.d_y.given()) return;
    transfer(context.isa, outputs,
             {.from = Source::sequence(arguments.d_y),
              .to = Sink::samples(scratch.states),
              .size = layout.units,
              .accumulate = true});
  }

  /// d_h += mask(d_sums U^T). The products of gates that share a mask are summed before it is applied.
  void propagate_to_state(const Records& step, Gates gates, const DropoutMask* mask) const {
    GateProducts products{.gates = gates, .rows = step.count};
    for (int g = gates.begin; g < gates.end; ++g) {
      const Rows<float> d_sums = step.at(layout.offset_of(layout.gate(g).target));
      products[g] = {.a = d_sums, .out = scratch.operands, .accumulate = g > gates.begin};
    }
    cell.recurrent_kernel_transposed.multiply(products, context);
    const Rows<float> d_source = scratch.states.from(0, layout.offset_of(layout.gate(gates.begin).d_source));
    transfer(context.isa, step,
             {.from = Source::records(scratch.operands),
              .to = Sink::samples(d_source),
              .size = layout.units,
              .mask = mask,
              .accumulate = true});
  }

  /// No gradient passes a reset.
  void stop_at_resets(Index t) const {
    for (Index b = samples.begin; b < samples.end; ++b) {
      if (tape.visit(t, b).reset) clear_state(layout, scratch.states[b]);
    }
  }

  /// d_x = mask(d_sums W^T)
  void propagate_to_inputs(const Records& chunk) const {
    for_each_mask(layout.all_gates(), tape.input_masks.get(), [&](Gates gates, const DropoutMask* mask) {
      GateProducts products{.gates = gates, .rows = chunk.count};
      for (int g = gates.begin; g < gates.end; ++g)
        products[g] = {.a = chunk.at(layout.offset_of(g)), .out = scratch.operands, .accumulate = g > gates.begin};
      cell.kernel_transposed.multiply(products, context);
      transfer(context.isa, chunk,
               {.from = Source::records(scratch.operands),
                .to = Sink::sequence(arguments.d_x),
                .size = layout.inputs,
                .mask = mask,
                .accumulate = gates.begin > 0});
    });
  }
};

template <class T>
void fused_backward(Phase phase, const FusedCell<T>& cell, const RnnBackward<T>& arguments, Recording<float>& tape,
                    Workspace& workspace, const Context& context) {
  const Index groups = tape.group_edges.size() - 1;
  WeightGradients<T> weight_gradients(cell, tape, arguments.d_weights, context);
  LoopScratch scratch;
  Arena::allocate(workspace, [&](Arena& arena) {
    scratch = LoopScratch(arena, cell.layout, tape.steps, tape.batch, groups);
    weight_gradients.allocate(arena);
  });
  if (phase == Phase::rehearsal) return;

  for_each_group(context, groups, tape.group_edges.data(), [&](Index group, Range samples, const Context& inner) {
    const BackwardLoop<T> loop{.cell = cell,
                               .arguments = arguments,
                               .tape = tape,
                               .samples = samples,
                               .scratch = scratch.for_group(group, samples),
                               .context = inner};
    loop.run();
  });
  weight_gradients.accumulate();
}

}  // namespace trainkern::detail
