#pragma once

#include <algorithm>

#include "trainkern/rnn/cpu/cell_call.hpp"

namespace trainkern::detail {

/// Takes one group of samples forward through time. For an LSTM the stages are:
///
///   sums  = mask(x) W                   for a chunk of steps at once; or by sample, first of all
///   sums += mask(h) U                   for the valid samples of one step
///   h, c  = equations(sums + b, h, c)
///   y     = h
///
/// T is the type of x and y.
template <class T>
struct ForwardLoop {
  using C = Compute<T>;

  const CellCall<C>& call;
  const RnnForward<T>& arguments;
  Recording<C>* tape;  // null in evaluation
  Range samples;
  LoopScratch<C> scratch;
  Visit* latest;    // by sample
  Rows<C> records;  // the group's part of the tape, or room for one chunk
  Context context;
  const Plan& plan = call.plan;

  void run() const {
    const ProductScope scope(call.cell.multiplier);
    multiply_inputs_by_sample();
    for (Index b = samples.begin; b < samples.end; ++b) {
      call.load_state(b, arguments.h0, arguments.c0);
      latest[b] = {};
    }
    Index recorded = 0;  // the group's records before the step at hand
    for (Index n = 0; n < call.steps;) {
      Records<C> chunk{.rows = records.from(tape != nullptr ? recorded : 0), .places = scratch.places};
      const Index chunk_end = fill_chunk(n, chunk);
      if (chunk.count > 0) run_input_stages(chunk);

      for (Index done = 0; n < chunk_end; ++n) {
        const Index t = call.step_at(n);
        const Index valid_samples = visit_step(t, recorded);
        if (arguments.reset.given()) apply_resets();
        if (valid_samples > 0) run_step_stages(chunk.part(done, valid_samples));
        if (arguments.y.given() && valid_samples < samples.size()) write_padded_outputs(t);
        done += valid_samples;
        recorded += valid_samples;
      }
    }
    for (Index b = samples.begin; b < samples.end; ++b) {
      call.store_state(b, arguments.h, arguments.c);
      if (arguments.last.given()) convert_elements(outputs()[b], arguments.last.cols(), row_data(arguments.last, b));
    }
  }

 private:
  [[nodiscard]] Rows<C> outputs() const { return call.states.from(0, plan.output_offset); }

  /// Gives the chunk a record for each valid sample of the steps from the n-th on. Returns the n of the next chunk.
  Index fill_chunk(Index n, Records<C>& chunk) const {
    for (; n < call.steps && chunk.count <= call.chunk; ++n) {
      const Index t = call.step_at(n);
      for (Index b = samples.begin; b < samples.end; ++b) {
        if (Visit::is_valid(arguments, t, b)) chunk.places[chunk.count++] = Place{.step = t, .sample = b};
      }
    }
    return n;
  }

  /// Runs the input products that go by sample, for all steps at once. It first gives each step its records.
  void multiply_inputs_by_sample() const {
    bool have_records = false;
    for (Index i = 0; i < plan.product_count(); ++i) {
      if (!call.product(i).goes_by_sample) continue;
      if (!have_records) {
        std::fill(latest + samples.begin, latest + samples.end, Visit{});
        for (Index n = 0, recorded = 0; n < call.steps; ++n) recorded += visit_step(call.step_at(n), recorded);
        have_records = true;
      }
      call.product(i).by_sample.multiply(arguments.x, *tape, samples, context);
    }
  }

  /// Notes each sample's Visit to step t. Returns the number of samples for which it is valid.
  [[nodiscard]] Index visit_step(Index t, Index recorded) const {
    const Index first_record = samples.begin * call.steps + recorded;
    Index valid_samples = 0;
    for (Index b = samples.begin; b < samples.end; ++b) {
      Visit visit = Visit::to(arguments, call.cell.options, t, b, latest[b]);
      visit.record = first_record + valid_samples;
      latest[b] = visit;
      if (tape != nullptr) tape->visit(t, b) = visit;
      if (visit.valid) ++valid_samples;
    }
    return valid_samples;
  }

  void apply_resets() const {
    for (Index b = samples.begin; b < samples.end; ++b) {
      if (latest[b].reset) call.clear_state(b);
    }
  }

  void run_input_stages(const Records<C>& chunk) const {
    share_records(context, chunk.count, arguments.x.features(), [&](Share rows) {
      const Records<C> part = chunk.part(rows.begin, rows.size());
      transfer<T, C>(context.isa, part.owners(),
                     {.from = RowsFor<const T>::sequence(arguments.x),
                      .to = RowsFor<C>::records(part.at(plan.x_offset)),
                      .size = arguments.x.features(),
                      .to_has_room = true});
    });
    for (Index s = 0; s < plan.input_stages; ++s) run_stage(plan.stage(s), chunk, /*writes_y=*/false);
  }

  void run_step_stages(const Records<C>& step) const {
    transfer<C, C>(context.isa, step.owners(),
                   {.from = RowsFor<const C>::samples(call.states),
                    .to = RowsFor<C>::records(step.at(plan.saved_state.begin)),
                    .size = plan.saved_state.size()});
    for (Index s = plan.input_stages; s < plan.stage_count(); ++s)
      run_stage(plan.stage(s), step, /*writes_y=*/s + 1 == plan.stage_count() && arguments.y.given());
  }

  TRAINKERN_DETAIL_NOINLINE void run_stage(const PlanStage& stage, const Records<C>& some, bool writes_y) const {
    for (Index i = stage.products.begin; i < stage.products.end; ++i) {
      if (!call.product(i).goes_by_sample) multiply(i, some);
    }
    if (!call.cell.has_equations(stage, Pass::forward) && !writes_y) return;
    share_records(context, some.count, plan.record_size, [&](Share rows) {
      const Records<C> part = some.part(rows.begin, rows.size());
      call.run_equations(stage, part, samples, scratch, rows.task);
      if (writes_y) write_outputs(part.owners());
    });
  }

  void multiply(Index i, const Records<C>& some) const {
    const StepProduct& product = plan.product(i);
    const MaskedWeights<C>& weights = call.product(i).weights;
    const Index next_chunk = call.chunk + samples.size();
    const PrefetchRange<C> ahead =
        tape != nullptr ? call.records_ahead(*tape, some, next_chunk, i) : PrefetchRange<C>{};
    weights.for_each_mask([&](Gates gates) {
      const Rows<const C> a = operand(some, product, weights.masking(gates.begin), weights.terms(gates.begin));
      weights.multiply(gates, some.count, context, [&](int g) {
        return GateProduct<C>{.a = a,
                              .out = some.at(product.sum(g).offset),
                              .accumulate = product.sum(g).accumulates,
                              .ahead = ahead.part(product.gate_count, g)};
      });
    });
  }

  /// A product's left operand: the records themselves, or a masked or rounded copy in the scratch.
  [[nodiscard]] Rows<const C> operand(const Records<C>& some, const StepProduct& product, const Masking& masking,
                                      Index terms) const {
    const bool is_masked = masking.mask.words != nullptr;
    const Rows<const C> stored = some.at(product.operand), masked = is_masked ? scratch.operands : stored;
    if (!is_masked && !call.rounds_operands()) return stored;
    share_records(context, some.count, product.depth, [&](Share rows) {
      if (is_masked) {
        make_operand<C>(context.isa, some.part(rows.begin, rows.size()).owners(),
                        {.from = RowsFor<const C>::records(stored.from(rows.begin)),
                         .to = scratch.operands.from(rows.begin),
                         .size = product.depth,
                         .masking = masking});
      }
      if (call.rounds_operands()) {
        call.round_operand({.elements = masked.from(rows.begin), .count = rows.size(), .terms = terms},
                           scratch.words.from(rows.begin));
      }
    });
    return call.rounds_operands() ? scratch.words : masked;
  }

  void write_outputs(Places places) const {
    transfer<C, T>(context.isa, places,
                   {.from = RowsFor<const C>::samples(outputs()),
                    .to = RowsFor<T>::sequence(arguments.y),
                    .size = arguments.y.features()});
  }

  /// A padded step repeats the last output, or has zeros.
  void write_padded_outputs(Index t) const {
    for (Index b = samples.begin; b < samples.end; ++b) {
      if (latest[b].valid) continue;
      const Place place{.step = t, .sample = b};
      if (latest[b].output) {
        write_outputs({&place, 1});
      } else {
        std::fill_n(&arguments.y(t, b, 0), arguments.y.features(), T{0});
      }
    }
  }
};

/// One call's forward pass: its memory and its groups.
template <class T>
class CellForward {
  using C = Compute<T>;

 public:
  /// `tape` is null in evaluation, which has no masks.
  CellForward(const PackedCell<C>& cell, const RnnForward<T>& arguments, const CallMasks& masks, Recording<C>* tape,
              const Context& context)
      : arguments_(arguments),
        tape_(tape),
        context_(context),
        call_(cell, Pass::forward, arguments.x.steps(), arguments.x.batch(),
              group_count(cell, arguments.x.steps(), arguments.x.batch(), context)) {
    call_.masks = masks;
  }

  /// Allocates all that run() needs, in the workspace and in the tape, and leaves what the tape holds alone.
  TRAINKERN_DETAIL_NOINLINE void prepare(Workspace& workspace) {
    Arena::allocate(workspace, [&](Arena& arena) {
      call_.allocate(arena, context_);
      latest_ = arena.take<Visit>(call_.batch);
      if (tape_ != nullptr) return;
      edges_ = arena.take<Index>(call_.groups + 1);
      records_ = room_for<C>(arena, call_.first_row(call_.groups, call_.batch), records_.stride);
    });
    if (tape_ == nullptr) return;
    tape_->reserve(*call_.cell.shape, records_.stride, arguments_);
    tape_->group_edges.reserve_exactly(call_.groups + 1);
  }

  void run(Workspace& workspace) {
    prepare(workspace);
    if (tape_ != nullptr) {
      tape_->start(*call_.cell.shape, records_.stride, arguments_, context_);
      tape_->group_edges.resize_for_overwrite(call_.groups + 1);
      edges_ = tape_->group_edges.data();
      records_ = tape_->rows();
      call_.masks.zoneout = tape_->masks().zoneout;
    }
    find_group_edges(arguments_, call_.groups, edges_);
    call_.pack_kept_weights(context_);
    for_each_group(context_, call_.groups, edges_, [&](Index group, Range samples, const Context& inner) {
      const Index first_record = tape_ != nullptr ? samples.begin * call_.steps : call_.first_row(group, samples.begin);
      const ForwardLoop<T> loop{.call = call_,
                                .arguments = arguments_,
                                .tape = tape_,
                                .samples = samples,
                                .scratch = call_.scratch_of(group, samples),
                                .latest = latest_,
                                .records = records_.from(first_record),
                                .context = inner};
      loop.run();
    });
  }

 private:
  const RnnForward<T>& arguments_;
  Recording<C>* tape_;
  const Context& context_;
  CellCall<C> call_;
  Visit* latest_ = nullptr;
  Index* edges_ = nullptr;
  Rows<C> records_{.stride = call_.cell.record_stride()};
};

}  // namespace trainkern::detail
