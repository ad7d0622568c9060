#pragma once

// The forward pass: one product for all inputs, and then a product and a kernel for each stage of each step.
//
// That kernel does the gates, and also masks the operand of the next product.

#include "trainkern/matmul/cuda/blas.hpp"
#include "trainkern/rnn/cuda/unit.hpp"

namespace trainkern::detail::gpu {

/// A thread for each sample.
template <class T>
struct PlanVisits {
  Layout layout;
  RnnForward<T> arguments;
  Visit* visits;

  __device__ void operator()(Index sample) const {
    Visit visit;
    for (Index n = 0; n < arguments.x.steps(); ++n) {
      const Index t = layout.step_at(n, arguments.x.steps());
      visit = Visit::to(arguments, layout.options, t, sample, visit);
      visits[t * arguments.x.batch() + sample] = visit;
    }
  }
};

template <class T>
struct MaskInputs {
  SequenceView<const T> x;
  const Visit* visits;
  Operands operands;

  __device__ void operator()(Place at) const {
    const Index t = at.row / x.batch(), sample = at.row % x.batch();
    const Fragment values = visits[at.row].valid ? load(&x(t, sample, at.col), at.count) : filled_with(0);
    for (const Operand& operand : operands) operand.values.set(at, masked(operand.mask, in_row(sample, at), values));
  }
};

/// What the kernels of the time loop share. A place is a sample and a unit.
template <class T>
struct ForwardPass {
  CellPlan cell;
  RnnForward<T> arguments;
  Recording recording;
  const float* biases = nullptr;
  CarriedState carried = {};
  MatrixView<float> products = {};  // of the recurrent kernel, for one step

  __device__ void feed(const Operands& operands, Index row, Place at, float source) const {
    const float value = recording.visits[row].valid ? source : 0;
    for (const Operand& operand : operands)
      operand.values.set(row, at.col, masked(operand.mask, at.row, at.col, value));
  }

  /// Takes the state into the step that is processed n-th, or after the last one to the caller.
  __device__ void enter_step(Index n, Place at, State state) const {
    if (n == recording.steps) {
      if (arguments.last.given()) write(arguments.last(at.row, at.col), state[0]);
      return store_state(arguments.h, arguments.c, at, state);
    }
    const Index row = recording.row(cell.layout.step_at(n, recording.steps), at.row);
    if (recording.visits[row].reset) state = {};
    store_state(carried.h, carried.c, at, state);
    feed(recording.recurrent[0], row, at, state[0]);
  }
};

template <class T>
struct StartForward {
  ForwardPass<T> pass;

  __device__ void operator()(Place at) const {
    pass.enter_step(0, at, load_state(pass.arguments.h0, pass.arguments.c0, at));
  }
};

template <class T, class Equations>
struct StepForward {
  ForwardPass<T> pass;
  Moment now;

  __device__ void operator()(Place at) const {
    const Index row = pass.recording.row(now.t, at.row);
    const Visit visit = pass.recording.visits[row];
    State state = load_state(pass.carried.h, pass.carried.c, at);
    Registers<Equations::block_count> blocks;
    if (visit.valid) run_equations(&pass.recording.records(row, at.col), at, blocks, state);

    if (!now.ends_step) {
      const Operands& next = pass.recording.recurrent[now.stage_number + 1];
      store_state(pass.carried.h, pass.carried.c, at, state);
      return pass.feed(next, row, at, blocks.select(next.items[0].wiring.source));
    }
    if (pass.arguments.y.given()) write(pass.arguments.y(now.t, at.row, at.col), visit.output ? state[0] : 0);
    pass.enter_step(now.n + 1, at, state);
  }

  /// Before the first stage, a record holds only the gates' input products.
  __device__ void run_equations(float* record, Place at, Registers<Equations::block_count>& blocks,
                                State& state) const {
    const Layout& layout = pass.cell.layout;
    blocks.for_each([&](int block, float& value) {
      if (block < Equations::gates || now.stage_number > 0) value = record[layout.offset_of(block)];
    });
    blocks[Equations::previous_h] = state[0];
    for (int g = now.stage.gates.begin; g < now.stage.gates.end; ++g)
      blocks.add_to(pass.cell.targets[g], pass.products(at.row, layout.offset_of(g) + at.col));

    const Unit<Equations> unit{.layout = layout, .blocks = blocks, .carried = state, .biases = pass.biases + at.col};
    step_forward(Equations{}, now.stage.id, unit);
    step_output(Equations{}, now.stage.id, unit);
    blocks.for_each([&](int block, float value) { record[layout.offset_of(block)] = value; });
  }
};

template <class Equations, class T>
void run_forward(Call& call, const Blas& blas, const ForwardPass<T>& pass, const CellWeights& weights) {
  const Layout& layout = pass.cell.layout;
  const Recording& recording = pass.recording;
  if (recording.batch == 0) return;
  call.for_indices(recording.batch,
                   PlanVisits<T>{.layout = layout, .arguments = pass.arguments, .visits = recording.visits});
  const MaskInputs<T> mask_inputs{.x = pass.arguments.x, .visits = recording.visits, .operands = recording.inputs};
  for_fragments(call, recording.records.rows(), layout.inputs, mask_inputs);
  for (const Operand& operand : recording.inputs) {
    blas.multiply({.a = operand.values,
                   .b = columns_of_gates(layout, weights.kernel, operand.gates),
                   .out = columns_of_gates(layout, recording.records, operand.gates)});
  }

  call.for_places<1>(recording.batch, layout.units, StartForward<T>{pass});
  for (Index n = 0; n < recording.steps; ++n) {
    for (int s = 0; s < layout.stage_count; ++s) {
      const Moment now(layout, recording.steps, n, s);
      for (const Operand& operand : recording.recurrent[s]) {
        blas.multiply({.a = recording.step_of(operand.values, now.t),
                       .b = columns_of_gates(layout, weights.recurrent_kernel, operand.gates),
                       .out = columns_of_gates(layout, pass.products, operand.gates)});
      }
      const StepForward<T, Equations> kernel{.pass = pass, .now = now};
      call.for_places<1>(recording.batch, layout.units, kernel);
    }
  }
}

}  // namespace trainkern::detail::gpu
