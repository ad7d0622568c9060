#pragma once

#include <algorithm>

#include "trainkern/rnn/cpu/fused/groups.hpp"
#include "trainkern/rnn/cpu/fused/transfer.hpp"

namespace trainkern::detail {

/// Takes one group of samples forward through time.
struct ForwardLoop {
  const FusedCell& cell;
  const RnnForward<float>& arguments;
  Recording<float>* tape;  // null in evaluation
  Range samples;
  LoopScratch scratch;
  Visit* latest;        // by sample
  Rows<float> records;  // the group's part of the tape, or room for one chunk
  Context context;
  const Layout& layout = cell.layout;

  void run() const {
    for (Index b = samples.begin; b < samples.end; ++b) {
      load_state(layout, arguments.h0, arguments.c0, b, scratch.states[b]);
      latest[b] = {};
    }
    const Index steps = arguments.x.steps();
    for (Index n = 0, first = 0; n < steps;) {
      Records chunk{records.from(first), scratch.places, 0};
      Index end = n;
      while (end < steps && chunk.count <= scratch.chunk) list_places(layout.step_at(end++, steps), chunk);
      multiply_inputs(chunk);
      for (Index done = 0; n < end; ++n) done += take_step(layout.step_at(n, steps), chunk.part(done, 0), first + done);
      if (tape != nullptr) first += chunk.count;
    }
    for (Index b = samples.begin; b < samples.end; ++b)
      store_state(layout, scratch.states[b], b, arguments.h, arguments.c);
  }

 private:
  void list_places(Index t, Records& chunk) const {
    for (Index b = samples.begin; b < samples.end; ++b) {
      if (Visit::is_valid(arguments, t, b)) scratch.places[chunk.count++] = {t, b};
    }
  }

  void multiply_inputs(const Records& chunk) const {
    transfer(context.isa, chunk,
             {.from = Source::sequence(arguments.x),
              .to = Sink::records(chunk.rows.from(0, layout.input_offset())),
              .size = layout.inputs});
    const Masks masks = arguments.input_masks;
    for (int g = 0; g < layout.gate_count; ++g) {
      const Range gates = layout.sharing_input(g, masks.size());
      if (g != gates.begin) continue;
      const Rows<const float> operand = masked(chunk, layout.input_offset(), mask_of(masks, g));
      cell.kernel.multiply(gates, chunk.count, context, [&](int i) {
        return PackedGates::Product{operand, chunk.rows.from(0, i * layout.block)};
      });
    }
  }

  /// `step` starts at the step's first record, which is the group's record `first`. Returns how many it has.
  [[nodiscard]] Index take_step(Index t, Records step, Index first) const {
    for (Index b = samples.begin; b < samples.end; ++b) {
      Visit visit = Visit::to(arguments, layout.options, t, b, latest[b]);
      visit.record = samples.begin * arguments.x.steps() + first + step.count;
      latest[b] = visit;
      if (tape != nullptr) tape->visit(t, b) = visit;
      if (visit.reset) std::fill_n(scratch.states[b], 2 * layout.block, 0.0F);
      if (visit.valid) ++step.count;
    }
    if (step.count > 0) advance(step);
    for (Index b = samples.begin; b < samples.end && arguments.y.given(); ++b) {
      if (latest[b].output) {
        std::copy_n(scratch.states[b], layout.units, &arguments.y(t, b, 0));
      } else {
        std::fill_n(&arguments.y(t, b, 0), layout.units, 0.0F);
      }
    }
    return step.count;
  }

  void advance(const Records& step) const {
    transfer(context.isa, step,
             {.from = Source::samples(scratch.states),
              .to = Sink::records(step.rows.from(0, layout.previous_h * layout.block)),
              .size = layout.block});
    const Masks masks = arguments.recurrent_masks;
    for (int g = 0; g < layout.gate_count; ++g) {
      if (const Range gates = layout.sharing_source(g, masks.size()); g == gates.begin) {
        const Rows<const float> operand = masked(step, layout.gate(g).source * layout.block, mask_of(masks, g));
        cell.recurrent_kernel.multiply(gates, step.count, context, [&](int i) {
          const int target = layout.gate(i).target;
          return PackedGates::Product{operand, step.rows.from(0, target * layout.block),
                                      /*accumulate=*/target == i};
        });
      }
      if (layout.ends_stage(g))
        cell.forward_gates(context.isa, {step, scratch.states, cell.biases.data(), layout.block, layout.gate(g).stage});
    }
  }

  /// What the records hold at `offset`, as a product sees it.
  [[nodiscard]] Rows<const float> masked(const Records& from, Index offset, const DropoutMask* mask) const {
    if (mask == nullptr) return from.rows.from(0, offset);
    transfer(context.isa, from,
             {.from = Source::records(from.rows.from(0, offset)),
              .to = Sink::records(scratch.operands),
              .size = mask->cols(),
              .mask = mask});
    return scratch.operands;
  }
};

/// `tape` is null in evaluation.
inline void fused_forward(const FusedCell& cell, const RnnForward<float>& arguments, Recording<float>* tape,
                          Workspace& workspace, const Context& context) {
  const Index steps = arguments.x.steps(), batch = arguments.x.batch();
  const Index groups = group_count(cell, steps, batch, context);
  LoopScratch scratch;
  Visit* latest = nullptr;
  Index* edges = nullptr;
  Rows<float> records{nullptr, cell.layout.record_size<float>()};
  Arena::carve(workspace, [&](Arena& arena) {
    scratch = LoopScratch(arena, cell.layout, steps, batch, groups);
    latest = arena.take<Visit>(batch);
    if (tape != nullptr) return;
    edges = arena.take<Index>(groups + 1);
    records.data = arena.take<float>(scratch.first_row(groups, batch) * records.stride);
  });
  if (tape != nullptr) {
    tape->start(cell.layout, arguments);
    tape->group_edges.resize_for_overwrite(groups + 1);
    edges = tape->group_edges.data();
    records.data = tape->records.data();
  }
  find_group_edges(arguments, groups, edges);
  for_each_group(context, groups, edges, [&](Index group, Range samples, const Context& inner) {
    const Index first = tape != nullptr ? samples.begin * steps : scratch.first_row(group, samples.begin);
    const LoopScratch own = scratch.for_group(group, samples);
    ForwardLoop{cell, arguments, tape, samples, own, latest, records.from(first), inner}.run();
  });
}

}  // namespace trainkern::detail
