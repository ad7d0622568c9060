#pragma once

// Names a value in a message, by the expression that made it.

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "trainkern/rnn/program/graph.hpp"

namespace trainkern::detail {

/// An operation as a definition writes it. Empty for leaves and for the operations that only the compiler makes.
constexpr std::string_view spelling_of(Operation operation) {
  constexpr std::pair<Operation, std::string_view> spellings[]{
      {Operation::copy, "copy"},
      {Operation::add, "+"},
      {Operation::subtract, "-"},
      {Operation::multiply, "*"},
      {Operation::divide, "/"},
      {Operation::max, "max"},
      {Operation::min, "min"},
      {Operation::tanh, "tanh"},
      {Operation::sigmoid, "sigmoid"},
      {Operation::relu, "relu"},
      {Operation::hard_sigmoid, "hard_sigmoid"},
      {Operation::exp, "exp"},
      {Operation::log, "log"},
      {Operation::sqrt, "sqrt"},
      {Operation::softplus, "softplus"},
      {Operation::concatenate, "concatenate"},
      {Operation::broadcast, "broadcast"},
      {Operation::row_sum, "row_sum"},
      {Operation::layer_norm, "normalize"},
      {Operation::rms_norm, "normalize"},
      {Operation::dropout, "dropout"},
      {Operation::zoneout_mask, "zoneout"},
  };
  for (const auto& [candidate, spelling] : spellings) {
    if (candidate == operation) return spelling;
  }
  return {};
}

class Description {
 public:
  TRAINKERN_DETAIL_COLD Description(const Graph& graph, Slice value) : graph_(graph) { add(value, 0); }

  std::string text;

 private:
  static constexpr int max_nesting = 3;  // operands that are nested deeper are shown as "..."

  TRAINKERN_DETAIL_COLD void add(Slice value, int depth) {
    const Node& node = graph_.node(value.node);
    const bool is_part = !graph_.is_whole(value);
    if (is_leaf(node.operation)) {
      add_leaf(node);
    } else if (depth == max_nesting) {
      text += "...";
    } else if (spelling_of(node.operation).size() == 1) {
      add_arithmetic(node, depth, /*in_brackets=*/depth > 0 || is_part);
    } else {
      add_call(node, depth);
    }
    if (!is_part) return;
    for (const MessagePart& part :
         std::initializer_list<MessagePart>{"[", value.first, ":", value.first + value.width, "]"})
      part.append_to(text);
  }

  void add_leaf(const Node& node) {
    if (node.operation == Operation::input) text += "input";
    if (node.operation == Operation::state) text += graph_.states[static_cast<std::size_t>(node.index)].name;
    if (node.operation == Operation::vector) text += graph_.weight(node.index).name;
    if (node.operation == Operation::number) MessagePart(node.number).append_to(text);
    if (node.operation == Operation::sum)
      text.append("product(").append(graph_.weight(node.terms[0].weight).name).append(")");
  }

  void add_arithmetic(const Node& node, int depth, bool in_brackets) {
    if (in_brackets) text += '(';
    add(node.operands[0], depth + 1);
    text.append(" ").append(spelling_of(node.operation)).append(" ");
    add(node.operands[1], depth + 1);
    if (in_brackets) text += ')';
  }

  void add_call(const Node& node, int depth) {
    text.append(spelling_of(node.operation)).append("(");
    for (std::size_t k = 0; k < node.operands.size(); ++k) {
      if (k > 0) text += ", ";
      add(node.operands[k], depth + 1);
    }
    text += ')';
  }

  const Graph& graph_;
};

/// Such as "sigmoid(product(kernel)[0:8])".
TRAINKERN_DETAIL_COLD inline std::string describe(const Graph& graph, Slice value) {
  return Description(graph, value).text;
}

}  // namespace trainkern::detail
