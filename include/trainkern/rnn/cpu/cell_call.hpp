#pragma once

// What the forward and the backward time loop have in common: the plan of one call, and its memory.

#include <algorithm>
#include <memory>

#include "trainkern/rnn/cpu/groups.hpp"
#include "trainkern/rnn/cpu/products/masked_weights.hpp"
#include "trainkern/rnn/cpu/products/sample_products.hpp"

namespace trainkern::detail {

/// One of the cell's products, as this call does it.
template <class T>
struct CallProduct {
  MaskedWeights<T> weights;
  SampleProducts<T> by_sample;
  bool goes_by_sample = false;  // for all steps at once, outside the time loop
};

/// The scratch of one group's time loop.
///
/// Steps are taken in chunks, whose input stages are done together: enough rows to repay fetching the
/// weights, and few enough that they are still cached when their steps come.
template <class T>
struct LoopScratch {
  Rows<T> operands;         // a row for each record of a chunk
  Place* places = nullptr;  // likewise
  Rows<T> words;            // likewise, where products round their operands: one for each gate, side by side
  Rows<T> tiles;            // of a traced cell: a tile's rows for each task
};

template <class T>
class CellCall {
 public:
  CellCall(const PackedCell<T>& its_cell, Pass its_pass, Index its_steps, Index its_batch, Index its_groups)
      : cell(its_cell), pass(its_pass), steps(its_steps), batch(its_batch), groups(its_groups) {}

  /// `masks` must be set. Without d_x, the backward pass leaves out the products that lead to it.
  TRAINKERN_DETAIL_NOINLINE void allocate(Arena& arena, const Context& context, bool with_d_x = true) {
    const Index lanes = cell.multiplier.tiling().lanes, chunk_rows = first_row(groups, batch);
    const Index tasks =
        groups > 1 || context.executor == nullptr ? groups : std::max(1, context.executor->concurrency());
    const Index sums = pass == Pass::backward ? 2 * plan.gradient_sums : 0;  // of the current run of steps, and totals
    states = room_for<T>(arena, batch, spread_stride<T>(plan.state_size + sums + lanes));
    scratch_.operands = room_for<T>(arena, chunk_rows, operand_stride<T>(cell.max_operand_width));
    scratch_.places = arena.take<Place>(chunk_rows);
    scratch_.tiles =
        room_for<T>(arena, tasks * cell.tile_rows, plan.scratch_size > 0 ? spread_stride<T>(plan.scratch_size) : 0);

    products_ = arena.take<CallProduct<T>>(plan.product_count());
    Index max_words = 0;
    for (Index i = 0; i < plan.product_count(); ++i) {
      const StepProduct& shape = plan.product(i);
      max_words = std::max(max_words, pass == Pass::forward ? room_for_words(shape.depth)
                                                            : shape.gate_count * room_for_words(shape.units));
      const CallProduct<T> product = allocate_product(arena, i, context, with_d_x || !shape.reads_x());
      if (products_ != nullptr) std::construct_at(products_ + i, product);
    }
    if (rounds_operands()) scratch_.words = room_for<T>(arena, chunk_rows, spread_stride<T>(max_words));
  }

  /// Packs the weights that the batch's masks keep. Call it before the time loops.
  void pack_kept_weights(const Context& context) const {
    for (Index i = 0; i < plan.product_count(); ++i) products_[i].weights.pack_kept(context);
  }

  [[nodiscard]] const CallProduct<T>& product(Index i) const { return products_[i]; }

  /// Where the rows of a group's chunk start.
  [[nodiscard]] Index first_row(Index group, Index first_sample) const { return group * chunk + first_sample; }

  [[nodiscard]] LoopScratch<T> scratch_of(Index group, Range samples) const {
    const Index row = first_row(group, samples.begin);
    return {.operands = scratch_.operands.from(row),
            .places = scratch_.places + row,
            .words = scratch_.words.from(row),
            .tiles = scratch_.tiles.from(group * cell.tile_rows)};
  }

  /// The equations of a stage, for the records of some samples, in one task's part of a group's scratch.
  void run_equations(const PlanStage& stage, const Records<T>& records, Range samples, const LoopScratch<T>& scratch,
                     Index task) const {
    if (!cell.has_equations(stage, pass)) return;
    const EquationKernel<T> kernel = pass == Pass::forward ? cell.equations.forward : cell.equations.backward;
    kernel(cell.multiplier.isa(), {.plan = plan,
                                   .stage = stage,
                                   .records = records,
                                   .states = states,
                                   .constants = cell.constants.data(),
                                   .tile_rows = cell.tile_rows,
                                   .samples = samples,
                                   .scratch = scratch.tiles.from(task * cell.tile_rows),
                                   .masks = masks,
                                   .batch = batch});
  }

  /// Whether the products take bfloat16 operands, two to a 32-bit word.
  [[nodiscard]] bool rounds_operands() const { return cell.multiplier.terms_per_word() > 1; }
  [[nodiscard]] Index room_for_words(Index terms) const {
    return round_up(cell.multiplier.words(terms), cache_line / size_of<T>);
  }
  /// Only if rounds_operands().
  void round_operand(const Operand<T>& operand, Rows<T> words) const {
    cell.multiplier.kernels().pack_left(cell.multiplier.isa(), operand, words);
  }

  void clear_state(Index sample) const { std::fill_n(states[sample], plan.state_size, T{0}); }

  /// Fills a sample's state, or its gradient, from two matrices that may be absent.
  void load_state(Index sample, const MatrixView<const T>& h, const MatrixView<const T>& c) const {
    std::fill_n(states[sample], states.stride, T{0});
    if (h.given()) std::copy_n(row_data(h, sample), h.cols(), states[sample]);
    if (c.given()) std::copy_n(row_data(c, sample), c.cols(), states[sample] + plan.c_offset);
  }

  void store_state(Index sample, const MatrixView<T>& h, const MatrixView<T>& c) const {
    if (h.given()) std::copy_n(states[sample], h.cols(), row_data(h, sample));
    if (c.given()) std::copy_n(states[sample] + plan.c_offset, c.cols(), row_data(c, sample));
  }

  /// What a product should prefetch: its part of as many records as `some` has, `distance` records away in the tape.
  [[nodiscard]] PrefetchRange<T> records_ahead(const Recording<T>& tape, const Records<T>& some, Index distance,
                                               Index product) const {
    const Index first = some.rows.data - tape.records.data() + distance * some.rows.stride;
    const Index size = some.count * some.rows.stride;
    const Index first_product = plan.stage(plan.input_stages).products.begin;
    if (product < first_product || first < 0 || first + size > tape.records.size() || !cell.weights_stay_cached())
      return {};
    return PrefetchRange<T>{tape.records.data() + first, size}.part(plan.product_count() - first_product,
                                                                    product - first_product);
  }

  /// The step that is processed n-th.
  [[nodiscard]] Index step_at(Index n) const { return cell.options.reverse ? steps - 1 - n : n; }

  static constexpr Index chunk_records = 192;

  const PackedCell<T>& cell;
  const Plan& plan = cell.plan;
  Pass pass;
  Index steps, batch, groups;
  /// A chunk takes further steps until it has more records than this.
  Index chunk = std::clamp<Index>((steps - 1) * batch, 0, chunk_records - 1);
  CallMasks masks;
  Rows<T> states;  // by sample

 private:
  CallProduct<T> allocate_product(Arena& arena, Index i, const Context& context, bool is_needed) const {
    const StepProduct& shape = plan.product(i);
    const PackedProduct<T>& packed = cell.weights_of(i);
    const Masks own = is_needed ? masks.of(shape.mask, shape.gate_count) : Masks();
    const Skipping skipping = cell.skipping(shape, own, steps, batch);
    // Going by sample, the forward product comes first of all, so it cannot add to another.
    const bool can_go_by_sample = shape.reads_x() && (pass == Pass::backward || !shape.sum(0).accumulates);
    CallProduct<T> product{
        .weights = MaskedWeights<T>(pass == Pass::forward ? packed.plain : packed.transposed, own, skipping),
        .by_sample = SampleProducts<T>(shape, packed.plain, own, steps, batch),
        .goes_by_sample = skipping == Skipping::by_sample && can_go_by_sample};
    product.weights.allocate(arena, context);
    if (product.goes_by_sample) product.by_sample.allocate(arena);
    if (product.goes_by_sample && pass == Pass::backward) product.by_sample.allocate_blocks(arena, groups, context);
    return product;
  }

  LoopScratch<T> scratch_;
  CallProduct<T>* products_ = nullptr;
};

}  // namespace trainkern::detail
