#pragma once

// The backward pass: a kernel and a product for each stage of each step.
//
// That kernel also masks the result of the product before it, and adds it to the state's gradient.

#include "trainkern/matmul/cuda/blas.hpp"
#include "trainkern/rnn/cuda/unit.hpp"

namespace trainkern::detail::gpu {

/// The gradients of some Operands, before their masks.
struct OperandGradients {
  MatrixView<float> items[max_gates] = {};

  void allocate(Arena& arena, int count, Index rows, Index cols) {
    for (int i = 0; i < count; ++i) items[i] = take_matrix<float>(arena, rows, cols);
  }
};

/// What the kernels of the time loop share. A place is a sample and a unit.
template <class T>
struct BackwardPass {
  CellPlan cell;
  RnnBackward<T> arguments;
  Recording recording;
  CarriedState carried = {};
  OperandMatrix d_sums = {};          // of the input products, for all steps. In float it is a part of the records
  OperandMatrix d_products = {};      // of the recurrent ones
  OperandGradients d_recurrent = {};  // for one step

  void allocate(Arena& arena, Format format) {
    const Layout& layout = cell.layout;
    const Index rows = recording.records.rows(), width = layout.offset_of(layout.gate_count);
    carried.allocate(arena, recording.batch, layout.units);
    d_sums = format == Format::f32 ? OperandMatrix::of(columns_of(recording.records, {0, width}))
                                   : OperandMatrix::take(arena, format, rows, width);
    d_products = OperandMatrix::take(arena, format, rows, width);
    d_recurrent.allocate(arena, layout.gate_count, recording.batch, layout.units);
  }

  [[nodiscard]] __device__ State of_final_state(Place at) const {
    State state = load_state(arguments.d_h, arguments.d_c, at);
    if (arguments.d_last.given()) state[0] += read(arguments.d_last(at.row, at.col));
    return state;
  }

  /// The state's gradient, with the products that followed the kernel of that stage.
  [[nodiscard]] __device__ State after_stage(int stage_number, Place at) const {
    State state = load_state(carried.h, carried.c, at);
    const Operands& operands = recording.recurrent[stage_number];
    for (int i = 0; i < operands.count; ++i) {
      const Operand& operand = operands.items[i];
      state.add_to(operand.wiring.d_source, masked(operand.mask, at.row, at.col, d_recurrent.items[i](at.row, at.col)));
    }
    return state;
  }

  /// The gradient of the state from before the step that was processed n-th, or of the final state.
  [[nodiscard]] __device__ State before_step(Index n, Place at) const {
    if (n == recording.steps) return of_final_state(at);
    const Index row = recording.row(cell.layout.step_at(n, recording.steps), at.row);
    return recording.visits[row].reset ? State{} : after_stage(0, at);
  }
};

/// It leaves the gradients of the input products in the record and in d_sums, and those of the recurrent ones in
/// d_products.
template <class T, class Equations>
struct StepBackward {
  BackwardPass<T> pass;
  Moment now;

  __device__ void operator()(Place at) const {
    const Layout& layout = pass.cell.layout;
    const Index row = pass.recording.row(now.t, at.row);
    const Visit visit = pass.recording.visits[row];
    State state = now.ends_step ? pass.before_step(now.n + 1, at) : pass.after_stage(now.stage_number + 1, at);
    if (now.ends_step && visit.output && pass.arguments.d_y.given())
      state[0] += read(pass.arguments.d_y(now.t, at.row, at.col));

    float* const record = &pass.recording.records(row, at.col);
    Registers<Equations::block_count> blocks;
    if (visit.valid) {
      blocks.for_each([&](int block, float& value) { value = record[layout.offset_of(block)]; });
      step_backward(Equations{}, now.stage.id, Unit<Equations>{.layout = layout, .blocks = blocks, .carried = state});
    }
    blocks.for_each([&](int block, float value) {
      if (block >= Equations::gates) return;
      record[layout.offset_of(block)] = value;
      if (pass.d_sums.format != Format::f32) pass.d_sums.set(row, layout.offset_of(block) + at.col, value);
    });
    for (int g = now.stage.gates.begin; g < now.stage.gates.end; ++g)
      pass.d_products.set(row, layout.offset_of(g) + at.col, blocks.select(pass.cell.targets[g]));
    store_state(pass.carried.h, pass.carried.c, at, state);
  }
};

template <class T>
struct FinishBackward {
  BackwardPass<T> pass;

  __device__ void operator()(Place at) const {
    store_state(pass.arguments.d_h0, pass.arguments.d_c0, at, pass.before_step(0, at));
  }
};

template <class Equations, class T>
void run_time_loop_backward(Call& call, const Blas& blas, const BackwardPass<T>& pass, const CellWeights& weights) {
  const Layout& layout = pass.cell.layout;
  const Recording& recording = pass.recording;
  for (Index n = recording.steps - 1; n >= 0; --n) {
    for (int s = layout.stage_count - 1; s >= 0; --s) {
      const Moment now(layout, recording.steps, n, s);
      const OperandMatrix d_products = recording.step_of(pass.d_products, now.t);
      const StepBackward<T, Equations> kernel{.pass = pass, .now = now};
      call.for_places<1>(recording.batch, layout.units, kernel);
      for (int i = 0; i < recording.recurrent[s].count; ++i) {
        const Gates gates = recording.recurrent[s].items[i].gates;
        blas.multiply({.a = columns_of_gates(layout, d_products, gates),
                       .b = columns_of_gates(layout, weights.recurrent_kernel, gates),
                       .out = pass.d_recurrent.items[i],
                       .transpose_b = true});
      }
    }
  }
  call.for_places<1>(recording.batch, layout.units, FinishBackward<T>{pass});
}

}  // namespace trainkern::detail::gpu
