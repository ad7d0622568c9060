#pragma once

// What the weight gradients' products share: d_weights += operands^T * d_sums, with a term for each record.

#include <array>
#include <span>

#include "trainkern/rnn/cpu/fused/skipping.hpp"
#include "trainkern/rnn/cpu/fused/transfer.hpp"
#include "trainkern/rnn/cpu/fused/weights.hpp"

namespace trainkern::detail {

/// One term of the sums over all steps and samples.
struct Term {
  const float* record;
  Index sample;
};

/// Some terms, and where in their records to read.
struct Terms {
  const Term* terms;
  Index count, offset;

  const float* operator[](Index k) const { return terms[k].record + offset; }

  /// What to fetch while term k is packed. Records lie too far apart for the CPU to see the next one coming.
  [[nodiscard]] const float* coming(Index k) const {
    constexpr Index distance = 8;
    return (*this)[std::min(k + distance, count - 1)];
  }
};

/// A left operand is packed through this many rows of operand_stride().
inline constexpr Index staged_terms = 2 * left_pack_terms;

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/terms.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// The gradient of one of the two weight matrices, with that of its bias.
struct MatrixGradient {
  MatrixView<float> d_weights;
  VectorView<float> d_bias;
  Masks masks;
  Skipping skipping;
  std::array<Index, max_gates> operand_offsets, d_sums_offsets;  // in a record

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

/// Packs and multiplies some terms.
template <class T>
class TermProducts {
 public:
  TermProducts(const FusedCell<T>& cell, Isa isa) : format_(cell.format), isa_(isa) {}

  /// Makes room for products of so many words.
  void allocate(Arena& arena, Index most_depth) {
    ones_ = arena.take<T>(most_depth);
    if (ones_ == nullptr) return;
    constexpr std::uint32_t pair_of_ones = 0x3F803F80;
    std::fill_n(ones_, most_depth, format_.paired ? std::bit_cast<T>(pair_of_ones) : T{1});
  }

  /// Each term has `size` elements, which pass through the mask.
  TRAINKERN_DETAIL_NOINLINE void pack_operands(const Terms& terms, Index size, const Masking& masking, Rows<T> staged,
                                               const Panels<T>& panels) const {
    dispatch(isa_, [&](auto target) { pack_left_terms(target, terms, size, masking, format_.paired, staged, panels); });
  }

  TRAINKERN_DETAIL_NOINLINE void pack_d_sums(const Terms& terms, const Panels<T>& panels) const {
    dispatch(isa_, [&](auto target) { pack_right_terms(target, terms, format_.paired, panels); });
  }

  /// out += operands^T * d_sums, in the rows that are listed, or in all.
  void add(const Panels<T>& operands, const Panels<T>& d_sums, Rows<T> out, const Index* out_rows) const {
    format_.multiply(isa_, {.a = {.data = operands.data, .stride = operands.stride()},
                            .a_layout = LeftLayout::packed,
                            .rows = operands.count,
                            .b = d_sums.readable(),
                            .out = out,
                            .accumulate = true,
                            .out_rows = out_rows});
  }

  /// A bias is the weight of an operand that is always 1.
  void add_to_bias(const Panels<T>& d_sums, VectorView<T> d_bias, Index column) const {
    if (!d_bias.given()) return;
    const Rows<T> out{.data = d_bias.data() + column};
    format_.multiply(isa_, {.a = {.data = ones_}, .rows = 1, .b = d_sums.readable(), .out = out, .accumulate = true});
  }

 private:
  OperandFormat format_;
  Isa isa_;
  T* ones_ = nullptr;
};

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

}  // namespace trainkern::detail
