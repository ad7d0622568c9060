#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <utility>

#include "trainkern/core/elements.hpp"
#include "trainkern/rnn/cpu/fused/terms.hpp"

namespace trainkern::detail {

/// Adds to the gradients of the matrices that skip by sample.
///
/// A run is some valid steps of one sample. Its product has a row for each term that the sample keeps, and is added to
/// those rows. Runs are short, so the rows must be at hand: a few columns of all rows are summed up in the cache, run
/// after run, and only then added to the gradient. Threads share out the columns, which leaves the order as it is.
template <class T>
class SampleGradients {
 public:
  SampleGradients(const FusedCell<T>& cell, Recording<T>& tape, std::span<const MatrixGradient> gradients,
                  const Context& context)
      : layout_(cell.layout),
        tape_(tape),
        context_(context),
        tiling_(Tiling::of<T>(context.isa)),
        columns_(cell, tape, context),
        products_(cell, context.isa) {
    for (const MatrixGradient& gradient : gradients) {
      if (gradient.skipping == Skipping::by_sample) parts_[part_count_++].gradient = &gradient;
    }
  }

  void allocate(Arena& arena) {
    if (part_count_ == 0) return;
    run_length_ = block_depth(tape_.steps);
    const Index most_runs = tape_.batch * ceil_div(tape_.steps, run_length_), tasks = columns_.tasks();
    terms_ = arena.take<Term>(tape_.visits.size());
    runs_ = arena.take<Terms>(most_runs);
    products_.allocate(arena, run_length_);

    Index all_rows = 0;
    for (const Part& part : parts()) all_rows += part.rows();
    const Index panels_in_cache = level2_bytes() / 2 / (all_rows * tiling_.cols * size_of<T>);
    block_cols_ = std::clamp(panels_in_cache * tiling_.cols, tiling_.cols, columns_.per_gate());
    d_sums_ =
        room_for<T>(arena, tasks, Panels<T>{.depth = run_length_, .count = block_cols_, .width = tiling_.cols}.size());
    staged_ = room_for<T>(arena, tasks * staged_terms, operand_stride(std::max(layout_.inputs, layout_.units)));
    for (Part& part : std::span(parts_.data(), part_count_)) {
      const Panels<T> largest{.depth = run_length_, .count = part.rows(), .width = tiling_.rows};
      part.operands = room_for<T>(arena, most_runs, largest.size());
      part.kept = KeptLists(arena, tape_.batch, part.rows());
      part.sums = room_for<T>(arena, tasks * part.rows(), block_cols_);
    }
  }

  void accumulate() const {
    if (part_count_ == 0) return;
    const std::span<const Terms> runs = list_runs();
    for (Gates gates; gates.end < layout_.gate_count;) {
      gates = gates_with_the_operands_of(gates.end);
      for (const Part& part : parts()) {
        if (part.gradient->has_new_operand(gates.begin)) pack_operands(part, gates.begin, runs);
      }
      for_each_share(context_, columns_.sharing(gates), [&](Share cols) {
        const FlushSubnormals flush;
        columns_.for_each_gate(gates, cols, [&](int g, Range units) {
          for (Index u = units.begin; u < units.end; u += block_cols_)
            add_columns(runs, g, {u, std::min(units.end, u + block_cols_)}, cols.task);
        });
      });
    }
  }

 private:
  struct Part {
    const MatrixGradient* gradient = nullptr;
    KeptLists kept;    // by sample
    Rows<T> operands;  // room for the panels of each run
    Rows<T> sums;      // rows() for each task

    [[nodiscard]] Index rows() const { return gradient->d_weights.rows(); }
  };

  [[nodiscard]] std::span<const Part> parts() const { return {parts_.data(), part_count_}; }

  [[nodiscard]] std::span<const Terms> list_runs() const {
    const Rows<T> records = tape_.rows(layout_);
    std::size_t run_count = 0;
    Term* end = terms_;
    for (Index b = 0; b < tape_.batch; ++b) {
      const Term* first = end;
      for (Index t = 0; t < tape_.steps; ++t) {
        if (tape_.visit(t, b).valid) *end++ = {.record = records[tape_.visit(t, b).record], .sample = b};
      }
      for (; first != end; first += runs_[run_count - 1].count)
        runs_[run_count++] = {.terms = first, .count = std::min(run_length_, end - first), .offset = 0};
    }
    return {runs_, run_count};
  }

  [[nodiscard]] Gates gates_with_the_operands_of(int first) const {
    const auto is_new = [&](int g) {
      return std::any_of(parts().begin(), parts().end(), [g](const Part& p) { return p.gradient->has_new_operand(g); });
    };
    Gates gates{first, first + 1};
    while (gates.end < layout_.gate_count && !is_new(gates.end)) ++gates.end;
    return gates;
  }

  [[nodiscard]] Panels<T> operands_of(const Part& part, const Terms& run) const {
    return {.data = part.operands[&run - runs_],
            .depth = run.count,
            .count = std::ssize(part.kept[run.terms->sample]),
            .width = tiling_.rows};
  }

  void pack_operands(const Part& part, int g, std::span<const Terms> runs) const {
    const DropoutMask* const mask = mask_of(part.gradient->masks, g);
    const Masking masking{.mask = MaskAccess::rows(mask), .compact = true};
    for (Index b = 0; b < tape_.batch; ++b) part.kept.assign(b, *mask, b);
    for_each_share(context_, {.size = std::ssize(runs), .tasks = columns_.tasks()}, [&](Share share) {
      const FlushSubnormals flush;
      for (Index i = share.begin; i < share.end; ++i) {
        const Terms& run = runs_[i];
        products_.pack_operands({run.terms, run.count, part.gradient->operand_offset(g)}, part.rows(), masking,
                                staged_.from(share.task * staged_terms), operands_of(part, run));
      }
    });
  }

  void add_columns(std::span<const Terms> runs, int g, Range units, Index task) const {
    const Index column = g * layout_.units + units.begin;
    for (const Part& part : parts()) fill_elements(part.sums[task * part.rows()], part.rows() * block_cols_, T{0});
    for (const Terms& run : runs) {
      const Panels<T> d_sums{.data = d_sums_[task], .depth = run.count, .count = units.size(), .width = tiling_.cols};
      Panels<T> whole_vectors = d_sums;
      whole_vectors.count = round_up(d_sums.count, tiling_.lanes);
      Index packed_offset = -1;
      for (const Part& part : parts()) {
        const Index offset = part.gradient->d_sums_offset(g) + units.begin;
        if (std::exchange(packed_offset, offset) != offset)
          products_.pack_d_sums({run.terms, run.count, offset}, d_sums);
        products_.add(operands_of(part, run), whole_vectors, part.sums.from(task * part.rows()),
                      part.kept[run.terms->sample].data());
        products_.add_to_bias(d_sums, part.gradient->d_bias, column);
      }
    }
    for (const Part& part : parts()) add_sums(part, task, {column, column + units.size()});
  }

  void add_sums(const Part& part, Index task, Range cols) const {
    constexpr Index rows_ahead = 8;
    const Rows<T> d_weights = rows_in(part.gradient->d_weights).from(0, cols.begin);
    for (Index r = 0; r < part.rows(); ++r) {
      prefetch_bytes(d_weights[std::min(r + rows_ahead, part.rows() - 1)], cols.size() * size_of<T>);
      add_elements(d_weights[r], part.sums[task * part.rows() + r], cols.size());
    }
  }

  const Layout& layout_;
  Recording<T>& tape_;
  Context context_;
  Tiling tiling_;
  GradientColumns columns_;
  TermProducts<T> products_;
  std::array<Part, 2> parts_;
  std::size_t part_count_ = 0;

  Index run_length_ = 0, block_cols_ = 0;
  Term* terms_ = nullptr;
  Terms* runs_ = nullptr;
  Rows<T> d_sums_, staged_;  // by task
};

}  // namespace trainkern::detail
