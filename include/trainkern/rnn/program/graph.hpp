#pragma once

// A step of a traced cell, as a list of nodes in which each follows its operands.

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "trainkern/rnn/cell_shape.hpp"
#include "trainkern/rnn/plan.hpp"

namespace trainkern::detail {

/// Some columns of a node.
struct Slice {
  int node = -1;
  Index first = 0, width = 0;

  [[nodiscard]] Slice part(Index from, Index count) const { return {node, first + from, count}; }
  [[nodiscard]] bool exists() const { return node >= 0; }
  bool operator==(const Slice&) const = default;
};

/// One product of a sum: mask(operand) times the part of a weight that starts at that row and column.
struct SumTerm {
  int weight = 0;
  Index first_row = 0, first_column = 0;
  Range columns = {};  // of the sum
  MaskUse mask = {};
  int bias = -1;  // a vector whose gradient is that of the sum
  int stage = 0;
  Location d_operand = {};
};

struct Node {
  Operation operation = Operation::copy;
  Index width = 0;
  std::vector<Slice> operands = {};
  std::vector<SumTerm> terms = {};  // of a sum: one for each operand
  int index = 0;                    // of a state, or of a vector among the weights
  MaskUse mask = {};
  double number = 0;
  bool reads_state = false;  // also through its operands
  bool is_bias_of_a_sum = false;

  int phase = 0;                      // when it is computed: a stage forward, or after those a stage backward
  std::optional<Location> home = {};  // where it is stored: set for a leaf, and for a node that outlasts its phase
};

struct StateOfGraph {
  std::string name;
  Slice before, after;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<StateOfGraph> states;  // h comes first, once the trace has ended
  Slice output;
  CellShape shape;
  bool is_open = true;  // its definition is still running

  /// Which options the definition has asked for.
  bool uses_activation = false, uses_recurrent_activation = false, uses_reset_after = false;

  [[nodiscard]] Node& node(int i) { return nodes[static_cast<std::size_t>(i)]; }
  [[nodiscard]] const Node& node(int i) const { return nodes[static_cast<std::size_t>(i)]; }
  [[nodiscard]] int size() const { return static_cast<int>(nodes.size()); }
  [[nodiscard]] Slice whole(int i) const { return {.node = i, .first = 0, .width = node(i).width}; }
  [[nodiscard]] bool is_whole(Slice slice) const { return slice.width == node(slice.node).width; }
  [[nodiscard]] CellWeight& weight(int i) { return shape.weights[static_cast<std::size_t>(i)]; }
  [[nodiscard]] const CellWeight& weight(int i) const { return shape.weights[static_cast<std::size_t>(i)]; }

  /// Whether a slice is all of a node with this operation.
  [[nodiscard]] bool is(Slice slice, Operation operation) const {
    return is_whole(slice) && node(slice.node).operation == operation;
  }

  [[nodiscard]] bool is_zero(Slice slice) const {
    return node(slice.node).operation == Operation::number && node(slice.node).number == 0;
  }

  TRAINKERN_DETAIL_COLD Slice add(Operation operation, Index width, std::initializer_list<Slice> operands = {}) {
    Node& added = nodes.emplace_back();
    added.operation = operation;
    added.width = width;
    added.reads_state = operation == Operation::state;
    for (const Slice operand : operands) add_operand(size() - 1, operand);
    return whole(size() - 1);
  }

  TRAINKERN_DETAIL_COLD void add_operand(int i, Slice operand) {
    node(i).operands.push_back(operand);
    node(i).reads_state = node(i).reads_state || node(operand.node).reads_state;
  }

  TRAINKERN_DETAIL_COLD Slice add_number(double value, Index width) {
    const Slice added = add(Operation::number, width);
    node(added.node).number = value;
    return added;
  }

  TRAINKERN_DETAIL_COLD Slice add_concatenation(std::span<const Slice> parts) {
    if (parts.size() == 1) return parts[0];
    const int added = add(Operation::concatenate, 0).node;
    for (const Slice part : parts) {
      add_operand(added, part);
      node(added).width += part.width;
    }
    return whole(added);
  }

  /// Calls visit(slice) for the new states and the output.
  template <class Visit>
  void for_each_result(const Visit& visit) {
    for (StateOfGraph& state : states) visit(state.after);
    visit(output);
  }
};

/// A number for each node.
class ByNode {
 public:
  ByNode(const Graph& graph, Index value) : values_(graph.nodes.size(), value) {}
  Index& operator[](int node) { return values_[static_cast<std::size_t>(node)]; }
  Index operator[](int node) const { return values_[static_cast<std::size_t>(node)]; }

 private:
  std::vector<Index> values_;
};

/// Given the direct uses of some nodes, adds one use to each operand of every node that is used, directly or not.
TRAINKERN_DETAIL_COLD inline void count_uses_through_operands(const Graph& graph, ByNode& uses) {
  for (int i = graph.size() - 1; i >= 0; --i) {
    if (uses[i] == 0) continue;
    for (const Slice operand : graph.node(i).operands) ++uses[operand.node];
  }
}

/// How often the results need each node.
TRAINKERN_DETAIL_COLD inline ByNode count_uses(Graph& graph) {
  ByNode uses(graph, 0);
  graph.for_each_result([&](Slice result) { ++uses[result.node]; });
  count_uses_through_operands(graph, uses);
  return uses;
}

}  // namespace trainkern::detail
