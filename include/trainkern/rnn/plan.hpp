#pragma once

// How a cell is described to the CPU's time loops, which know no cell by name.
//
// One step of one sample has a record, which holds its input, the states that it started from, and the sums of its
// products. The backward pass replaces each sum by its gradient. From step to step a sample carries a row of state,
// which in the backward pass holds gradients.
//
// A step is a list of stages, each of some products and then some equations. The first stages depend on the input
// alone, so they run for many steps at once.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "trainkern/rnn/layout.hpp"
#include "trainkern/rnn/program/operation.hpp"

namespace trainkern::detail {

/// `scratch` lasts for one run of a stage's equations, and `constants` holds the cell's vectors and numbers.
enum class Area : std::uint8_t { record, state, scratch, constants, d_x };

struct Location {
  Area area = Area::record;
  Index offset = 0;

  [[nodiscard]] Location operator+(Index columns) const { return {area, offset + columns}; }
  bool operator==(const Location&) const = default;
};

enum class MaskKind : std::uint8_t { input, recurrent, zoneout };

/// Names one of a call's masks, or none.
struct MaskUse {
  MaskKind kind = MaskKind::input;
  int number = -1;
};

/// The masks of one call. Each set has none, one for all its uses, or one for each.
struct CallMasks {
  Masks input = {}, recurrent = {}, zoneout = {};

  /// The masks of `count` consecutive uses: none, one that they share, or one for each.
  [[nodiscard]] Masks of(MaskUse first, int count = 1) const {
    if (first.number < 0) return {};
    const Masks set = std::array{input, recurrent, zoneout}[static_cast<std::size_t>(first.kind)];
    return set.size() <= 1 ? set : set.subspan(static_cast<std::size_t>(first.number), static_cast<std::size_t>(count));
  }
};

/// Where a gate's product goes in the record.
struct GateSum {
  Index offset = 0;
  bool accumulates = false;  // it adds to an earlier product's result
};

/// mask(operand) times a part of a weight matrix. The part's columns form gates, each of which may have its own mask.
struct StepProduct {
  int weight = 0, bias = -1;              // in CellShape::weights; the bias gets the column sums of the gradient
  Index first_row = 0, first_column = 0;  // of the part
  Index first_of_bias = 0;                // the element of the bias that goes with first_column
  Index depth = 0, units = 0;             // the shape of a gate
  int gate_count = 1;
  MaskUse mask = {};  // that of the first gate
  Index operand = 0;  // in the record
  /// The operand's gradient is added to a state, but overwrites a place in the record.
  Location d_operand = {};
  std::array<GateSum, max_gates> sums = {};  // each has room for whole vectors

  [[nodiscard]] const GateSum& sum(int gate) const { return sums[static_cast<std::size_t>(gate)]; }
  [[nodiscard]] Gates all_gates() const { return {0, gate_count}; }
  [[nodiscard]] bool reads_x() const { return d_operand.area == Area::d_x; }
};

/// One operation of a traced cell, on `width` columns.
struct Instruction {
  Operation operation = Operation::copy;
  Index width = 0;
  Location out = {};
  std::array<Location, 3> in = {};
  MaskUse mask = {};
  double number = 0;  // a norm's epsilon, or the rate of zoneout
};

struct PlanStage {
  Range products = {};
  int fused_id = -1;                                     // the Stage::id of hand-fused equations, or -1
  std::vector<Instruction> forward = {}, backward = {};  // of a traced cell
};

/// Some elements of a vector of weights, and where they lie: among the constants, or as a gradient in the state.
struct VectorPart {
  int weight = 0;
  Index first = 0, size = 0, offset = 0;
};

/// A literal number of the equations, repeated `size` times among the constants.
struct NumberRow {
  double value = 0;
  Index size = 0, offset = 0;
};

/// Sizes and offsets count elements.
struct Plan {
  std::vector<StepProduct> products;
  std::vector<PlanStage> stages;
  Index input_stages = 0;  // how many of the first stages depend on the input alone

  Index record_size = 0;
  Index x_offset = 0;
  Range saved_state;      // where a record keeps the state from before its step
  Index d_x_offset = -1;  // where the equations leave their part of d_x, if they have one

  Index c_offset = 0, output_offset = 0;  // in a row of state, which starts with h
  Index state_size = 0;
  Index gradient_sums = 0;  // in the backward pass the state is followed by so many sums of vector_gradients

  Index constants_size = 0;
  std::vector<VectorPart> vectors;  // they are added to zeros
  std::vector<NumberRow> numbers;
  std::vector<VectorPart> vector_gradients;
  Index scratch_size = 0;

  /// For hand-fused equations: the blocks of the record and of the constants, and the units that they run over.
  std::array<Index, max_blocks> blocks = {};
  Index fused_units = 0;

  [[nodiscard]] const StepProduct& product(Index i) const { return products[static_cast<std::size_t>(i)]; }
  [[nodiscard]] const PlanStage& stage(Index i) const { return stages[static_cast<std::size_t>(i)]; }
  [[nodiscard]] Index stage_count() const { return std::ssize(stages); }
  [[nodiscard]] Index product_count() const { return std::ssize(products); }
};

}  // namespace trainkern::detail
