#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "trainkern/rnn/cpu/fused/batch_gradients.hpp"
#include "trainkern/rnn/cpu/fused/groups.hpp"
#include "trainkern/rnn/cpu/fused/masked_weights.hpp"
#include "trainkern/rnn/cpu/fused/sample_gradients.hpp"
#include "trainkern/rnn/cpu/fused/sample_products.hpp"

namespace trainkern::detail {

/// Takes one group of samples backward through time. Each record is left with its d_sums, for the weights' gradients.
///
///   d_h += d_y                                        step_backward, for the valid samples of one step
///   d_sums, d_h, d_c = equations'(record, d_h, d_c)
///   d_h += mask(d_sums U^T)
///   d_x  = mask(d_sums W^T)                           propagate_to_inputs, for a chunk of steps at once; or by sample,
///   last
template <class T>
struct BackwardLoop {
  const FusedCell<Compute<T>>& cell;
  const MaskedWeights<Compute<T>>&kernel, &recurrent_kernel;  // transposed
  const SampleProducts<Compute<T>>& by_sample;
  const RnnBackward<T>& arguments;
  Recording<float>& tape;
  Index group;
  Range samples;
  LoopScratch scratch;  // its states hold d_h and d_c
  Context context;
  const Layout& layout = cell.layout;

  void run() const {
    const bool skips_by_sample = kernel.skipping() == Skipping::by_sample;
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
      if (!arguments.d_x.given() || chunk.count == 0) continue;
      if (skips_by_sample) {
        clear_past_units(chunk);
      } else {
        propagate_to_inputs(chunk);
      }
    }
    if (arguments.d_x.given() && skips_by_sample) by_sample.propagate(arguments.d_x, tape, group, samples, context);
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
    const Rows<float> records = tape.rows(layout);
    const Index later_records = chunk.count;
    for (Index b = samples.end - 1; b >= samples.begin; --b) {
      const Visit& visit = tape.visit(t, b);
      if (!visit.valid) continue;
      chunk = Records{.rows = records.from(visit.record), .places = chunk.places - 1, .count = chunk.count + 1};
      chunk.places[0] = Place{.step = t, .sample = b};
    }
    return chunk.count - later_records;
  }

  void step_backward(const Records& step) const {
    add_d_y(step);
    for (int s = layout.stage_count - 1; s >= 0; --s) {
      const Stage& stage = layout.stage(s);
      cell.backward_gates(context.isa, cell.gate_job(step, scratch.states, stage));
      for_each_mask_in_reverse(stage.gates, tape.recurrent_masks.get(),
                               [&](Gates gates, const DropoutMask* /*mask*/) { propagate_to_state(step, gates); });
    }
  }

  /// d_h += d_y
  void add_d_y(const Records& outputs) const {
    if (!arguments.d_y.given()) return;
    transfer<T>(context.isa, outputs,
                {.from = RowsFor<const T>::sequence(arguments.d_y),
                 .to = Sink::samples(scratch.states),
                 .size = layout.units,
                 .accumulate = true});
  }

  /// d_h += mask(d_sums U^T). The products of gates that share a mask are summed before it is applied.
  void propagate_to_state(const Records& step, Gates gates) const {
    multiply_d_sums(recurrent_kernel, step, gates, [&](int g) { return layout.gate(g).target; });
    const Rows<float> d_source = scratch.states.from(0, layout.offset_of(layout.gate(gates.begin).d_source));
    transfer(context.isa, step,
             {.from = Source::records(scratch.operands),
              .to = Sink::samples(d_source),
              .size = layout.units,
              .masking = recurrent_kernel.masking(gates.begin),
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
    for_each_mask(layout.all_gates(), tape.input_masks.get(), [&](Gates gates, const DropoutMask* /*mask*/) {
      multiply_d_sums(kernel, chunk, gates, [](int g) { return g; });
      transfer<float, T>(context.isa, chunk,
                         {.from = Source::records(scratch.operands),
                          .to = RowsFor<T>::sequence(arguments.d_x),
                          .size = layout.inputs,
                          .masking = kernel.masking(gates.begin),
                          .accumulate = gates.begin > 0});
    });
  }

  /// An infinite input leaves NaN in the lanes that fill up a block, and the products by sample read those too.
  void clear_past_units(const Records& chunk) const {
    if (layout.units == layout.block) return;
    for (Index r = 0; r < chunk.count; ++r) {
      for (int g = 0; g < layout.gate_count; ++g)
        std::fill_n(chunk.rows[r] + layout.offset_of(g) + layout.units, layout.block - layout.units, 0.0F);
    }
  }

  /// Leaves in scratch.operands the sum, over some gates g, of the records' block_of(g) times that gate's weights.
  template <class BlockOf>
  void multiply_d_sums(const MaskedWeights<Compute<T>>& weights, const Records& records, Gates gates,
                       const BlockOf& block_of) const {
    const auto d_sums = [&](int g) { return records.at(layout.offset_of(block_of(g))); };
    const auto pairs = [&](int g) { return scratch.paired_d_sums.from(0, cell.format.words(layout.offset_of(g))); };
    const bool paired = cell.format.paired;
    if (paired) {
      for (int g = gates.begin; g < gates.end; ++g)
        make_operand(context.isa, records,
                     {.from = Source::records(d_sums(g)), .to = pairs(g), .size = layout.units, .paired = true});
    }
    weights.multiply(gates, records.count, context, [&](int g) {
      return GateProduct{.a = paired ? pairs(g) : d_sums(g), .out = scratch.operands, .accumulate = g > gates.begin};
    });
  }
};

template <class T>
void fused_backward(Phase phase, const FusedCell<Compute<T>>& cell, const RnnBackward<T>& arguments,
                    Recording<float>& tape, Workspace& workspace, const Context& context) {
  const Layout& layout = cell.layout;
  const Index groups = tape.group_edges.size() - 1;
  const Masks input_masks = arguments.d_x.given() ? tape.input_masks.get() : Masks();
  MaskedWeights kernel(cell, cell.kernel_transposed, input_masks, tape.steps, tape.batch);
  MaskedWeights recurrent_kernel(cell, cell.recurrent_kernel_transposed, tape.recurrent_masks.get(), tape.steps,
                                 tape.batch);
  SampleProducts by_sample(cell, tape.steps, tape.batch);

  std::array matrices = matrix_gradients(cell, tape, arguments.d_weights);
  const bool learns = arguments.d_weights.kernel.given() && tape.visits.size() > 0;
  const auto end = learns ? matrices.end() : matrices.begin();
  const auto middle =
      std::partition(matrices.begin(), end, [](const MatrixGradient& m) { return m.skipping != Skipping::by_sample; });
  BatchGradients<Compute<T>> batch_gradients{
      .cell = cell, .tape = tape, .gradients = {matrices.begin(), middle}, .context = context};
  SampleGradients<Compute<T>> sample_gradients{
      .cell = cell, .tape = tape, .gradients = {middle, end}, .context = context};

  LoopScratch scratch;
  const auto for_loops = [&](Arena& arena) {
    scratch = LoopScratch(arena, layout, tape.steps, tape.batch, groups);
    if (cell.format.paired) {
      const Index stride = operand_stride(cell.format.words(layout.offset_of(layout.gate_count)));
      scratch.paired_d_sums = room_for<float>(arena, scratch.first_row(groups, tape.batch), stride);
    }
    kernel.allocate(arena, context);
    recurrent_kernel.allocate(arena, context);
    if (kernel.skipping() != Skipping::by_sample) return;
    by_sample.allocate(arena);
    by_sample.allocate_blocks(arena, groups, context);
  };
  const auto for_gradients = [&](Arena& arena) {
    batch_gradients.allocate(arena);
    sample_gradients.allocate(arena);
  };
  // The two take turns in the workspace, which has room for either from here on.
  Arena::allocate(workspace, for_gradients);
  Arena::allocate(workspace, for_loops);
  if (phase == Phase::rehearsal) return;

  kernel.pack_kept(context);
  recurrent_kernel.pack_kept(context);
  for_each_group(context, groups, tape.group_edges.data(), [&](Index group, Range samples, const Context& inner) {
    const BackwardLoop<T> loop{.cell = cell,
                               .kernel = kernel,
                               .recurrent_kernel = recurrent_kernel,
                               .by_sample = by_sample,
                               .arguments = arguments,
                               .tape = tape,
                               .group = group,
                               .samples = samples,
                               .scratch = scratch.for_group(group, samples),
                               .context = inner};
    loop.run();
  });
  Arena::allocate(workspace, for_gradients);
  batch_gradients.accumulate();
  sample_gradients.accumulate();
}

}  // namespace trainkern::detail
