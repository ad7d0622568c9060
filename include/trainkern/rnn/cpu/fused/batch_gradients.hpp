#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <utility>

#include "trainkern/rnn/cpu/fused/terms.hpp"

namespace trainkern::detail {

/// Adds to the gradients of the matrices that do not skip by sample, with products over the whole batch's records.
///
/// Threads share out the columns, and take the records by step and sample wherever the groups put them, so the order of
/// each sum does not depend on the number of threads. Masks are applied while the operands are packed.
template <class T>
class BatchGradients {
 public:
  BatchGradients(const FusedCell<T>& cell, Recording<T>& tape, std::span<const MatrixGradient> gradients,
                 const Context& context)
      : layout_(cell.layout),
        format_(cell.format),
        tape_(tape),
        context_(context),
        tiling_(Tiling::of<T>(context.isa)),
        columns_(cell, tape, context),
        products_(cell, context.isa) {
    for (const MatrixGradient& gradient : gradients) {
      if (gradient.skipping != Skipping::by_sample) parts_[part_count_++].gradient = &gradient;
    }
  }

  void allocate(Arena& arena) {
    if (part_count_ == 0) return;
    const Index depth = std::min(format_.words(tape_.visits.size()), max_block_depth), tasks = columns_.tasks();
    terms_ = arena.take<Term>(tape_.visits.size());
    products_.allocate(arena, depth);
    block_cols_ = std::min(columns_.per_gate(), block_cols<T>(depth, tiling_));
    d_sums_ = room_for<T>(arena, tasks, Panels<T>{.depth = depth, .count = block_cols_, .width = tiling_.cols}.size());
    staged_ = room_for<T>(arena, tasks * staged_terms, operand_stride(std::max(layout_.inputs, layout_.units)));
    for (Part& part : std::span(parts_.data(), part_count_)) {
      const Index size = part.gradient->d_weights.rows();
      part.operands = room_for<T>(arena, tasks, Panels<T>{.depth = depth, .count = size, .width = tiling_.rows}.size());
      if (part.skips()) part.kept = KeptLists(arena, layout_.gate_count, size);
    }
  }

  void accumulate() const {
    if (part_count_ == 0) return;
    for (const Part& part : parts()) {
      if (!part.skips()) continue;
      for (int g = 0; g < layout_.gate_count; ++g) part.kept.assign(g, *mask_of(part.gradient->masks, g), 0);
    }
    const Index count = list_terms();
    const Index per_block = block_depth(format_.words(count)) * format_.terms_per_word();
    for_each_share(context_, columns_.sharing(layout_.all_gates()), [&](Share cols) {
      const FlushSubnormals flush;
      for (Index k = 0; k < count; k += per_block) add_block(terms_ + k, std::min(per_block, count - k), cols);
    });
  }

 private:
  struct Part {
    const MatrixGradient* gradient = nullptr;
    Rows<T> operands;  // room for the panels of each task
    KeptLists kept;    // by gate, if it skips

    [[nodiscard]] bool skips() const { return gradient->skipping == Skipping::by_batch; }
  };

  [[nodiscard]] std::span<const Part> parts() const { return {parts_.data(), part_count_}; }

  [[nodiscard]] Index list_terms() const {
    const Rows<T> records = tape_.rows(layout_);
    Index count = 0;
    for (Index i = 0; i < tape_.visits.size(); ++i) {
      const Visit& visit = tape_.visits[i];
      if (visit.valid) terms_[count++] = {.record = records[visit.record], .sample = i % tape_.batch};
    }
    return count;
  }

  void add_block(const Term* terms, Index count, Share cols) const {
    const Index depth = format_.words(count);
    const auto operands_of = [&](const Part& part, int g) {
      const Index rows = part.skips() ? std::ssize(part.kept[g]) : part.gradient->d_weights.rows();
      return Panels<T>{.data = part.operands[cols.task], .depth = depth, .count = rows, .width = tiling_.rows};
    };
    bool is_first_gate = true;
    columns_.for_each_gate(layout_.all_gates(), cols, [&](int g, Range units) {
      for (const Part& part : parts()) {
        const MatrixGradient& gradient = *part.gradient;
        if (!is_first_gate && !gradient.has_new_operand(g)) continue;
        products_.pack_operands({terms, count, gradient.operand_offset(g)}, gradient.d_weights.rows(),
                                {.mask = MaskAccess::rows(mask_of(gradient.masks, g)), .compact = part.skips()},
                                staged_.from(cols.task * staged_terms), operands_of(part, g));
      }
      is_first_gate = false;

      for (Index u = units.begin; u < units.end; u += block_cols_) {
        const Panels<T> d_sums{.data = d_sums_[cols.task],
                               .depth = depth,
                               .count = std::min(block_cols_, units.end - u),
                               .width = tiling_.cols};
        const Index column = g * layout_.units + u;
        Index packed_offset = -1;
        for (const Part& part : parts()) {
          const MatrixGradient& gradient = *part.gradient;
          const Index offset = gradient.d_sums_offset(g) + u;
          if (std::exchange(packed_offset, offset) != offset) products_.pack_d_sums({terms, count, offset}, d_sums);
          products_.add(operands_of(part, g), d_sums, rows_in(gradient.d_weights).from(0, column),
                        part.skips() ? part.kept[g].data() : nullptr);
          products_.add_to_bias(d_sums, gradient.d_bias, column);
        }
      }
    });
  }

  const Layout& layout_;
  OperandFormat format_;
  Recording<T>& tape_;
  Context context_;
  Tiling tiling_;
  GradientColumns columns_;
  TermProducts<T> products_;
  std::array<Part, 2> parts_;
  std::size_t part_count_ = 0;

  Index block_cols_ = 0;
  Term* terms_ = nullptr;
  Rows<T> d_sums_, staged_;  // by task
};

}  // namespace trainkern::detail
