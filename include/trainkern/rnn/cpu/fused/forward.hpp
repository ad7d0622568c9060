#pragma once

#include <algorithm>

#include "trainkern/rnn/cpu/fused/groups.hpp"
#include "trainkern/rnn/cpu/fused/masked_weights.hpp"
#include "trainkern/rnn/cpu/fused/sample_products.hpp"

namespace trainkern::detail {

/// Takes one group of samples forward through time:
///
///   sums  = mask(x) W                   multiply_inputs, for a chunk of steps at once; or by sample, first of all
///   sums += mask(h) U                   step_forward, for the valid samples of one step
///   h, c  = equations(sums + b, h, c)
///   y     = h                           write_outputs
template <class T>
struct ForwardLoop {
  const FusedCell<Compute<T>>& cell;
  const MaskedWeights<Compute<T>>&kernel, &recurrent_kernel;
  const SampleProducts<Compute<T>>& by_sample;
  const RnnForward<T>& arguments;
  Recording<float>* tape;  // null in evaluation
  Range samples;
  LoopScratch scratch;
  Visit* latest;        // by sample
  Rows<float> records;  // the group's part of the tape, or room for one chunk
  Context context;
  const Layout& layout = cell.layout;

  void run() const {
    if (kernel.skipping() == Skipping::by_sample) multiply_inputs_by_sample();
    for (Index b = samples.begin; b < samples.end; ++b) {
      load_state(layout, arguments.h0, arguments.c0, b, scratch.states[b]);
      latest[b] = {};
    }
    Index recorded = 0;  // the group's records before the step at hand
    for (Index n = 0; n < arguments.x.steps();) {
      Records chunk{.rows = records.from(tape != nullptr ? recorded : 0), .places = scratch.places};
      const Index chunk_end = fill_chunk(n, chunk);
      if (chunk.count > 0) multiply_inputs(chunk);

      for (Index done = 0; n < chunk_end; ++n) {
        const Index t = layout.step_at(n, arguments.x.steps());
        const Index valid_samples = visit_step(t, recorded);
        apply_resets();
        const Records step = chunk.part(done, valid_samples);
        if (valid_samples > 0) step_forward(step);
        if (arguments.y.given()) write_outputs(t, step);
        done += valid_samples;
        recorded += valid_samples;
      }
    }
    for (Index b = samples.begin; b < samples.end; ++b)
      store_state(layout, scratch.states[b], b, arguments.h, arguments.c);
  }

 private:
  /// Gives the chunk a record for each valid sample of the steps from the n-th on. Returns the n of the next chunk.
  Index fill_chunk(Index n, Records& chunk) const {
    for (; n < arguments.x.steps() && chunk.count <= scratch.chunk; ++n) {
      const Index t = layout.step_at(n, arguments.x.steps());
      for (Index b = samples.begin; b < samples.end; ++b) {
        if (Visit::is_valid(arguments, t, b)) chunk.places[chunk.count++] = Place{.step = t, .sample = b};
      }
    }
    return n;
  }

  /// sums = mask(x) W for all steps, which must first be given their records.
  void multiply_inputs_by_sample() const {
    std::fill(latest + samples.begin, latest + samples.end, Visit{});
    for (Index n = 0, recorded = 0; n < arguments.x.steps(); ++n)
      recorded += visit_step(layout.step_at(n, arguments.x.steps()), recorded);
    by_sample.multiply(arguments.x, *tape, samples, context);
  }

  /// Records x, and sums = mask(x) W unless that is done.
  void multiply_inputs(const Records& chunk) const {
    const Rows<float> x = chunk.at(layout.input_offset());
    transfer<T>(context.isa, chunk,
                {.from = RowsFor<const T>::sequence(arguments.x), .to = Sink::records(x), .size = layout.inputs});
    if (kernel.skipping() == Skipping::by_sample) return;
    for_each_mask(layout.all_gates(), arguments.input_masks, [&](Gates gates, const DropoutMask* /*mask*/) {
      const Rows<const float> a = operand(chunk, x, layout.inputs, kernel.masking(gates.begin));
      kernel.multiply(gates, chunk.count, context,
                      [&](int g) { return GateProduct{.a = a, .out = chunk.at(layout.offset_of(g))}; });
    });
  }

  /// Notes what step t is to each sample. Returns the number of samples for which it is valid.
  [[nodiscard]] Index visit_step(Index t, Index recorded) const {
    const Index first_record = samples.begin * arguments.x.steps() + recorded;
    Index valid_samples = 0;
    for (Index b = samples.begin; b < samples.end; ++b) {
      Visit visit = Visit::to(arguments, layout.options, t, b, latest[b]);
      visit.record = first_record + valid_samples;
      latest[b] = visit;
      if (tape != nullptr) tape->visit(t, b) = visit;
      if (visit.valid) ++valid_samples;
    }
    return valid_samples;
  }

  void apply_resets() const {
    for (Index b = samples.begin; b < samples.end; ++b) {
      if (latest[b].reset) clear_state(layout, scratch.states[b]);
    }
  }

  /// sums += mask(h) U, and then the cell's equations, stage by stage.
  void step_forward(const Records& step) const {
    const Rows<float> h = step.at(layout.offset_of(layout.previous_h));
    transfer(context.isa, step,
             {.from = Source::samples(scratch.states), .to = Sink::records(h), .size = layout.block});
    for (int s = 0; s < layout.stage_count; ++s) {
      const Stage& stage = layout.stage(s);
      for_each_mask(stage.gates, arguments.recurrent_masks,
                    [&](Gates gates, const DropoutMask* /*mask*/) { multiply_state(step, gates); });
      cell.forward_gates(context.isa, cell.gate_job(step, scratch.states, stage));
    }
  }

  void multiply_state(const Records& step, Gates gates) const {
    const Rows<float> source = step.at(layout.offset_of(layout.gate(gates.begin).source));
    const Rows<const float> a = operand(step, source, layout.units, recurrent_kernel.masking(gates.begin));
    recurrent_kernel.multiply(gates, step.count, context, [&](int g) {
      const int target = layout.gate(g).target;
      const bool holds_input_product = target == g;
      return GateProduct{.a = a, .out = step.at(layout.offset_of(target)), .accumulate = holds_input_product};
    });
  }

  /// y = h, or zeros where a padded step has no output.
  void write_outputs(Index t, const Records& step) const {
    const Transfer<float, T> h_to_y{
        .from = Source::samples(scratch.states), .to = RowsFor<T>::sequence(arguments.y), .size = layout.units};
    transfer(context.isa, step, h_to_y);
    if (step.count == samples.size()) return;
    for (Index b = samples.begin; b < samples.end; ++b) {
      if (latest[b].valid) continue;
      Place place{.step = t, .sample = b};
      if (latest[b].output) {
        transfer(context.isa, {.places = &place, .count = 1}, h_to_y);
      } else {
        std::fill_n(&arguments.y(t, b, 0), layout.units, T{0});
      }
    }
  }

  /// The rows as a product takes them: in scratch, unless they are that already.
  [[nodiscard]] Rows<const float> operand(const Records& owners, Rows<const float> rows, Index size,
                                          const Masking& masking) const {
    if (masking.mask.words == nullptr && !cell.format.paired) return rows;
    cell.format.make_operand(context.isa, owners,
                             {.from = Source::records(rows), .to = scratch.operands, .size = size, .masking = masking});
    return scratch.operands;
  }
};

/// One call's forward pass: its plan, its memory and its groups.
template <class T>
class FusedForward {
 public:
  /// `tape` is null in evaluation, which has no masks.
  FusedForward(const FusedCell<Compute<T>>& cell, const RnnForward<T>& arguments, Recording<float>* tape,
               const Context& context)
      : cell_(cell), arguments_(arguments), tape_(tape), context_(context) {}

  /// Makes all the room, in the workspace and in the tape, and leaves what the tape holds alone.
  TRAINKERN_DETAIL_NOINLINE void prepare(Workspace& workspace) {
    Arena::allocate(workspace, [&](Arena& arena) {
      scratch_ = LoopScratch(arena, cell_.layout, steps_, batch_, groups_);
      latest_ = arena.take<Visit>(batch_);
      kernel_.allocate(arena, context_);
      recurrent_kernel_.allocate(arena, context_);
      if (kernel_.skipping() == Skipping::by_sample) by_sample_.allocate(arena);
      if (tape_ != nullptr) return;
      edges_ = arena.take<Index>(groups_ + 1);
      records_.data = arena.take<float>(scratch_.first_row(groups_, batch_) * records_.stride);
    });
    if (tape_ == nullptr) return;
    tape_->reserve(cell_.layout, arguments_);
    tape_->group_edges.reserve_exactly(groups_ + 1);
  }

  void run(Workspace& workspace) {
    prepare(workspace);
    if (tape_ != nullptr) {
      tape_->start(cell_.layout, arguments_);
      tape_->group_edges.resize_for_overwrite(groups_ + 1);
      edges_ = tape_->group_edges.data();
      records_.data = tape_->records.data();
    }
    find_group_edges(arguments_, groups_, edges_);
    kernel_.pack_kept(context_);
    recurrent_kernel_.pack_kept(context_);
    for_each_group(context_, groups_, edges_, [&](Index group, Range samples, const Context& inner) {
      const Index first_record = tape_ != nullptr ? samples.begin * steps_ : scratch_.first_row(group, samples.begin);
      const ForwardLoop<T> loop{.cell = cell_,
                                .kernel = kernel_,
                                .recurrent_kernel = recurrent_kernel_,
                                .by_sample = by_sample_,
                                .arguments = arguments_,
                                .tape = tape_,
                                .samples = samples,
                                .scratch = scratch_.for_group(group, samples),
                                .latest = latest_,
                                .records = records_.from(first_record),
                                .context = inner};
      loop.run();
    });
  }

 private:
  const FusedCell<Compute<T>>& cell_;
  const RnnForward<T>& arguments_;
  Recording<float>* tape_;
  const Context& context_;

  Index steps_ = arguments_.x.steps(), batch_ = arguments_.x.batch();
  Index groups_ = group_count(cell_, steps_, batch_, context_);
  MaskedWeights<Compute<T>> kernel_{cell_, cell_.kernel, arguments_.input_masks, steps_, batch_};
  MaskedWeights<Compute<T>> recurrent_kernel_{cell_, cell_.recurrent_kernel, arguments_.recurrent_masks, steps_,
                                              batch_};
  SampleProducts<Compute<T>> by_sample_{cell_, steps_, batch_};
  LoopScratch scratch_;
  Visit* latest_ = nullptr;
  Index* edges_ = nullptr;
  Rows<float> records_{.stride = cell_.layout.template record_size<float>()};
};

}  // namespace trainkern::detail
