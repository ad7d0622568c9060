#pragma once

#include <algorithm>

#include "trainkern/rnn/cpu/cell_call.hpp"
#include "trainkern/rnn/cpu/products/weight_gradients.hpp"

namespace trainkern::detail {

/// Takes one group of samples backward through time. Each record is left with its d_sums, for the weights' gradients.
/// For an LSTM the stages are:
///
///   d_h += d_y                                        for the valid samples of one step
///   d_sums, d_h, d_c = equations'(record, d_h, d_c)
///   d_h += mask(d_sums U^T)
///   d_x  = mask(d_sums W^T)                           for a chunk of steps at once; or by sample, last of all
template <class T>
struct BackwardLoop {
  using C = Compute<T>;

  const CellCall<C>& call;  // its states hold gradients
  const RnnBackward<T>& arguments;
  Recording<C>& tape;
  Index group;
  Range samples;
  LoopScratch<C> scratch;
  Context context;
  const Plan& plan = call.plan;
  bool d_x_is_a_sum = has_several_terms_of_d_x();  // so it is cleared first

  void run() const {
    const ProductScope scope(call.cell.multiplier);
    for (Index b = samples.begin; b < samples.end; ++b) load_state(b);
    for (Index n = call.steps - 1; n >= 0;) {
      // A chunk grows towards its start, as the steps come from the last to the first.
      Records<C> chunk{.places = scratch.places + call.chunk + samples.size()};
      bool ends_run = false;
      for (; n >= 0 && chunk.count <= call.chunk && !ends_run; --n) {
        const Index t = call.step_at(n);
        const Index valid_samples = prepend_step(t, chunk);
        if (valid_samples < samples.size()) handle_padding(t);
        if (valid_samples > 0) run_step_stages(chunk.part(0, valid_samples));
        stop_at_resets(t);
        ends_run = n % longest_run == 0;
      }
      if (chunk.count > 0) run_input_stages(chunk);
      if (ends_run) end_run_of_vector_gradients();
    }
    for (Index i = 0; i < plan.product_count(); ++i) {
      if (call.product(i).goes_by_sample)
        call.product(i).by_sample.propagate(arguments.d_x, d_x_is_a_sum, tape, group, samples, context);
    }
    for (Index b = samples.begin; b < samples.end; ++b) call.store_state(b, arguments.d_h0, arguments.d_c0);
  }

 private:
  [[nodiscard]] Rows<C> d_outputs() const { return call.states.from(0, plan.output_offset); }

  /// False if one product gives all of d_x.
  [[nodiscard]] bool has_several_terms_of_d_x() const {
    Index products = 0, columns = 0;
    for (const StepProduct& product : plan.products) {
      products += product.reads_x() ? 1 : 0;
      columns += product.reads_x() ? product.depth : 0;
    }
    return plan.d_x_offset >= 0 || products != 1 || columns != call.cell.shape->inputs;
  }

  void load_state(Index b) const {
    call.load_state(b, arguments.d_h, arguments.d_c);
    for (Index i = 0; i < arguments.d_last.cols(); ++i) d_outputs()[b][i] += static_cast<C>(arguments.d_last(b, i));
  }

  /// Puts the records of step t before those of the chunk, and returns their number.
  Index prepend_step(Index t, Records<C>& chunk) const {
    Index count = 0, first_record = 0;
    for (Index b = samples.end - 1; b >= samples.begin; --b) {
      const Visit& visit = tape.visit(t, b);
      if (!visit.valid) continue;
      first_record = visit.record;
      ++count;
      chunk.places[-count] = Place{.step = t, .sample = b};
    }
    if (count > 0)
      chunk = Records<C>{
          .rows = tape.rows().from(first_record), .places = chunk.places - count, .count = chunk.count + count};
    return count;
  }

  /// A padded step has d_x = 0. If it repeated an output, its d_y belongs to the state.
  void handle_padding(Index t) const {
    for (Index b = samples.begin; b < samples.end; ++b) {
      const Visit& visit = tape.visit(t, b);
      if (visit.valid) continue;
      const Place place{.step = t, .sample = b};
      if (visit.output) add_d_y({&place, 1});
      if (arguments.d_x.given()) clear_d_x(place);
    }
  }

  /// No gradient passes a reset.
  void stop_at_resets(Index t) const {
    for (Index b = samples.begin; b < samples.end; ++b) {
      if (tape.visit(t, b).reset) call.clear_state(b);
    }
  }

  void clear_d_x(Place place) const {
    std::fill_n(&arguments.d_x(place.step, place.sample, 0), arguments.d_x.features(), T{0});
  }

  void add_d_y(Places places) const {
    if (!arguments.d_y.given()) return;
    transfer<T, C>(context.isa, places,
                   {.from = RowsFor<const T>::sequence(arguments.d_y),
                    .to = RowsFor<C>::samples(d_outputs()),
                    .size = arguments.d_y.features(),
                    .accumulate = true,
                    .to_has_room = true});
  }

  void run_step_stages(const Records<C>& step) const {
    for (Index s = plan.stage_count() - 1; s >= plan.input_stages; --s) {
      const bool is_last = s + 1 == plan.stage_count();
      if (is_last || call.cell.has_equations(plan.stage(s), Pass::backward)) {
        share_records(context, step.count, plan.record_size, [&](Share rows) {
          const Records<C> part = step.part(rows.begin, rows.size());
          if (is_last) add_d_y(part.owners());
          call.run_equations(plan.stage(s), part, samples, scratch, rows.task);
        });
      }
      propagate(plan.stage(s), step);
    }
  }

  void run_input_stages(const Records<C>& chunk) const {
    if (arguments.d_x.given() && d_x_is_a_sum) {
      for (const Place place : chunk.owners()) clear_d_x(place);
    }
    for (Index s = plan.input_stages - 1; s >= 0; --s) {
      // A sample has many records here, and they all add to its sums, so threads share out the samples.
      if (call.cell.has_equations(plan.stage(s), Pass::backward)) {
        share_records(context, samples.size(), plan.record_size * chunk.count / samples.size(), [&](Share own) {
          call.run_equations(plan.stage(s), chunk, {samples.begin + own.begin, samples.begin + own.end}, scratch,
                             own.task);
        });
      }
      propagate(plan.stage(s), chunk);
    }
    if (arguments.d_x.given() && plan.d_x_offset >= 0) {
      send_to_d_x(chunk, {.from = RowsFor<const C>::records(chunk.at(plan.d_x_offset)),
                          .to = RowsFor<T>::sequence(arguments.d_x),
                          .size = arguments.d_x.features(),
                          .accumulate = true});
    }
  }

  /// d_operand = mask(d_sums W^T) for a stage's products. Those of gates that share a mask are summed before it.
  TRAINKERN_DETAIL_NOINLINE void propagate(const PlanStage& stage, const Records<C>& some) const {
    for (Index i = stage.products.begin; i < stage.products.end; ++i) {
      const StepProduct& product = plan.product(i);
      const MaskedWeights<C>& weights = call.product(i).weights;
      if (product.reads_x() && !arguments.d_x.given()) continue;
      if (call.product(i).goes_by_sample) {
        call.product(i).by_sample.clear_past_units(some);
        continue;
      }
      weights.for_each_mask([&](Gates gates) {
        multiply_d_sums(i, some, gates);
        send_to_operand(product, some, weights.masking(gates.begin), /*is_first=*/gates.begin == 0);
      });
    }
  }

  /// Leaves in scratch.operands the sum, over some gates, of the records' d_sums times that gate's weights.
  void multiply_d_sums(Index i, const Records<C>& some, Gates gates) const {
    const StepProduct& product = plan.product(i);
    const PrefetchRange<C> step_before = call.records_ahead(tape, some, -some.count, i);
    const auto d_sums = [&](int g) { return some.at(product.sum(g).offset); };
    const auto words = [&](int g) { return scratch.words.from(0, g * call.room_for_words(product.units)); };
    if (call.rounds_operands()) {
      share_records(context, some.count, gates.size() * product.units, [&](Share rows) {
        for (int g = gates.begin; g < gates.end; ++g) {
          call.round_operand({.elements = d_sums(g).from(rows.begin), .count = rows.size(), .terms = product.units},
                             words(g).from(rows.begin));
        }
      });
    }
    call.product(i).weights.multiply(gates, some.count, context, [&](int g) {
      return GateProduct<C>{.a = call.rounds_operands() ? words(g) : d_sums(g),
                            .out = scratch.operands,
                            .accumulate = g > gates.begin,
                            .ahead = step_before.part(product.gate_count, g)};
    });
  }

  void send_to_operand(const StepProduct& product, const Records<C>& some, const Masking& masking,
                       bool is_first) const {
    const auto from = RowsFor<const C>::records(scratch.operands);
    const auto [area, offset] = product.d_operand;
    if (area == Area::d_x) {
      return send_to_d_x(some, {.from = from,
                                .to = RowsFor<T>::sequence(arguments.d_x, offset),
                                .size = product.depth,
                                .masking = masking,
                                .accumulate = d_x_is_a_sum || !is_first});
    }
    const bool is_state = area == Area::state;
    transfer<C, C>(
        context.isa, some.owners(),
        {.from = from,
         .to = is_state ? RowsFor<C>::samples(call.states.from(0, offset)) : RowsFor<C>::records(some.at(offset)),
         .size = product.depth,
         .masking = masking,
         .accumulate = is_state || !is_first,
         .to_has_room = true});
  }

  /// `job` takes its rows from records.
  void send_to_d_x(const Records<C>& some, const Transfer<C, T>& job) const {
    share_records(context, some.count, job.size, [&](Share rows) {
      Transfer<C, T> own = job;
      own.from.data += rows.begin * job.from.record_stride;
      transfer<C, T>(context.isa, some.part(rows.begin, rows.size()).owners(), own);
    });
  }

  /// One long sum would lose its later terms to rounding. So the sums of each run of steps are added to a second set.
  void end_run_of_vector_gradients() const {
    for (Index b = samples.begin; b < samples.end; ++b) {
      C* const sums = call.states[b] + plan.state_size;
      add_elements(sums + plan.gradient_sums, sums, plan.gradient_sums);
      std::fill_n(sums, plan.gradient_sums, C{0});
    }
  }
};

/// One call's backward pass: the time loops of the forward pass's groups, and then the weights' gradients.
template <class T>
class CellBackward {
  using C = Compute<T>;

 public:
  TRAINKERN_DETAIL_NOINLINE CellBackward(const PackedCell<C>& cell, const RnnBackward<T>& arguments, Recording<C>& tape,
                                         const Context& context)
      : arguments_(arguments),
        tape_(tape),
        context_(context),
        call_(cell, Pass::backward, tape.steps, tape.batch, tape.group_edges.size() - 1),
        d_weights_(gradients_in(*cell.shape, arguments)) {
    call_.masks = tape.masks();
  }

  /// The time loops and then the weights' gradients use the same workspace. After this it has room for either.
  TRAINKERN_DETAIL_NOINLINE void prepare(Workspace& workspace) {
    WeightGradients<C>{call_.cell, tape_, d_weights_, context_}.prepare(workspace);
    Arena::allocate(workspace, [&](Arena& arena) { call_.allocate(arena, context_, arguments_.d_x.given()); });
  }

  void run(Workspace& workspace) {
    prepare(workspace);
    call_.pack_kept_weights(context_);
    for_each_group(context_, call_.groups, tape_.group_edges.data(),
                   [&](Index group, Range samples, const Context& inner) {
                     const BackwardLoop<T> loop{.call = call_,
                                                .arguments = arguments_,
                                                .tape = tape_,
                                                .group = group,
                                                .samples = samples,
                                                .scratch = call_.scratch_of(group, samples),
                                                .context = inner};
                     loop.run();
                   });
    add_vector_gradients();
    WeightGradients<C>{call_.cell, tape_, d_weights_, context_}.accumulate(workspace);
  }

 private:
  /// Adds the samples' sums up pairwise, and then adds the total to the gradients of the vectors.
  void add_vector_gradients() const {
    const Plan& plan = call_.plan;
    if (plan.gradient_sums == 0 || tape_.visits.size() == 0 || d_weights_.empty()) return;
    const FlushSubnormals flush;
    const Rows<C> totals = call_.states.from(0, plan.gradient_sums);
    for (Index apart = 1; apart < call_.batch; apart *= 2) {
      for (Index b = 0; b + apart < call_.batch; b += 2 * apart)
        add_elements(totals[b] + plan.state_size, totals[b + apart] + plan.state_size, plan.gradient_sums);
    }
    for (const VectorPart& part : plan.vector_gradients) {
      const MatrixView<C> gradient = d_weights_[part.weight];
      if (gradient.given()) add_elements(gradient.data() + part.first, totals[0] + part.offset, part.size);
    }
  }

  const RnnBackward<T>& arguments_;
  Recording<C>& tape_;
  const Context& context_;
  CellCall<C> call_;
  WeightList<C> d_weights_;
};

}  // namespace trainkern::detail
