#pragma once

#include "trainkern/rnn/rnn_cell.hpp"

namespace trainkern::detail {

struct LstmEquations {
  static constexpr const char* name = "LstmCell";
  static constexpr int gates = 4;
  static constexpr bool has_c = true;
  static constexpr bool can_join_gates = true;  // both products of each gate go to its own block

  enum Block { input, forget, candidate, output, previous_h, previous_c, block_count };
  enum State { h, c };

  static constexpr Wiring wiring(const RnnOptions& /*options*/) {
    return {.gate_count = gates,
            .block_count = block_count,
            .previous_h = previous_h,
            .gates = {Gate{.source = previous_h, .target = input, .d_source = h},
                      Gate{.source = previous_h, .target = forget, .d_source = h},
                      Gate{.source = previous_h, .target = candidate, .d_source = h},
                      Gate{.source = previous_h, .target = output, .d_source = h}},
            .stages = {Stage{.gates = {0, gates}}}};
  }

  /// What the standard backend runs, and lstm.inl fuses. Each gate has its own products, since it may have its own
  /// masks.
  TRAINKERN_DETAIL_COLD static void define(CellBuilder& cell) {
    const Index n = cell.units();
    const CellValue old_h = cell.state("h", n), old_c = cell.state("c", n);
    const CellMatrix kernel = cell.matrix("kernel", cell.inputs(), gates * n);
    const CellMatrix recurrent_kernel = cell.matrix("recurrent_kernel", n, gates * n);
    const CellValue bias = cell.bias("bias", gates * n, Initializer::forget_gate(forget, gates));
    const auto sum_of = [&](Block gate) {
      return cell.product(kernel.columns(gate * n, n), cell.dropout(cell.input())) +
             cell.product(recurrent_kernel.columns(gate * n, n), cell.recurrent_dropout(old_h)) +
             bias.columns(gate * n, n);
    };
    const CellValue i = cell.recurrent_activation(sum_of(input));
    const CellValue f = cell.recurrent_activation(sum_of(forget));
    const CellValue g = cell.activation(sum_of(candidate));
    const CellValue o = cell.recurrent_activation(sum_of(output));
    const CellValue new_c = f * old_c + i * g;
    const CellValue new_h = o * cell.activation(new_c);
    cell.update(old_c, new_c);
    cell.update(old_h, new_h);
    cell.output(new_h);
    cell.torch_name("kernel", "weight_ih");
    cell.torch_name("recurrent_kernel", "weight_hh");
    cell.torch_name("bias", "bias_ih", "bias_hh");
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/lstm.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern {

/// An LSTM over a step or a sequence, in float, double or Eigen::bfloat16.
template <class T>
using LstmCell = RnnCell<T, detail::LstmEquations>;

TRAINKERN_DETAIL_PRECOMPILED(class RnnCell<float, detail::LstmEquations>);

}  // namespace trainkern
