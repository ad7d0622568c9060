#pragma once

#include "trainkern/rnn/rnn_cell.hpp"

namespace trainkern::detail {

struct GruEquations {
  static constexpr const char* name = "GruCell";
  static constexpr int gates = 3;
  static constexpr bool has_c = false;
  static constexpr bool can_join_gates = false;

  /// around_reset is the candidate's recurrent product, which r scales; or, without reset_after, its operand r * h.
  enum Block { update, reset, candidate, around_reset, previous_h, block_count };

  /// Only backward uses reset_h: it holds the gradient of r * h between the two stages.
  enum State { h, reset_h };

  /// Without reset_after, the candidate's product has to wait for r, which splits the step in two.
  enum StageId { whole, reset_only, after_reset };

  static constexpr Wiring wiring(const RnnOptions& options) {
    const Gate z{.source = previous_h, .target = update, .d_source = h};
    const Gate r{.source = previous_h, .target = reset, .d_source = h};
    if (options.reset_after) {
      return {.gate_count = gates,
              .block_count = block_count,
              .previous_h = previous_h,
              .has_recurrent_bias = true,
              .gates = {z, r, Gate{.source = previous_h, .target = around_reset, .d_source = h}},
              .stages = {Stage{.id = whole, .gates = {0, gates}}}};
    }
    return {.gate_count = gates,
            .block_count = block_count,
            .stage_count = 2,
            .previous_h = previous_h,
            .gates = {z, r, Gate{.source = around_reset, .target = candidate, .d_source = reset_h}},
            .stages = {Stage{.id = reset_only, .gates = {0, 2}}, Stage{.id = after_reset, .gates = {2, gates}}}};
  }

  /// What the standard backend runs, and gru.inl fuses. Each gate has its own products, since it may have its own
  /// masks.
  TRAINKERN_DETAIL_COLD static void define(CellBuilder& cell) {
    const Index n = cell.units();
    const bool reset_after = cell.reset_after();
    const CellValue old_h = cell.state("h", n);
    const CellMatrix kernel = cell.matrix("kernel", cell.inputs(), gates * n);
    const CellMatrix recurrent_kernel = cell.matrix("recurrent_kernel", n, gates * n);
    const CellValue bias = cell.bias("bias", gates * n);
    const CellValue recurrent_bias = reset_after ? cell.bias("recurrent_bias", gates * n) : CellValue();
    const auto from_x = [&](Block gate) {
      return cell.product(kernel.columns(gate * n, n), cell.dropout(cell.input())) + bias.columns(gate * n, n);
    };
    const auto from = [&](const CellValue& operand, Block gate) {
      const CellValue product = cell.product(recurrent_kernel.columns(gate * n, n), cell.recurrent_dropout(operand));
      return reset_after ? product + recurrent_bias.columns(gate * n, n) : product;
    };
    const CellValue z = cell.recurrent_activation(from_x(update) + from(old_h, update));
    const CellValue r = cell.recurrent_activation(from_x(reset) + from(old_h, reset));
    const CellValue g =
        cell.activation(from_x(candidate) + (reset_after ? r * from(old_h, candidate) : from(r * old_h, candidate)));
    const CellValue new_h = z * old_h + (1 - z) * g;
    cell.update(old_h, new_h);
    cell.output(new_h);
    cell.torch_name("kernel", "weight_ih");
    cell.torch_name("recurrent_kernel", "weight_hh");
    cell.torch_name("bias", "bias_ih");
    if (reset_after) cell.torch_name("recurrent_bias", "bias_hh");
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/gru.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern {

/// A GRU over a step or a sequence, in float, double or Eigen::bfloat16.
template <class T>
using GruCell = RnnCell<T, detail::GruEquations>;

TRAINKERN_DETAIL_PRECOMPILED(class RnnCell<float, detail::GruEquations>);

}  // namespace trainkern
