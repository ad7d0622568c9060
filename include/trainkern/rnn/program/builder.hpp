#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/rnn/program/value.hpp"

namespace trainkern {

class CellBuilder;

/// The equations of one step of a cell. A cell calls it once, as it is constructed.
using CellDefinition = std::function<void(CellBuilder&)>;

namespace detail {
class Trace;
}

/// A weight matrix in a cell's equations, or some of its columns. It may serve any number of products.
class CellMatrix {
 public:
  /// `count` columns from `first` on. Throws Error unless there are such.
  [[nodiscard]] TRAINKERN_DETAIL_COLD CellMatrix columns(Index first, Index count) const {
    if (first < 0 || count < 1 || count > columns_.size() - first) {
      detail::Tracer::refuse("cannot take ", count, " columns from column ", first, " of ",
                             graph_->weight(weight_).name, ", which has ", columns_.size());
    }
    return {graph_, weight_, {columns_.begin + first, columns_.begin + first + count}};
  }

 private:
  friend class CellBuilder;
  CellMatrix(std::shared_ptr<detail::Graph> graph, int weight, detail::Range columns)
      : graph_(std::move(graph)), weight_(weight), columns_(columns) {}

  std::shared_ptr<detail::Graph> graph_;
  int weight_;
  detail::Range columns_;
};

/// What a definition declares its states, weights and masks with. See docs/own_cells.md.
///
/// Each member throws Error on a mistake, and names the value. States and weights need names that are not empty, have
/// no dot and differ from each other. A weight may not be called h, c or seeds, which a layer saves its state under.
class CellBuilder {
 public:
  /// The sizes that the cell was constructed with. What `units` means is up to the definition.
  /// @{
  [[nodiscard]] Index inputs() const { return graph_->shape.inputs; }
  [[nodiscard]] Index units() const { return graph_->shape.units; }
  /// @}

  /// x at this step.
  [[nodiscard]] CellValue input() const { return tracer().value_of(input_); }

  /// Declares a state, and returns its value before this step. It starts at zero, and needs one update().
  ///
  /// Calls give and take the state named "h", or else the first, as h. The others lie side by side in c.
  [[nodiscard]] TRAINKERN_DETAIL_COLD CellValue state(std::string_view name, Index width) {
    check_new(name, 1, width);
    const Slice value = graph().add(Operation::state, width);
    graph().node(value.node).index = static_cast<int>(graph().states.size());
    graph().states.push_back({.name = std::string(name), .before = value, .after = {}});
    return tracer().value_of(value);
  }

  /// Sets what a state is after this step. `state` keeps its meaning, the value before the step.
  TRAINKERN_DETAIL_COLD void update(const CellValue& state, const CellValue& value) {
    const Tracer trace = tracer();
    const Slice before = trace.slice_of(state), after = trace.slice_of(value);
    if (!graph().is(before, Operation::state))
      Tracer::refuse("update takes a state and then its new value, but ", trace.name_of(before), " is no state");
    detail::StateOfGraph& updated = graph().states[static_cast<std::size_t>(graph().node(before.node).index)];
    if (updated.after.exists()) Tracer::refuse("the state ", updated.name, " is updated twice");
    if (after.width != before.width) {
      Tracer::refuse("the state ", updated.name, " has ", before.width, " columns, but its new value ",
                     trace.name_of(after), " has ", after.width);
    }
    updated.after = after;
  }

  /// Sets y at this step. A definition calls it once.
  TRAINKERN_DETAIL_COLD void output(const CellValue& value) {
    const Slice slice = tracer().slice_of(value);
    if (graph().output.exists())
      Tracer::refuse(tracer().name_of(slice), " is a second output, but a cell has one: concatenate them");
    graph().output = slice;
  }

  /// Declares a vector of weights, which is the same for all samples.
  [[nodiscard]] TRAINKERN_DETAIL_COLD CellValue vector(std::string_view name, Index width,
                                                       const Initializer& initializer = {}) {
    const int weight = add_weight(name, 1, width, initializer);
    graph().weight(weight).is_vector = true;
    const Slice value = graph().add(Operation::vector, width);
    graph().node(value.node).index = weight;
    return tracer().value_of(value);
  }

  /// A vector that a layer without use_bias leaves out. It then counts as zeros.
  [[nodiscard]] TRAINKERN_DETAIL_COLD CellValue bias(std::string_view name, Index width,
                                                     const Initializer& initializer = {}) {
    CellValue value = vector(name, width, initializer);
    graph().shape.weights.back().is_bias = true;
    return value;
  }

  /// Declares a matrix of operand.width() x width, and multiplies the operand by it.
  [[nodiscard]] TRAINKERN_DETAIL_COLD CellValue product(std::string_view name, const CellValue& operand, Index width,
                                                        const Initializer& initializer = {}) {
    return product(matrix(name, tracer().slice_of(operand).width, width, initializer), operand);
  }

  /// Declares a matrix for products that share it, or that each take some of its columns.
  [[nodiscard]] TRAINKERN_DETAIL_COLD CellMatrix matrix(std::string_view name, Index rows, Index cols,
                                                        const Initializer& initializer = {}) {
    return {graph_, add_weight(name, rows, cols, initializer), {0, cols}};
  }

  /// Multiplies the operand by a matrix that has a row for each of its columns.
  [[nodiscard]] TRAINKERN_DETAIL_COLD CellValue product(const CellMatrix& weights, const CellValue& operand) {
    const Slice slice = tracer().slice_of(operand);
    const CellWeight& weight = weights.graph_->weight(weights.weight_);
    if (weights.graph_ != graph_) Tracer::refuse(weight.name, " belongs to the definition of another cell");
    if (weight.rows != slice.width) {
      Tracer::refuse(weight.name, " has ", weight.rows, " rows, but its operand ", tracer().name_of(slice), " has ",
                     slice.width, " columns");
    }
    Terms terms;
    add_terms(
        terms, slice,
        {.weight = weights.weight_, .first_column = weights.columns_.begin, .columns = {0, weights.columns_.size()}});
    return sum_of(terms, weights.columns_.size());
  }

  /// A product with a block-diagonal matrix: part i of the operand gives part i of the `width` results.
  ///
  /// The weight is operand.width() x (width / blocks), with the blocks one below the other.
  [[nodiscard]] TRAINKERN_DETAIL_COLD CellValue block_product(std::string_view name, const CellValue& operand,
                                                              Index width, Index blocks,
                                                              const Initializer& initializer = {}) {
    if (blocks == 1) return product(name, operand, width, initializer);
    const Slice slice = tracer().slice_of(operand);
    if (blocks < 1 || slice.width % blocks != 0 || width % blocks != 0) {
      Tracer::refuse(name, " has ", blocks, " blocks, which must divide both its ", width, " results and the ",
                     slice.width, " columns of ", tracer().name_of(slice));
    }
    const Index rows = slice.width / blocks, cols = width / blocks;
    const int weight = add_weight(name, slice.width, cols, initializer);
    graph().weight(weight).blocks = blocks;
    Terms terms;
    for (Index i = 0; i < blocks; ++i)
      terms.add(slice.part(i * rows, rows),
                {.weight = weight, .first_row = i * rows, .columns = {i * cols, (i + 1) * cols}});
    return sum_of(terms, width);
  }

  /// The value through a mask at the rate `dropout`, which all steps of a sequence share. Each call has its own mask.
  [[nodiscard]] CellValue dropout(const CellValue& value) {
    return masked(value, detail::MaskKind::input, graph().shape.input_masks);
  }

  /// The same at the rate `recurrent_dropout`.
  [[nodiscard]] CellValue recurrent_dropout(const CellValue& value) {
    return masked(value, detail::MaskKind::recurrent, graph().shape.recurrent_masks);
  }

  /// In training, each element is `previous` with the chance `rate` and otherwise `next`, drawn anew at every step.
  /// In evaluation it is the mean: rate * previous + (1 - rate) * next. The widths must be equal, and `rate` in [0, 1].
  [[nodiscard]] TRAINKERN_DETAIL_COLD CellValue zoneout(const CellValue& previous, const CellValue& next, double rate) {
    const Slice before = tracer().slice_of(previous), after = tracer().slice_of(next);
    detail::Check{"CellBuilder"}.rate("the rate of zoneout", rate);
    if (before.width != after.width) {
      Tracer::refuse("the operands of zoneout have unequal widths: ", tracer().name_of(before), " has ", before.width,
                     " columns, and ", tracer().name_of(after), " has ", after.width);
    }
    return rate == 0 ? next : blend(previous, next, zoneout_mask(after.width, rate));
  }

  /// The cell's RnnOptions of these names. Constructing a cell throws Error if one of them differs from its default but
  /// the definition never calls it.
  /// @{
  [[nodiscard]] CellValue activation(const CellValue& value) {
    graph().uses_activation = true;
    return activate(options_.activation, value);
  }
  [[nodiscard]] CellValue recurrent_activation(const CellValue& value) {
    graph().uses_recurrent_activation = true;
    return activate(options_.recurrent_activation, value);
  }
  [[nodiscard]] bool reset_after() {
    graph().uses_reset_after = true;
    return options_.reset_after;
  }
  /// @}

  /// What save_torch and load_torch call a weight that has been declared, without the ending "_l0". They transpose
  /// a matrix. With an addend, the weight stands for the sum of two tensors, as for PyTorch's two biases.
  TRAINKERN_DETAIL_COLD void torch_name(std::string_view weight, std::string_view name, std::string_view addend = {}) {
    for (CellWeight& candidate : graph().shape.weights) {
      if (candidate.name != weight) continue;
      candidate.torch_name = name;
      candidate.torch_addend = addend;
      return;
    }
    Tracer::refuse("torch_name is given ", weight, ", but no such weight has been declared");
  }

 private:
  friend class detail::Trace;
  using Operation = detail::Operation;
  using Slice = detail::Slice;
  using Tracer = detail::Tracer;

  struct Terms {
    std::vector<Slice> operands;
    std::vector<detail::SumTerm> terms;

    TRAINKERN_DETAIL_COLD void add(Slice operand, const detail::SumTerm& term) {
      operands.push_back(operand);
      terms.push_back(term);
    }
  };

  TRAINKERN_DETAIL_COLD CellBuilder(Index inputs, Index units, const RnnOptions& options) : options_(options) {
    graph_->shape.inputs = inputs;
    graph_->shape.units = units;
    input_ = graph_->add(Operation::input, inputs);
  }

  [[nodiscard]] TRAINKERN_DETAIL_COLD Tracer tracer() const { return Tracer(graph_); }
  [[nodiscard]] TRAINKERN_DETAIL_COLD detail::Graph& graph() const { return tracer().graph(); }

  TRAINKERN_DETAIL_COLD void check_new(std::string_view name, Index rows, Index cols) const {
    if (name.empty() || name.find('.') != std::string_view::npos)
      Tracer::refuse("the name \"", name, "\" is empty or has a dot");
    bool is_taken = graph().shape.weight(name) != nullptr;
    for (const detail::StateOfGraph& state : graph().states) is_taken = is_taken || state.name == name;
    if (is_taken) Tracer::refuse(name, " is declared twice: to use it again, keep its value, or share a matrix()");
    if (rows < 1 || cols < 1)
      Tracer::refuse(name, " has the size ", std::min(rows, cols), ", which must be at least 1");
    detail::checked_product("CellBuilder", detail::checked_product("CellBuilder", rows, cols), detail::cache_line);
  }

  TRAINKERN_DETAIL_COLD int add_weight(std::string_view name, Index rows, Index cols, const Initializer& initializer) {
    check_new(name, rows, cols);
    if (name == "h" || name == "c" || name == "seeds")
      Tracer::refuse("a weight may not be called ", name, ", since a layer saves its state under that name");
    const Index constants = std::ssize(initializer.constants);
    if (constants > 0 && cols % constants != 0)
      Tracer::refuse("the initialiser of ", name, " has ", constants, " values, which do not divide its ", cols,
                     " columns");
    graph().shape.weights.push_back(
        {.name = std::string(name), .rows = rows, .cols = cols, .initializer = initializer});
    return static_cast<int>(graph().shape.weights.size()) - 1;
  }

  /// A product takes over its operand's mask, so that it can skip what that drops. The parts of a concatenation become
  /// products of their own, so that those of the input can run before the time loop.
  TRAINKERN_DETAIL_COLD void add_terms(Terms& terms, Slice operand, detail::SumTerm term) {
    detail::Graph& trace = graph();
    const std::vector<Slice> parts = trace.node(operand.node).operands;
    if (trace.is(operand, Operation::concatenate)) {
      for (const Slice part : parts) {
        add_terms(terms, part, term);
        term.first_row += part.width;
      }
      return;
    }
    if (trace.is(operand, Operation::dropout)) {
      term.mask = trace.node(operand.node).mask;
      return terms.add(parts[0], term);
    }
    // a * dropout(b) is dropout(a * b).
    for (std::size_t i = 0; i < 2 && trace.is(operand, Operation::multiply); ++i) {
      if (!trace.is(parts[i], Operation::dropout)) continue;
      term.mask = trace.node(parts[i].node).mask;
      const Slice unmasked = trace.node(parts[i].node).operands[0];
      return terms.add(trace.add(Operation::multiply, operand.width, {parts[1 - i], unmasked}), term);
    }
    terms.add(operand, term);
  }

  TRAINKERN_DETAIL_COLD CellValue sum_of(const Terms& terms, Index width) {
    const Slice sum = graph().add(Operation::sum, width);
    for (const Slice operand : terms.operands) graph().add_operand(sum.node, operand);
    graph().node(sum.node).terms = terms.terms;
    return tracer().value_of(sum);
  }

  TRAINKERN_DETAIL_COLD CellValue masked(const CellValue& value, detail::MaskKind kind, std::vector<Index>& widths) {
    const Slice result = graph().add(Operation::dropout, value.width(), {tracer().slice_of(value)});
    graph().node(result.node).mask = detail::MaskUse{.kind = kind, .number = static_cast<int>(widths.size())};
    widths.push_back(value.width());
    return tracer().value_of(result);
  }

  TRAINKERN_DETAIL_COLD CellValue zoneout_mask(Index width, double rate) {
    std::vector<detail::ZoneoutMask>& masks = graph().shape.zoneout_masks;
    const Slice mask = graph().add(Operation::zoneout_mask, width);
    detail::Node& node = graph().node(mask.node);
    node.mask = detail::MaskUse{.kind = detail::MaskKind::zoneout, .number = static_cast<int>(masks.size())};
    node.number = rate;
    masks.push_back({.width = width, .rate = rate});
    return tracer().value_of(mask);
  }

  TRAINKERN_DETAIL_COLD static CellValue blend(const CellValue& previous, const CellValue& next,
                                               const CellValue& mask) {
    return mask * next + (1 - mask) * previous;
  }

  std::shared_ptr<detail::Graph> graph_ = std::make_shared<detail::Graph>();
  RnnOptions options_;
  Slice input_;
};

}  // namespace trainkern
