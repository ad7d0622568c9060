#pragma once

#include <algorithm>

#include "trainkern/rnn/cpu/fused/terms.hpp"
#include "trainkern/rnn/cpu/fused/weights.hpp"

namespace trainkern::detail {

/// After the backward loop: d_weights += operands^T * d_sums, as products over the records of all steps.
///
/// Threads share out the columns, and take the records by step and sample wherever the groups put them, so the order of
/// each sum does not depend on the number of threads. Masks are applied while the operands are packed.
class WeightGradients {
 public:
  WeightGradients(const FusedCell& cell, const Recording<float>& tape, const RnnWeights<float>& gradients,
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

  void take_scratch(Arena& arena) {
    if (tasks_ == 0) return;
    terms_ = arena.take<Term>(tape_.visits.size());
    ones_ = arena.take<float>(most_depth_);
    scratch_ = arena.take<float>(tasks_ * scratch_per_task());
  }

  void accumulate() const {
    if (tasks_ == 0) return;
    const Index count = list_terms(), depth = block_depth(count);
    std::fill_n(ones_, most_depth_, 1.0F);
    run_tasks(context_, tasks_, [&](Index task) {
      const FlushSubnormals flush;
      const Range cols = split(layout_.gate_count * gate_cols_, tasks_, task, tiling_.cols);
      for (Index k = 0; k < count; k += depth) add_block(block(task, terms_ + k, std::min(depth, count - k)), cols);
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
      if (visit.valid)
        terms_[count++] = {tape_.records.data() + visit.record * layout_.record_size<float>(), i % tape_.batch};
    }
    return count;
  }

  [[nodiscard]] Block shapes(Index depth) const {
    return {nullptr,
            {nullptr, depth, layout_.inputs, tiling_.rows},
            {nullptr, depth, layout_.units, tiling_.rows},
            {nullptr, depth, block_cols_, tiling_.cols},
            {nullptr, spread_stride<float>(std::max(layout_.inputs, layout_.units))}};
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
      if (g == first || g == layout_.sharing_input(g, input_masks.size()).begin)
        pack_operands(block, layout_.input_offset(), mask_of(input_masks, g), block.inputs);
      if (g == first || g == layout_.sharing_source(g, recurrent_masks.size()).begin) {
        pack_operands(block, layout_.gate(g).source * layout_.block, mask_of(recurrent_masks, g), block.sources);
      }
      const Index end = std::min(layout_.units, cols.end - g * gate_cols_);
      for (Index u = std::max<Index>(0, cols.begin - g * gate_cols_); u < end; u += block_cols_) {
        Panels<float> d_sums = block.d_sums;
        d_sums.count = std::min(block_cols_, end - u);
        const int target = layout_.gate(g).target;
        pack_d_sums(block, g * layout_.block + u, d_sums);
        add_product(block.inputs, d_sums, gradients_.kernel, gradients_.bias, g * layout_.units + u);
        if (target != g) pack_d_sums(block, target * layout_.block + u, d_sums);
        add_product(block.sources, d_sums, gradients_.recurrent_kernel, gradients_.recurrent_bias,
                    g * layout_.units + u);
      }
    }
  }

  void pack_operands(const Block& block, Index offset, const DropoutMask* mask, const Panels<float>& panels) const {
    dispatch(context_.isa, [&](auto target) {
      pack_left_terms(target, block.terms, offset, MaskAccess::rows(mask), block.staged, panels);
    });
  }

  void pack_d_sums(const Block& block, Index offset, const Panels<float>& panels) const {
    dispatch(context_.isa, [&](auto target) { pack_right_terms(target, block.terms, offset, panels); });
  }

  /// A bias is the weight of an operand that is always 1.
  void add_product(const Panels<float>& operands, const Panels<float>& d_sums, MatrixView<float> d_weights,
                   VectorView<float> d_bias, Index col) const {
    dispatch(context_.isa, [&](auto target) {
      multiply_block(target, BlockProduct<float>{{operands.data, operands.stride()},
                                                 true,
                                                 operands.count,
                                                 d_sums.readable(),
                                                 {d_weights.data() + col, d_weights.row_stride()},
                                                 true});
      if (d_bias.given())
        multiply_block(target,
                       BlockProduct<float>{{ones_, 0}, false, 1, d_sums.readable(), {d_bias.data() + col, 0}, true});
    });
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
