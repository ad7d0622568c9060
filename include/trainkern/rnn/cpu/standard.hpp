#pragma once

// The standard backend: one sample at a time, in plain Eigen.
//
// Its products are of a row and a matrix, which Eigen computes without allocating. Its matrix-matrix product
// allocates with an alignment that follows -march, and would crash a program that mixes flags. Backward multiplies by
// transposed copies, since Eigen's dot products make GCC 12.2 warn in the user's build under AVX-512 flags.

#include "trainkern/rnn/cpu/plain_unit.hpp"
#include "trainkern/rnn/tape.hpp"
#include "trainkern/simd/flush_subnormals.hpp"

namespace trainkern::detail {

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

  /// `tape` is null in evaluation.
  void forward(const RnnForward<T>& a, Recording<T>* tape, Workspace& workspace) const {
    const Scratch scratch = allocate(workspace);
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
        Row y(&a.y(t, sample, 0), layout_.units);
        if (visit.output) {
          y = block(scratch.state, 0);
        } else {
          y.setZero();
        }
      }
      store_state(layout_, scratch.state, sample, a.h, a.c);
    }
  }

  void backward(const RnnBackward<T>& a, Recording<T>& tape, Workspace& workspace) const {
    const Scratch scratch = allocate(workspace);
    const FlushSubnormals flush;
    for (Index sample = 0; sample < tape.batch; ++sample) {
      load_state(layout_, a.d_h, a.d_c, sample, scratch.state);
      for (Index n = tape.steps - 1; n >= 0; --n) {
        const Index t = layout_.step_at(n, tape.steps);
        const Visit visit = tape.visit(t, sample);
        if (visit.output && a.d_y.given()) block(scratch.state, 0) += a.d_y.step(t).row(sample).eigen();
        if (a.d_x.given()) Row(&a.d_x(t, sample, 0), layout_.inputs).setZero();
        if (visit.valid) step_backward_at(a, tape, t, sample, scratch);
        if (visit.reset) clear_state(layout_, scratch.state);
      }
      store_state(layout_, scratch.state, sample, a.d_h0, a.d_c0);
    }
  }

 private:
  using Row = Eigen::Map<Eigen::RowVectorX<T>>;

  struct Scratch {
    T *state, *record, *row;
  };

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
    Row operand, sum;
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

  void step_forward_at(const RnnForward<T>& a, Index t, Index sample, T* record, const Scratch& scratch) const {
    Row(record, layout_.input_offset()).setZero();
    std::copy_n(&a.x(t, sample, 0), layout_.inputs, record + layout_.input_offset());
    block(record, layout_.previous_h) = block(scratch.state, 0);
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

  void step_backward_at(const RnnBackward<T>& a, Recording<T>& tape, Index t, Index sample,
                        const Scratch& scratch) const {
    T* const record = record_of(tape, t, sample);
    const RnnWeights<T>& d = a.d_weights;
    T* const d_x = a.d_x.given() ? &a.d_x(t, sample, 0) : nullptr;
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

  TRAINKERN_DETAIL_NOINLINE void multiply(Product p, Index sample, T* spare) const {
    p.sum.noalias() += masked(p.operand, p.mask, sample, spare) * columns(p.weights, p.operand.size(), p.gate);
  }

  /// Adds to the gradients that are wanted. The product's sum holds its own gradient by now.
  TRAINKERN_DETAIL_NOINLINE void differentiate(const Product& p, const Gradients& d, Index sample, T* spare) const {
    const Index size = p.operand.size();
    if (d.operand != nullptr) {
      Row unmasked(spare, size);
      unmasked.noalias() = p.sum * transposed_columns(p.weights, size, p.gate);
      Row(d.operand, size) += masked(unmasked, p.mask, sample, spare);
    }
    if (d.weights.given()) {
      const Row operand = masked(p.operand, p.mask, sample, spare);
      for (Index k = 0; k < size; ++k) block(row_data(d.weights, k), p.gate) += operand[k] * p.sum;
    }
    if (d.bias.given()) block(d.bias.data(), p.gate) += p.sum;
  }

  Product input_product(T* record, int g, Masks masks) const {
    return {.operand = Row(record + layout_.input_offset(), layout_.inputs),
            .sum = block(record, g),
            .weights = kernel_,
            .mask = mask_of(masks, g),
            .gate = g};
  }

  Product recurrent_product(T* record, int g, Masks masks) const {
    return {.operand = block(record, layout_.gate(g).source),
            .sum = block(record, layout_.gate(g).target),
            .weights = recurrent_kernel_,
            .mask = mask_of(masks, g),
            .gate = g};
  }

  TRAINKERN_DETAIL_NOINLINE static Row masked(const Row& row, const DropoutMask* mask, Index sample, T* spare) {
    if (mask == nullptr) return row;
    const auto scale = static_cast<T>(mask->scale());
    for (Index i = 0; i < row.size(); ++i) spare[i] = mask->kept(sample, i) ? row[i] * scale : 0;
    return Row(spare, row.size());
  }

  Row block(T* blocks, int index) const { return Row(blocks + index * layout_.units, layout_.units); }

  auto columns(const Weights& weights, Index rows, int g) const {
    return MatrixView<const T>(weights.plain.data() + g * layout_.units, rows, layout_.units,
                               layout_.gate_count * layout_.units)
        .eigen();
  }

  auto transposed_columns(const Weights& weights, Index rows, int g) const {
    return MatrixView<const T>(weights.transposed.data() + g * layout_.units * rows, layout_.units, rows).eigen();
  }

  portable::PlainUnit<T> unit(T* record, const Scratch& scratch, Index u) const {
    return {.layout = layout_, .record = record + u, .carried = scratch.state + u, .biases = biases_.data() + u};
  }

  T* record_of(Recording<T>& tape, Index t, Index sample) const {
    return tape.records.data() + (sample * tape.steps + t) * layout_.record_size<T>();
  }

  Scratch allocate(Workspace& workspace) const {
    Scratch scratch{};
    Arena::allocate(workspace, [&](Arena& arena) {
      scratch.state = arena.take<T>(2 * layout_.units);
      scratch.record = arena.take<T>(layout_.record_size<T>());
      scratch.row = arena.take<T>(std::max(layout_.inputs, layout_.units));
    });
    return scratch;
  }

  Layout layout_;
  Weights kernel_, recurrent_kernel_;
  Buffer<T> biases_;
};

}  // namespace trainkern::detail
