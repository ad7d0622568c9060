#pragma once

// From a traced step to the Plan that the time loops run.

#include <cstddef>
#include <utility>

#include "trainkern/rnn/program/differentiate.hpp"
#include "trainkern/rnn/program/emit.hpp"
#include "trainkern/rnn/program/fuse.hpp"
#include "trainkern/rnn/program/keep_activations.hpp"
#include "trainkern/rnn/program/schedule.hpp"
#include "trainkern/rnn/program/simplify.hpp"

namespace trainkern::detail {

/// A number is stored once for each column, so that every operand of an instruction is read alike.
TRAINKERN_DETAIL_COLD inline Index offset_of_number(Program& program, double value, Index width) {
  Plan& plan = program.plan;
  for (const NumberRow& row : plan.numbers) {
    if (row.value == value && row.size >= width) return row.offset;
  }
  plan.numbers.push_back({.value = value, .size = width, .offset = program.take(plan.constants_size, width)});
  return plan.numbers.back().offset;
}

TRAINKERN_DETAIL_COLD inline void lay_out_constants(Program& program) {
  Plan& plan = program.plan;
  for (Node& node : program.graph.nodes) {
    if (node.operation == Operation::number)
      node.home = Location{Area::constants, offset_of_number(program, node.number, node.width)};
    if (node.operation != Operation::vector) continue;
    node.home = Location{Area::constants, program.take(plan.constants_size, node.width)};
    plan.vectors.push_back({.weight = node.index, .size = node.width, .offset = node.home->offset});
  }
}

/// `lanes` is the number of elements in a SIMD vector.
TRAINKERN_DETAIL_COLD inline Plan compile(const Graph& traced, Index lanes) {
  Program program{.graph = Simplifier(traced).run(), .lanes = lanes};
  Scheduler(program).run();
  Differentiator(program).run();
  fuse_additions(program);
  ActivationKeeper(program).run();
  lay_out_constants(program);
  Plan& plan = program.plan;
  for (int stage = 0; stage <= program.last_stage; ++stage) {
    PlanStage& own = plan.stages[static_cast<std::size_t>(stage)];
    Emitter(program, stage).run(own.forward);
    Emitter(program, program.backward_phase(stage)).run(own.backward);
  }
  // Instructions read, and put back, up to a vector past their last column.
  for (Index* size : {&plan.record_size, &plan.constants_size, &plan.scratch_size}) *size += lanes;
  return std::move(plan);
}

}  // namespace trainkern::detail
