#pragma once

#include <algorithm>

#include "trainkern/rnn/cpu/fused/terms.hpp"
#include "trainkern/rnn/cpu/fused/weights.hpp"

namespace trainkern::detail {

/// After the backward loop: d_weights += operands^T * d_sums, as products over the records of all steps.
///
/// Threads share out the columns, and take the records by step and sample wherever the groups put them, so the order of
/// each sum does not depend on the number of threads. Masks are applied while the operands are packed.
template <class T>
class WeightGradients {
 public:
  WeightGradients(const FusedCell<T>& cell, const Recording<float>& tape, const RnnWeights<float>& gradients,
                  const Context& context)
      : layout_(cell.layout),
        tape_(tape),
        gradients_(gradients),
        context_(context),
        tiling_(Tiling::of<float>(context.isa)),
        gate_cols_(round_up(layout_.units, tiling_.cols)) {
    if (!gradients.kernel.given() || tape.visits.size() == 0) return;
    // A task must also repay fetching and packing the operands for itself.
    const Index wanted =
        task_count(context, tape.visits.size(), ceil_div(2 * product_task_size, cell.work_per_record()));
    tasks_ = std::min(wanted, layout_.gate_count * gate_cols_ / tiling_.cols);
    most_depth_ = std::min(tape.visits.size(), max_block_depth);
    block_cols_ = std::min(gate_cols_, block_cols<float>(most_depth_, tiling_));
  }

  void allocate(Arena& arena) {
    if (tasks_ == 0) return;
    terms_ = arena.take<Term>(tape_.visits.size());
    ones_ = arena.take<float>(most_depth_);
    scratch_ = arena.take<float>(tasks_ * scratch_per_task());
  }

  void accumulate() const {
    if (tasks_ == 0) return;
    const Index count = list_terms();
    const Index depth = block_depth(count);
    std::fill_n(ones_, most_depth_, 1.0F);
    const Sharing columns{.size = layout_.gate_count * gate_cols_, .tasks = tasks_, .grain = tiling_.cols};
    for_each_share(context_, columns, [&](Share cols) {
      const FlushSubnormals flush;
      for (Index k = 0; k < count; k += depth)
        add_block(block(cols.task, terms_ + k, std::min(depth, count - k)), cols);
    });
  }

 private:
  /// Some terms of the sums, and a task's room to pack them in.
  struct Block {
    const Term* terms;
    Panels<float> inputs, sources, d_sums;
    Rows<float> staged;
  };

  [[nodiscard]] Index list_terms() const {
    Index count = 0;
    for (Index i = 0; i < tape_.visits.size(); ++i) {
      const Visit& visit = tape_.visits[i];
      if (!visit.valid) continue;
      const float* const record = tape_.records.data() + visit.record * layout_.record_size<float>();
      terms_[count++] = {.record = record, .sample = i % tape_.batch};
    }
    return count;
  }

  [[nodiscard]] Block shapes(Index depth) const {
    return {.terms = nullptr,
            .inputs = {.depth = depth, .count = layout_.inputs, .width = tiling_.rows},
            .sources = {.depth = depth, .count = layout_.units, .width = tiling_.rows},
            .d_sums = {.depth = depth, .count = block_cols_, .width = tiling_.cols},
            .staged = {.stride = spread_stride<float>(std::max(layout_.inputs, layout_.units))}};
  }

  [[nodiscard]] Index scratch_per_task() const {
    const Block most = shapes(most_depth_);
    return most.inputs.size() + most.sources.size() + most.d_sums.size() + left_pack_terms * most.staged.stride;
  }

  [[nodiscard]] Block block(Index task, const Term* terms, Index depth) const {
    Block block = shapes(depth);
    block.terms = terms;
    block.inputs.data = scratch_ + task * scratch_per_task();
    block.sources.data = block.inputs.data + block.inputs.size();
    block.d_sums.data = block.sources.data + block.sources.size();
    block.staged.data = block.d_sums.data + block.d_sums.size();
    return block;
  }

  /// `cols` counts gate_cols_ for each gate.
  void add_block(const Block& block, Range cols) const {
    const Masks input_masks = tape_.input_masks.get(), recurrent_masks = tape_.recurrent_masks.get();
    const auto first = static_cast<int>(cols.begin / gate_cols_);
    for (int g = first; g * gate_cols_ < cols.end; ++g) {
      // An operand stays packed for as long as gates see it through the same mask.
      const Gate& gate = layout_.gate(g);
      if (g == first || input_masks.size() > 1)
        pack_operands(block, layout_.input_offset(), mask_of(input_masks, g), block.inputs);
      if (g == first || recurrent_masks.size() > 1 || gate.source != layout_.gate(g - 1).source)
        pack_operands(block, layout_.offset_of(gate.source), mask_of(recurrent_masks, g), block.sources);

      const Index first_unit = std::max<Index>(0, cols.begin - g * gate_cols_);
      const Index end_unit = std::min(layout_.units, cols.end - g * gate_cols_);
      for (Index u = first_unit; u < end_unit; u += block_cols_) {
        const Index column = g * layout_.units + u;
        Panels<float> d_sums = block.d_sums;
        d_sums.count = std::min(block_cols_, end_unit - u);
        pack_d_sums(block, layout_.offset_of(g) + u, d_sums);
        add_product(block.inputs, d_sums, gradients_.kernel, gradients_.bias, column);
        if (gate.target != g) pack_d_sums(block, layout_.offset_of(gate.target) + u, d_sums);
        add_product(block.sources, d_sums, gradients_.recurrent_kernel, gradients_.recurrent_bias, column);
      }
    }
  }

  TRAINKERN_DETAIL_NOINLINE void pack_operands(const Block& block, Index offset, const DropoutMask* mask,
                                               const Panels<float>& panels) const {
    dispatch(context_.isa, [&](auto target) {
      pack_left_terms(target, block.terms, offset, MaskAccess::rows(mask), block.staged, panels);
    });
  }

  TRAINKERN_DETAIL_NOINLINE void pack_d_sums(const Block& block, Index offset, const Panels<float>& panels) const {
    dispatch(context_.isa, [&](auto target) { pack_right_terms(target, block.terms, offset, panels); });
  }

  /// A bias is the weight of an operand that is always 1.
  TRAINKERN_DETAIL_NOINLINE void add_product(const Panels<float>& operands, const Panels<float>& d_sums,
                                             MatrixView<float> d_weights, VectorView<float> d_bias,
                                             Index column) const {
    multiply({.a = {.data = operands.data, .stride = operands.stride()},
              .a_layout = LeftLayout::packed,
              .rows = operands.count,
              .b = d_sums.readable(),
              .out = {.data = d_weights.data() + column, .stride = d_weights.row_stride()},
              .accumulate = true});
    if (!d_bias.given()) return;
    multiply({.a = {.data = ones_},
              .rows = 1,
              .b = d_sums.readable(),
              .out = {.data = d_bias.data() + column},
              .accumulate = true});
  }

  void multiply(const BlockProduct<float>& product) const {
    dispatch(context_.isa, [&](auto target) { multiply_block(target, product); });
  }

  const Layout& layout_;
  const Recording<float>& tape_;
  RnnWeights<float> gradients_;
  Context context_;
  Tiling tiling_;
  Index gate_cols_;  // units, rounded up to whole panels
  Index tasks_ = 0, most_depth_ = 0, block_cols_ = 0;
  Term* terms_ = nullptr;
  float *ones_ = nullptr, *scratch_ = nullptr;
};

}  // namespace trainkern::detail
