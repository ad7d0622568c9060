#pragma once

// What the two ways to the weights' gradients share: d_weights += operands^T * d_sums, with a term for each record.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "trainkern/rnn/cpu/fused/terms.hpp"
#include "trainkern/rnn/cpu/fused/weights.hpp"

namespace trainkern::detail {

/// The gradient of one of the two weight matrices, with that of its bias.
struct MatrixGradient {
  MatrixView<float> d_weights;
  VectorView<float> d_bias;
  Masks masks;
  Skipping skipping;
  std::array<Index, max_gates> operand_offsets, d_sums_offsets;  // in a record

  [[nodiscard]] Index rows() const { return d_weights.rows(); }
  [[nodiscard]] bool skips() const { return skipping != Skipping::none; }
  [[nodiscard]] Index operand_offset(int g) const { return operand_offsets[static_cast<std::size_t>(g)]; }
  [[nodiscard]] Index d_sums_offset(int g) const { return d_sums_offsets[static_cast<std::size_t>(g)]; }

  /// Whether a gate's left operand differs from that of the gate before.
  [[nodiscard]] bool has_new_operand(int g) const {
    return g == 0 || masks.size() > 1 || operand_offset(g) != operand_offset(g - 1);
  }
};

/// Those of the kernel and of the recurrent kernel.
template <class T>
std::array<MatrixGradient, 2> matrix_gradients(const FusedCell<T>& cell, const Recording<T>& tape,
                                               const RnnWeights<T>& d) {
  const auto gradient = [&](MatrixView<T> d_weights, VectorView<T> d_bias, Masks masks) {
    return MatrixGradient{.d_weights = d_weights,
                          .d_bias = d_bias,
                          .masks = masks,
                          .skipping = cell.skipping(masks, tape.steps, tape.batch),
                          .operand_offsets = {},
                          .d_sums_offsets = {}};
  };
  MatrixGradient input = gradient(d.kernel, d.bias, tape.input_masks.get());
  MatrixGradient recurrent = gradient(d.recurrent_kernel, d.recurrent_bias, tape.recurrent_masks.get());
  const Layout& layout = cell.layout;
  for (int g = 0; g < layout.gate_count; ++g) {
    const auto i = static_cast<std::size_t>(g);
    input.operand_offsets[i] = layout.input_offset();
    input.d_sums_offsets[i] = layout.offset_of(g);
    recurrent.operand_offsets[i] = layout.offset_of(layout.gate(g).source);
    recurrent.d_sums_offsets[i] = layout.offset_of(layout.gate(g).target);
  }
  return {input, recurrent};
}

/// How threads share out the columns of some gates' gradients. Each gate counts whole panels.
class GradientColumns {
 public:
  template <class T>
  GradientColumns(const FusedCell<T>& cell, const Recording<T>& tape, const Context& context)
      : units_(cell.layout.units), panel_(Tiling::of<T>(context.isa).cols), per_gate_(round_up(units_, panel_)) {
    // A task must also repay fetching and packing the operands for itself.
    const Index least_records = ceil_div(2 * product_task_size, cell.work_per_record());
    tasks_ = task_count(context, tape.visits.size(), least_records);
    tasks_ = sharing(cell.layout.all_gates()).tasks;
  }

  [[nodiscard]] Index tasks() const { return tasks_; }
  [[nodiscard]] Index per_gate() const { return per_gate_; }

  [[nodiscard]] Sharing sharing(Gates gates) const {
    const Index size = gates.size() * per_gate_;
    return {.size = size, .tasks = std::min(tasks_, size / panel_), .grain = panel_};
  }

  /// Calls visit(gate, its units) for those in a share.
  template <class Visit>
  void for_each_gate(Gates gates, Range share, const Visit& visit) const {
    for (Index i = share.begin / per_gate_; i * per_gate_ < share.end; ++i) {
      const Range units{std::max<Index>(0, share.begin - i * per_gate_), std::min(units_, share.end - i * per_gate_)};
      visit(gates.begin + static_cast<int>(i), units);
    }
  }

 private:
  Index units_, panel_, per_gate_, tasks_ = 1;
};

/// Packs and multiplies some terms, in room that each task has to itself.
template <class T>
class GradientProducts {
 public:
  GradientProducts(const FusedCell<T>& cell, Isa isa, Index tasks)
      : layout_(cell.layout), format_(cell.format), isa_(isa), tiling_(Tiling::of<T>(isa)), tasks_(tasks) {}

  [[nodiscard]] const Tiling& tiling() const { return tiling_; }

  /// Makes room for products of so many terms and columns.
  void allocate(Arena& arena, Index terms, Index cols) {
    const Index depth = format_.words(terms);
    d_sums_ = room_for<T>(arena, tasks_, Panels<T>{.depth = depth, .count = cols, .width = tiling_.cols}.size());
    staged_ = room_for<T>(arena, tasks_ * staged_terms, operand_stride(std::max(layout_.inputs, layout_.units)));
    ones_ = arena.take<T>(depth);
    if (ones_ == nullptr) return;
    constexpr std::uint32_t pair_of_ones = 0x3F803F80;
    std::fill_n(ones_, depth, format_.paired ? std::bit_cast<T>(pair_of_ones) : T{1});
  }

  /// The shape of a left operand with so many terms and rows.
  [[nodiscard]] Panels<T> operands(Index terms, Index rows, T* room = nullptr) const {
    return {.data = room, .depth = format_.words(terms), .count = rows, .width = tiling_.rows};
  }

  /// The operand of gate g, through its mask.
  TRAINKERN_DETAIL_NOINLINE void pack_operands(const MatrixGradient& gradient, int g, std::span<const Term> terms,
                                               const Panels<T>& panels, Index task) const {
    const Terms rows{.terms = terms.data(), .count = std::ssize(terms), .offset = gradient.operand_offset(g)};
    const Masking masking{.mask = MaskAccess::rows(mask_of(gradient.masks, g)), .compact = gradient.skips()};
    format_.pack_left_terms(isa_, {.terms = rows,
                                   .size = gradient.rows(),
                                   .masking = masking,
                                   .staged = staged_.from(task * staged_terms),
                                   .panels = panels});
  }

  /// Calls add(i, d_sums) for each gradients[i], with the packed d_sums of some units of gate g. Adds to the biases.
  template <class Add>
  void for_each_gradient(std::span<const MatrixGradient> gradients, int g, Range units, std::span<const Term> terms,
                         Index task, const Add& add) const {
    const Panels<T> d_sums{
        .data = d_sums_[task], .depth = format_.words(std::ssize(terms)), .count = units.size(), .width = tiling_.cols};
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const Index offset = gradients[i].d_sums_offset(g);
      const bool is_packed = i > 0 && offset == gradients[i - 1].d_sums_offset(g);
      if (!is_packed)
        format_.pack_right_terms(
            isa_, {.terms = terms.data(), .count = std::ssize(terms), .offset = offset + units.begin}, d_sums);
      add(i, d_sums);
      if (gradients[i].d_bias.given())
        add_to_bias(d_sums, gradients[i].d_bias.data() + g * layout_.units + units.begin);
    }
  }

  /// out += operands^T * d_sums, in the rows that are listed, or in all.
  void add(const Panels<T>& operands, const Panels<T>& d_sums, Rows<T> out, const Index* out_rows) const {
    const BlockProduct<float> product{.a = {.data = operands.data, .stride = operands.stride()},
                                      .a_layout = LeftLayout::packed,
                                      .rows = operands.count,
                                      .b = d_sums.readable(),
                                      .out = out,
                                      .accumulate = true,
                                      .out_rows = out_rows};
    format_.multiply(isa_, product);
  }

 private:
  /// A bias is the weight of an operand that is always 1.
  void add_to_bias(const Panels<T>& d_sums, T* d_bias) const {
    format_.multiply(
        isa_, {.a = {.data = ones_}, .rows = 1, .b = d_sums.readable(), .out = {.data = d_bias}, .accumulate = true});
  }

  const Layout& layout_;
  const OperandFormat& format_;
  Isa isa_;
  Tiling tiling_;
  Index tasks_;
  Rows<T> d_sums_, staged_;  // by task
  T* ones_ = nullptr;
};

}  // namespace trainkern::detail
