#pragma once

// What the two ways to the weights' gradients share: d_weights += operands^T * d_sums, with a term for each record.

#include <algorithm>
#include <cstddef>
#include <span>
#include <type_traits>

#include "trainkern/rnn/cpu/packed_cell.hpp"
#include "trainkern/rnn/cpu/products/terms.hpp"

namespace trainkern::detail {

/// The gradient of one product's weights, with that of their bias.
template <class T>
struct MatrixGradient {
  const StepProduct* product;
  Rows<T> d_weights;  // from the product's first row and column on
  T* d_bias;          // or null
  Masks masks;
  Skipping skipping;

  [[nodiscard]] Index rows() const { return product->depth; }
  [[nodiscard]] bool skips() const { return skipping != Skipping::none; }

  /// Whether a gate's left operand differs from that of the gate before.
  [[nodiscard]] bool has_new_operand(int g) const { return g == 0 || masks.size() > 1; }
};

/// One or two, whose gates are alike.
template <class T>
using MatrixGradients = std::span<const MatrixGradient<T>>;

/// How threads share out the columns of some gates' gradients. Each gate counts whole panels.
class GradientColumns {
 public:
  template <class T>
  GradientColumns(MatrixGradients<T> gradients, Index records, const Context& context)
      : units_(gradients[0].product->units),
        panel_(Tiling::of<T>(context.isa).cols),
        per_gate_(round_up(units_, panel_)) {
    const Gates gates = gradients[0].product->all_gates();
    Index work_per_record = 0;
    for (const MatrixGradient<T>& gradient : gradients) work_per_record += gradient.rows() * gates.size() * per_gate_;
    // A task must also repay fetching and packing the operands for itself.
    tasks_ = task_count(context, records, ceil_div(2 * product_task_size, work_per_record));
    tasks_ = sharing(gates).tasks;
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

/// The left operand of a gradient's product, in some room: packed panels, or rows of words.
template <class T>
struct GradientOperand {
  T* data = nullptr;
  Index rows = 0, words = 0;
};

/// Packs and multiplies some terms, in room that each task has to itself.
template <class T>
class GradientProducts {
 public:
  GradientProducts(const PackedCell<T>& cell, Index tasks)
      : multiplier_(cell.multiplier),
        tiling_(multiplier_.tiling()),
        max_operand_width_(cell.max_operand_width),
        tasks_(tasks) {}

  [[nodiscard]] const Tiling& tiling() const { return tiling_; }

  /// Makes room for products of so many terms and columns.
  void allocate(Arena& arena, Index terms, Index cols) {
    d_sums_ = room_for<T>(arena, tasks_, right_panels(nullptr, terms, cols).size());
    staged_ = room_for<T>(arena, tasks_ * staged_terms, operand_stride<T>(max_operand_width_));
    T* const ones = arena.take<T>(terms + 1);
    T* const words = arena.take<T>(multiplier_.left_room(1, terms + 1));
    if (ones == nullptr) return;
    std::fill_n(ones, terms + 1, T{1});
    ones_ = multiplier_.left({.elements = {.data = ones}, .count = 1, .terms = terms + 1}, words).a.data;
  }

  [[nodiscard]] GradientOperand<T> operand(Index terms, Index rows, T* room) const {
    return {.data = room, .rows = rows, .words = multiplier_.words(terms)};
  }

  /// The room that an operand of so many terms and rows needs.
  [[nodiscard]] Index operand_size(Index terms, Index rows) const {
    return in_words() ? multiplier_.left_room(rows, terms) : left_panels(operand(terms, rows, nullptr)).size();
  }

  /// The operand of gate g, through its mask.
  TRAINKERN_DETAIL_NOINLINE void pack_operand(const MatrixGradient<T>& gradient, int g, std::span<const Term<T>> terms,
                                              const GradientOperand<T>& to, Index task) const {
    const LeftTerms<T> job{
        .terms = {terms.data(), std::ssize(terms), gradient.product->operand},
        .size = gradient.rows(),
        .masking = {.mask = MaskAccess::rows(mask_of(gradient.masks, g)), .compact = gradient.skips()},
        .staged = staged_.from(task * staged_terms)};
    const Index at_once = in_words() ? staged_terms : left_pack_terms;
    for (Index k = 0; k < job.terms.count; k += at_once) {
      const Range some{k, std::min(job.terms.count, k + at_once)};
      dispatch(isa(), [&](auto target) {
        stage_terms(target, job, some);
        if (!in_words()) pack_left(target, job.staged.data, job.staged.stride, some, left_panels(to));
      });
      if (!in_words()) continue;
      const Operand<T> staged{.elements = job.staged, .count = to.rows, .terms = some.size(), .transposed = true};
      multiplier_.kernels().pack_left(isa(), staged, left_words(to).from(0, multiplier_.words(k)));
    }
  }

  /// Calls add(i, d_sums) for each gradients[i], with the packed d_sums of some units of gate g. Adds to the biases.
  template <class Add>
  void for_each_gradient(MatrixGradients<T> gradients, int g, Range units, std::span<const Term<T>> terms, Index task,
                         const Add& add) const {
    const Panels<T> d_sums = right_panels(d_sums_[task], std::ssize(terms), units.size());
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const Index offset = gradients[i].product->sum(g).offset;
      const bool is_packed = i > 0 && offset == gradients[i - 1].product->sum(g).offset;
      if (!is_packed) pack_d_sums({terms.data(), std::ssize(terms), offset + units.begin}, d_sums);
      add(i, d_sums);
      if (gradients[i].d_bias != nullptr)
        add_to_bias(d_sums, gradients[i].d_bias + g * gradients[i].product->units + units.begin);
    }
  }

  /// out += operand^T * d_sums, in the rows that are listed, or in all.
  void add(const GradientOperand<T>& a, const Panels<T>& d_sums, Rows<T> out, const Index* out_rows,
           PrefetchRange<T> ahead = {}) const {
    multiplier_.multiply({.a = in_words() ? left_words(a) : Rows<T>{.data = a.data, .stride = left_panels(a).stride()},
                          .a_layout = in_words() ? LeftLayout::plain : LeftLayout::packed,
                          .rows = a.rows,
                          .b = d_sums.readable(),
                          .out = out,
                          .accumulate = true,
                          .next_b = ahead.data,
                          .next_size = ahead.size,
                          .out_rows = out_rows});
  }

 private:
  [[nodiscard]] Isa isa() const { return multiplier_.isa(); }
  [[nodiscard]] bool in_words() const { return multiplier_.terms_per_word() > 1; }

  [[nodiscard]] Panels<T> left_panels(const GradientOperand<T>& a) const {
    return {.data = a.data, .depth = a.words, .count = a.rows, .width = tiling_.rows};
  }
  [[nodiscard]] static Rows<T> left_words(const GradientOperand<T>& a) {
    return {.data = a.data, .stride = spread_stride<T>(a.words)};
  }
  [[nodiscard]] Panels<T> right_panels(T* room, Index terms, Index cols) const {
    return {.data = room, .depth = multiplier_.words(terms), .count = cols, .width = tiling_.cols};
  }

  TRAINKERN_DETAIL_NOINLINE void pack_d_sums(const Terms<T>& terms, const Panels<T>& panels) const {
    dispatch(isa(), [&](auto target) {
      if constexpr (std::is_same_v<T, float>) {
        if (in_words()) return pack_right_pairs(target, terms, panels);
      }
      pack_right_terms(target, terms, panels);
    });
  }

  /// A bias is the weight of an operand that is always 1.
  void add_to_bias(const Panels<T>& d_sums, T* d_bias) const {
    multiplier_.multiply(
        {.a = {.data = ones_}, .rows = 1, .b = d_sums.readable(), .out = {.data = d_bias}, .accumulate = true});
  }

  const Multiplier<T>& multiplier_;
  Tiling tiling_;
  Index max_operand_width_, tasks_;
  Rows<T> d_sums_, staged_;  // by task
  const T* ones_ = nullptr;
};

}  // namespace trainkern::detail
