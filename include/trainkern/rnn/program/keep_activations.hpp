#pragma once

// Spares the backward pass from computing activations again, where that makes the record no larger.
//
// The gradient of an activation needs its value and not its argument. So where nothing else in the backward pass needs
// a sum, the activations of its columns take its place in the record.

#include <cstddef>
#include <vector>

#include "trainkern/rnn/program/program.hpp"

namespace trainkern::detail {

class ActivationKeeper {
 public:
  explicit ActivationKeeper(Program& program) : program_(program), graph_(program.graph) {}

  TRAINKERN_DETAIL_COLD void run() {
    // Each round rules out a sum that the backward pass turns out to need, until the rest can all be overwritten.
    do {
      claim_columns();
    } while (rule_out_a_needed_sum());
    for (int i = 0; i < graph_.size(); ++i) {
      if (claim(i).exists()) graph_.node(i).home = program_.home_of(claim(i));
    }
  }

 private:
  Slice& claim(int node) { return claims_[static_cast<std::size_t>(node)]; }
  [[nodiscard]] bool is_forward(int node) const { return !program_.is_backward(graph_.node(node).phase); }

  static bool overlap(Slice a, Slice b) {
    return a.node == b.node && a.first < b.first + b.width && b.first < a.first + a.width;
  }

  void claim_columns() {
    for (Slice& slice : claims_) slice = Slice{};
    for (int i = 0; i < graph_.size(); ++i) {
      const Node& node = graph_.node(i);
      const bool is_activation = node.operation >= Operation::tanh && node.operation <= Operation::exp;
      if (is_activation && is_forward(i) && !node.home) claim(i) = free_columns_under(node.operands[0], i, 0);
    }
  }

  /// Columns of a sum that reach this value through a few additions, and that the activation may overwrite.
  TRAINKERN_DETAIL_COLD Slice free_columns_under(Slice value, int activation, int depth) {
    constexpr int max_additions = 4;
    const Node& node = graph_.node(value.node);
    if (node.operation == Operation::sum) return is_free(value, activation) ? value : Slice{};
    if ((node.operation != Operation::add && node.operation != Operation::multiply_add) || depth == max_additions)
      return {};
    for (const Slice operand : node.operands) {
      const Slice found = free_columns_under(operand.part(value.first, value.width), activation, depth + 1);
      if (found.exists()) return found;
    }
    return {};
  }

  /// Whether an activation may overwrite these columns of a sum: no other claims them, and nothing reads them later.
  bool is_free(Slice columns, int activation) {
    const int phase = graph_.node(activation).phase;
    bool is_taken = is_ruled_out_[columns.node] != 0 || graph_.node(columns.node).phase != phase;
    for (const Store& store : program_.stores) is_taken = is_taken || overlap(store.value, columns);
    for (int i = 0; i < graph_.size(); ++i) {
      is_taken = is_taken || overlap(claim(i), columns);
      const bool comes_later = graph_.node(i).phase > phase || i > activation;
      if (!is_forward(i) || !comes_later) continue;
      for (const Slice operand : graph_.node(i).operands) is_taken = is_taken || overlap(operand, columns);
    }
    return !is_taken;
  }

  /// Returns false if the backward pass needs none of the sums that are claimed.
  bool rule_out_a_needed_sum() {
    ByNode is_needed(graph_, 0);
    for (const Store& store : program_.stores) {
      if (program_.is_backward(store.phase)) is_needed[store.value.node] = 1;
    }
    for (int i = graph_.size() - 1; i >= 0; --i) {
      const bool is_stored = is_forward(i) && (graph_.node(i).home || claim(i).exists());
      if (is_needed[i] == 0 || is_stored) continue;
      for (const Slice operand : graph_.node(i).operands) is_needed[operand.node] = 1;
    }
    for (const Slice& slice : claims_) {
      if (!slice.exists() || is_needed[slice.node] == 0) continue;
      is_ruled_out_[slice.node] = 1;
      return true;
    }
    return false;
  }

  Program& program_;
  Graph& graph_;
  std::vector<Slice> claims_ = std::vector<Slice>(graph_.nodes.size());  // by node
  ByNode is_ruled_out_{graph_, 0};
};

}  // namespace trainkern::detail
