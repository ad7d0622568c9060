#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <utility>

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
        cell.format.make_operand(context.isa, records,
                                 {.from = Source::records(d_sums(g)), .to = pairs(g), .size = layout.units});
    }
    weights.multiply(gates, records.count, context, [&](int g) {
      return GateProduct{.a = paired ? pairs(g) : d_sums(g), .out = scratch.operands, .accumulate = g > gates.begin};
    });
  }
};

/// One call's backward pass: the time loops of the forward pass's groups, and then the weights' gradients.
template <class T>
class FusedBackward {
 public:
  TRAINKERN_DETAIL_NOINLINE FusedBackward(const FusedCell<Compute<T>>& cell, const RnnBackward<T>& arguments,
                                          Recording<float>& tape, const Context& context)
      : cell_(cell), arguments_(arguments), tape_(tape), context_(context) {
    if (!arguments.d_weights.kernel.given() || tape.visits.size() == 0) return;
    // Those that skip by sample come last.
    const auto by_sample = [&](std::size_t i) { return matrices_[i].skipping == Skipping::by_sample; };
    if (by_sample(0) && !by_sample(1)) std::swap(matrices_[0], matrices_[1]);
    const std::size_t by_batch = (by_sample(0) ? 0U : 1U) + (by_sample(1) ? 0U : 1U);
    batch_gradients_.gradients = std::span<const MatrixGradient>(matrices_).first(by_batch);
    sample_gradients_.gradients = std::span<const MatrixGradient>(matrices_).subspan(by_batch);
  }

  /// The gradients and the loops take turns in the workspace, which has room for either after this.
  TRAINKERN_DETAIL_NOINLINE void prepare(Workspace& workspace) {
    allocate_for_gradients(workspace);
    Arena::allocate(workspace, [&](Arena& arena) {
      const Layout& layout = cell_.layout;
      scratch_ = LoopScratch(arena, layout, tape_.steps, tape_.batch, groups_);
      if (cell_.format.paired) {
        const Index stride = operand_stride(cell_.format.words(layout.offset_of(layout.gate_count)));
        scratch_.paired_d_sums = room_for<float>(arena, scratch_.first_row(groups_, tape_.batch), stride);
      }
      kernel_.allocate(arena, context_);
      recurrent_kernel_.allocate(arena, context_);
      if (kernel_.skipping() != Skipping::by_sample) return;
      by_sample_.allocate(arena);
      by_sample_.allocate_blocks(arena, groups_, context_);
    });
  }

  void run(Workspace& workspace) {
    prepare(workspace);
    kernel_.pack_kept(context_);
    recurrent_kernel_.pack_kept(context_);
    for_each_group(context_, groups_, tape_.group_edges.data(), [&](Index group, Range samples, const Context& inner) {
      const BackwardLoop<T> loop{.cell = cell_,
                                 .kernel = kernel_,
                                 .recurrent_kernel = recurrent_kernel_,
                                 .by_sample = by_sample_,
                                 .arguments = arguments_,
                                 .tape = tape_,
                                 .group = group,
                                 .samples = samples,
                                 .scratch = scratch_.for_group(group, samples),
                                 .context = inner};
      loop.run();
    });
    allocate_for_gradients(workspace);
    batch_gradients_.accumulate();
    sample_gradients_.accumulate();
  }

 private:
  using C = Compute<T>;

  TRAINKERN_DETAIL_NOINLINE void allocate_for_gradients(Workspace& workspace) {
    Arena::allocate(workspace, [&](Arena& arena) {
      batch_gradients_.allocate(arena);
      sample_gradients_.allocate(arena);
    });
  }

  const FusedCell<C>& cell_;
  const RnnBackward<T>& arguments_;
  Recording<float>& tape_;
  const Context& context_;

  Index groups_ = tape_.group_edges.size() - 1;
  Masks input_masks_ = arguments_.d_x.given() ? tape_.input_masks.get() : Masks();
  MaskedWeights<C> kernel_{cell_, cell_.kernel_transposed, input_masks_, tape_.steps, tape_.batch};
  MaskedWeights<C> recurrent_kernel_{cell_, cell_.recurrent_kernel_transposed, tape_.recurrent_masks.get(), tape_.steps,
                                     tape_.batch};
  SampleProducts<C> by_sample_{cell_, tape_.steps, tape_.batch};
  LoopScratch scratch_;

  std::array<MatrixGradient, 2> matrices_ = matrix_gradients(cell_, tape_, arguments_.d_weights);
  BatchGradients<C> batch_gradients_{.cell = cell_, .tape = tape_, .gradients = {}, .context = context_};
  SampleGradients<C> sample_gradients_{.cell = cell_, .tape = tape_, .gradients = {}, .context = context_};
};

}  // namespace trainkern::detail
