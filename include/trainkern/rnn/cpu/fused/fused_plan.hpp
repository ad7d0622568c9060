#pragma once

// The Plan of a hand-fused cell, from its wiring.

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "trainkern/rnn/cell_shape.hpp"
#include "trainkern/rnn/plan.hpp"

namespace trainkern::detail {

/// Gates that are `joined` lie side by side without padding, and are multiplied as one. So they must share their masks.
enum class GateLayout { apart, joined };

class FusedPlanner {
 public:
  TRAINKERN_DETAIL_COLD static Plan plan(const Wiring& wiring, const CellShape& shape, Index lanes, GateLayout layout) {
    FusedPlanner planner(wiring, shape, lanes, layout);
    planner.lay_out();
    planner.add_input_stage();
    for (int s = 0; s < wiring.stage_count; ++s) planner.add_step_stage(wiring.stage(s));
    planner.add_biases();
    return planner.plan_;
  }

 private:
  FusedPlanner(const Wiring& wiring, const CellShape& shape, Index lanes, GateLayout layout)
      : wiring_(wiring), shape_(shape), lanes_(lanes), joined_(layout == GateLayout::joined) {}

  [[nodiscard]] Index offset_of(int block) const { return plan_.blocks[static_cast<std::size_t>(block)]; }

  /// -1 if the cell has none.
  [[nodiscard]] int weight(std::string_view name) const {
    const CellWeight* const found = shape_.weight(name);
    return found == nullptr ? -1 : static_cast<int>(found - shape_.weights.data());
  }

  void lay_out() {
    const Index block = round_up(shape_.units, lanes_);
    plan_.fused_units = joined_ ? shape_.units : block;
    Index end = 0;
    for (int b = 0; b < wiring_.block_count; ++b) {
      const bool is_gate = b < wiring_.gate_count;
      const Index start = is_gate ? end : round_up(end, lanes_);
      plan_.blocks[static_cast<std::size_t>(b)] = start;
      end = start + (is_gate ? plan_.fused_units : block);
    }
    plan_.constants_size = end;
    plan_.x_offset = end;
    plan_.record_size = end + shape_.inputs;
    plan_.saved_state = Range{offset_of(wiring_.previous_h), offset_of(wiring_.previous_h) + block};
    plan_.c_offset = block;
    plan_.state_size = 2 * block;
  }

  void add_stage(StepProduct product, Gates gates, int fused_id) {
    product.first_column = gates.begin * shape_.units;
    product.first_of_bias = product.first_column;
    product.mask.number = gates.begin;
    product.units = joined_ ? gates.size() * shape_.units : shape_.units;
    product.gate_count = joined_ ? 1 : gates.size();
    plan_.products.push_back(product);
    PlanStage& stage = plan_.stages.emplace_back();
    stage.products = Range{plan_.product_count() - 1, plan_.product_count()};
    stage.fused_id = fused_id;
  }

  void add_input_stage() {
    StepProduct product{.weight = weight("kernel"),
                        .bias = weight("bias"),
                        .depth = shape_.inputs,
                        .mask = {.kind = MaskKind::input},
                        .operand = plan_.x_offset,
                        .d_operand = {.area = Area::d_x}};
    for (int g = 0; g < wiring_.gate_count; ++g) product.sums[static_cast<std::size_t>(g)].offset = offset_of(g);
    add_stage(product, wiring_.all_gates(), /*fused_id=*/-1);
    plan_.input_stages = 1;
  }

  void add_step_stage(const Stage& stage) {
    const Gate& first = wiring_.gate(stage.gates.begin);
    StepProduct product{.weight = weight("recurrent_kernel"),
                        .bias = weight("recurrent_bias"),
                        .depth = shape_.units,
                        .mask = {.kind = MaskKind::recurrent},
                        .operand = offset_of(first.source),
                        .d_operand = {Area::state, first.d_source * plan_.c_offset}};
    for (int g = stage.gates.begin; g < stage.gates.end; ++g) {
      const int target = wiring_.gate(g).target;
      product.sums[static_cast<std::size_t>(g - stage.gates.begin)] =
          GateSum{.offset = offset_of(target), .accumulates = target == g};
    }
    add_stage(product, stage.gates, stage.id);
  }

  /// The constants are laid out like a record's blocks.
  void add_biases() {
    for (int g = 0; g < wiring_.gate_count; ++g) {
      VectorPart part{
          .weight = weight("bias"), .first = g * shape_.units, .size = shape_.units, .offset = offset_of(g)};
      plan_.vectors.push_back(part);
      if (!wiring_.has_recurrent_bias) continue;
      part.weight = weight("recurrent_bias");
      part.offset = offset_of(wiring_.gate(g).target);
      plan_.vectors.push_back(part);
    }
  }

  const Wiring& wiring_;
  const CellShape& shape_;
  Index lanes_;
  bool joined_;
  Plan plan_;
};

}  // namespace trainkern::detail
