#pragma once

// The standard backend: one sample at a time, in plain loops.
//
// Every program with a cell compiles it, so it does without Eigen's products, which take seconds to compile.

#include <algorithm>

#include "trainkern/core/elements.hpp"
#include "trainkern/rnn/cpu/plain_unit.hpp"
#include "trainkern/rnn/tape.hpp"
#include "trainkern/simd/flush_subnormals.hpp"

namespace trainkern::detail {

/// out += row * matrix, where the row has `depth` elements and out has `cols`.
template <class T>
TRAINKERN_DETAIL_NOINLINE void add_row_product(T* out, Index cols, const T* row, Index depth, const T* matrix,
                                               Index row_stride) {
  // Four terms at a time, in pieces of a fixed size, which compilers vectorise under -O2.
  constexpr Index piece = 4;
  const Index whole_pieces = cols / piece * piece;
  Index k = 0;
  for (; k + 4 <= depth; k += 4) {
    const T* const m = matrix + k * row_stride;
    const auto sum_at = [m, row_stride, a = row[k], b = row[k + 1], c = row[k + 2], d = row[k + 3]](Index i) {
      return (a * m[i] + b * m[row_stride + i]) + (c * m[2 * row_stride + i] + d * m[3 * row_stride + i]);
    };
    for (Index first = 0; first < whole_pieces; first += piece) {
      T sums[piece];
      for (Index i = 0; i < piece; ++i) sums[i] = out[first + i] + sum_at(first + i);
      for (Index i = 0; i < piece; ++i) out[first + i] = sums[i];
    }
    for (Index i = whole_pieces; i < cols; ++i) out[i] += sum_at(i);
  }
  for (; k < depth; ++k) add_elements(out, matrix + k * row_stride, cols, row[k]);
}

/// It computes in T. X is the type of x, y and their gradients.
template <class T, class Equations>
class StandardBackend {
 public:
  void set_weights(const Layout& layout, const RnnWeights<const T>& weights) {
    layout_ = layout;
    layout_.block = layout.units;
    kernel_.assign(weights.kernel);
    recurrent_kernel_.assign(weights.recurrent_kernel);
    combine_biases(layout_, weights, biases_);
  }

  struct Scratch {
    T *state, *record, *row, *d_x;
  };

  /// All that backward allocates.
  Scratch allocate(Workspace& workspace) const {
    Scratch scratch{};
    Arena::allocate(workspace, [&](Arena& arena) {
      scratch.state = arena.take<T>(2 * layout_.units);
      scratch.record = arena.take<T>(layout_.record_size<T>());
      scratch.row = arena.take<T>(std::max(layout_.inputs, layout_.units));
      scratch.d_x = arena.take<T>(layout_.inputs);
    });
    return scratch;
  }

  /// All that forward allocates. `tape` is null in evaluation.
  template <class X>
  Scratch prepare(const RnnForward<X>& a, Recording<T>* tape, Workspace& workspace) const {
    if (tape != nullptr) tape->reserve(layout_, a);
    return allocate(workspace);
  }

  template <class X>
  void forward(const RnnForward<X>& a, Recording<T>* tape, Workspace& workspace) const {
    const Scratch scratch = prepare(a, tape, workspace);
    if (tape != nullptr) tape->start(layout_, a);
    const FlushSubnormals flush;
    for (Index sample = 0; sample < a.x.batch(); ++sample) {
      load_state(layout_, a.h0, a.c0, sample, scratch.state);
      Visit visit;
      for (Index n = 0; n < a.x.steps(); ++n) {
        const Index t = layout_.step_at(n, a.x.steps());
        visit = Visit::to(a, layout_.options, t, sample, visit);
        if (tape != nullptr) tape->visit(t, sample) = visit;
        if (visit.reset) clear_state(layout_, scratch.state);
        T* const record = tape != nullptr ? record_of(*tape, t, sample) : scratch.record;
        if (visit.valid) step_forward_at(a, t, sample, record, scratch);
        if (!a.y.given()) continue;
        if (visit.output) {
          convert_elements(scratch.state, layout_.units, &a.y(t, sample, 0));
        } else {
          std::fill_n(&a.y(t, sample, 0), layout_.units, X{0});
        }
      }
      store_state(layout_, scratch.state, sample, a.h, a.c);
    }
  }

  template <class X>
  void backward(const RnnBackward<X>& a, Recording<T>& tape, Workspace& workspace) const {
    const Scratch scratch = allocate(workspace);
    const FlushSubnormals flush;
    for (Index sample = 0; sample < tape.batch; ++sample) {
      load_state(layout_, a.d_h, a.d_c, sample, scratch.state);
      for (Index n = tape.steps - 1; n >= 0; --n) {
        const Index t = layout_.step_at(n, tape.steps);
        const Visit visit = tape.visit(t, sample);
        if (visit.output && a.d_y.given()) {
          convert_elements(&a.d_y(t, sample, 0), layout_.units, scratch.row);
          add_elements(scratch.state, scratch.row, layout_.units);
        }
        std::fill_n(scratch.d_x, layout_.inputs, T{0});
        if (visit.valid) step_backward_at(a, tape, t, sample, scratch);
        if (a.d_x.given()) convert_elements(scratch.d_x, layout_.inputs, &a.d_x(t, sample, 0));
        if (visit.reset) clear_state(layout_, scratch.state);
      }
      store_state(layout_, scratch.state, sample, a.d_h0, a.d_c0);
    }
  }

 private:
  /// Backward multiplies by the transposed copy, so that both directions run along rows.
  struct Weights {
    Buffer<T> plain, transposed;

    void assign(MatrixView<const T> from) {
      plain.resize_for_overwrite(from.size());
      transposed.resize_for_overwrite(from.size());
      for (Index r = 0; r < from.rows(); ++r) {
        for (Index c = 0; c < from.cols(); ++c) {
          plain[r * from.cols() + c] = from(r, c);
          transposed[c * from.rows() + r] = from(r, c);
        }
      }
    }
  };

  /// One of a gate's two products: sum += mask(operand) * weights.
  struct Product {
    const T* operand;
    Index operand_size;
    T* sum;
    const Weights& weights;
    const DropoutMask* mask;
    int gate;
  };

  /// The gradients of a Product's parts. Each is null or absent unless it is wanted.
  struct Gradients {
    T* operand;
    MatrixView<T> weights;
    VectorView<T> bias;
  };

  template <class X>
  void step_forward_at(const RnnForward<X>& a, Index t, Index sample, T* record, const Scratch& scratch) const {
    std::fill_n(record, layout_.input_offset(), T{0});
    convert_elements(&a.x(t, sample, 0), layout_.inputs, record + layout_.input_offset());
    std::copy_n(scratch.state, layout_.units, record + layout_.offset_of(layout_.previous_h));
    for (int s = 0; s < layout_.stage_count; ++s) {
      const Stage& stage = layout_.stage(s);
      for (int g = stage.gates.begin; g < stage.gates.end; ++g) {
        multiply(input_product(record, g, a.input_masks), sample, scratch.row);
        multiply(recurrent_product(record, g, a.recurrent_masks), sample, scratch.row);
      }
      for (Index u = 0; u < layout_.units; ++u) {
        step_forward(Equations{}, stage.id, unit(record, scratch, u));
        step_output(Equations{}, stage.id, unit(record, scratch, u));
      }
    }
  }

  template <class X>
  void step_backward_at(const RnnBackward<X>& a, Recording<T>& tape, Index t, Index sample,
                        const Scratch& scratch) const {
    T* const record = record_of(tape, t, sample);
    const RnnWeights<T>& d = a.d_weights;
    T* const d_x = a.d_x.given() ? scratch.d_x : nullptr;
    for (int s = layout_.stage_count - 1; s >= 0; --s) {
      const Stage& stage = layout_.stage(s);
      for (Index u = 0; u < layout_.units; ++u) step_backward(Equations{}, stage.id, unit(record, scratch, u));
      for (int g = stage.gates.end - 1; g >= stage.gates.begin; --g) {
        T* const d_source = scratch.state + layout_.offset_of(layout_.gate(g).d_source);
        differentiate(recurrent_product(record, g, tape.recurrent_masks.get()),
                      {.operand = d_source, .weights = d.recurrent_kernel, .bias = d.recurrent_bias}, sample,
                      scratch.row);
        differentiate(input_product(record, g, tape.input_masks.get()),
                      {.operand = d_x, .weights = d.kernel, .bias = d.bias}, sample, scratch.row);
      }
    }
  }

  TRAINKERN_DETAIL_NOINLINE void multiply(const Product& p, Index sample, T* spare) const {
    const T* const operand = masked(p.operand, p.mask, sample, spare);
    const T* const columns = p.weights.plain.data() + layout_.offset_of(p.gate);
    add_row_product(p.sum, layout_.units, operand, p.operand_size, columns, layout_.offset_of(layout_.gate_count));
  }

  /// Adds to the gradients that are wanted. The product's sum holds its own gradient by now.
  TRAINKERN_DETAIL_NOINLINE void differentiate(const Product& p, const Gradients& d, Index sample, T* spare) const {
    const Index size = p.operand_size, first_column = layout_.offset_of(p.gate);
    if (d.operand != nullptr) {
      std::fill_n(spare, size, T{0});
      add_row_product(spare, size, p.sum, layout_.units, p.weights.transposed.data() + first_column * size, size);
      add_elements(d.operand, masked(spare, p.mask, sample, spare), size);
    }
    if (d.weights.given()) {
      const T* const operand = masked(p.operand, p.mask, sample, spare);
      for (Index k = 0; k < size; ++k)
        add_elements(row_data(d.weights, k) + first_column, p.sum, layout_.units, operand[k]);
    }
    if (d.bias.given()) add_elements(d.bias.data() + first_column, p.sum, layout_.units);
  }

  Product input_product(T* record, int g, Masks masks) const {
    return {.operand = record + layout_.input_offset(),
            .operand_size = layout_.inputs,
            .sum = record + layout_.offset_of(g),
            .weights = kernel_,
            .mask = mask_of(masks, g),
            .gate = g};
  }

  Product recurrent_product(T* record, int g, Masks masks) const {
    return {.operand = record + layout_.offset_of(layout_.gate(g).source),
            .operand_size = layout_.units,
            .sum = record + layout_.offset_of(layout_.gate(g).target),
            .weights = recurrent_kernel_,
            .mask = mask_of(masks, g),
            .gate = g};
  }

  /// mask(row), in `spare`; or the row itself without a mask.
  TRAINKERN_DETAIL_NOINLINE static const T* masked(const T* row, const DropoutMask* mask, Index sample, T* spare) {
    if (mask == nullptr) return row;
    const auto scale = static_cast<T>(mask->scale());
    const Index r = mask->rows() == 1 ? 0 : sample;
    for (Index i = 0; i < mask->cols(); ++i) spare[i] = mask->kept(r, i) ? row[i] * scale : 0;
    return spare;
  }

  portable::PlainUnit<T> unit(T* record, const Scratch& scratch, Index u) const {
    return {.layout = layout_, .record = record + u, .carried = scratch.state + u, .biases = biases_.data() + u};
  }

  T* record_of(Recording<T>& tape, Index t, Index sample) const {
    return tape.records.data() + (sample * tape.steps + t) * layout_.record_size<T>();
  }

  Layout layout_;
  Weights kernel_, recurrent_kernel_;
  Buffer<T> biases_;
};

}  // namespace trainkern::detail
