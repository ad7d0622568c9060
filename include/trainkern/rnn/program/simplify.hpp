#pragma once

// The first pass over a traced step. Products that are only added up become one sum, which needs one place in the
// record and has one gradient. A bias that is added to it gets its gradient with the weights. What no result needs is
// dropped.

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "trainkern/rnn/program/graph.hpp"

namespace trainkern::detail {

class Simplifier {
 public:
  TRAINKERN_DETAIL_COLD explicit Simplifier(Graph traced) : old_(std::move(traced)), result_(old_) {}

  TRAINKERN_DETAIL_COLD Graph run() {
    merge_sums();
    // In this order the nodes no longer depend on how a compiler has evaluated the definition.
    result_.nodes.clear();
    for (StateOfGraph& state : result_.states) state.before = copy(state.before);
    result_.for_each_result([&](Slice& slice) { slice = copy(slice); });
    return std::move(result_);
  }

 private:
  static constexpr Index none = -1;

  void merge_sums() {
    const ByNode uses = count_uses(old_);
    // A dense sum, and a vector, that reach the node through additions alone, and reach nothing else.
    ByNode sum_within(old_, none), vector_within(old_, none);
    const auto within = [&](const ByNode& found, Slice operand) {
      const bool is_private = old_.is_whole(operand) && uses[operand.node] == 1;
      return static_cast<int>(is_private ? found[operand.node] : none);
    };
    for (int i = 0; i < old_.size(); ++i) {
      const Node& node = old_.node(i);
      if (uses[i] == 0) continue;
      if (node.operation == Operation::sum && node.terms[0].columns.size() == node.width) sum_within[i] = i;
      if (node.operation == Operation::vector) vector_within[i] = i;
      if (node.operation != Operation::add) continue;
      const int left = within(sum_within, node.operands[0]), right = within(sum_within, node.operands[1]);
      const int sum = left != none ? left : right;
      const int vector = std::max(within(vector_within, node.operands[0]), within(vector_within, node.operands[1]));
      if (left != none && right != none) move_terms(old_.node(right), old_.node(left));
      sum_within[i] = sum;
      const bool became_bias = sum != none && vector != none && take_as_bias(old_.node(vector), old_.node(sum));
      if (!became_bias) vector_within[i] = vector;
    }
  }

  static bool take_as_bias(Node& vector, Node& sum) {
    if (sum.terms[0].bias >= 0) return false;
    sum.terms[0].bias = vector.index;
    vector.is_bias_of_a_sum = true;
    return true;
  }

  static void move_terms(Node& from, Node& to) {
    for (const Slice operand : from.operands) to.operands.push_back(operand);
    for (const SumTerm& term : from.terms) to.terms.push_back(term);
    from.operands.clear();
    from.terms.clear();
  }

  /// The same columns in the result. A sum that has given its terms away does not exist there.
  TRAINKERN_DETAIL_COLD Slice copy(Slice slice) {
    const Node& node = old_.node(slice.node);
    if (node.operation == Operation::sum && node.terms.empty()) return {};
    Slice& copied = copies_[static_cast<std::size_t>(slice.node)];
    if (!copied.exists()) copied = copy_node(node);
    return copied.part(slice.first, slice.width);
  }

  Slice copy_node(Node node) {
    for (Slice& operand : node.operands) {
      operand = copy(operand);
      if (node.operation == Operation::sum && !can_be_multiplied(operand))
        operand = result_.add(Operation::copy, operand.width, {operand});
      node.reads_state = node.reads_state || (operand.exists() && result_.node(operand.node).reads_state);
    }
    if (node.operation == Operation::add && !node.operands[0].exists()) return node.operands[1];
    if (node.operation == Operation::add && !node.operands[1].exists()) return node.operands[0];
    result_.nodes.emplace_back() = std::move(node);
    return result_.whole(result_.size() - 1);
  }

  /// An operand must lie in the record until the weights' gradients are done. A sum is overwritten sooner.
  [[nodiscard]] bool can_be_multiplied(Slice operand) const {
    const Operation operation = result_.node(operand.node).operation;
    return !is_leaf(operation) || operation == Operation::input || operation == Operation::state;
  }

  Graph old_, result_;
  std::vector<Slice> copies_ = std::vector<Slice>(old_.nodes.size());
};

}  // namespace trainkern::detail
