#pragma once

// Adds the backward pass to a scheduled step, in reverse mode.
//
// The gradient of a node is computed in the backward phase of that node's stage. Where it needs a forward value that
// the record does not hold, that phase computes the value again.

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <vector>

#include "trainkern/rnn/program/program.hpp"

namespace trainkern::detail {

class Differentiator {
 public:
  explicit Differentiator(Program& program) : program_(program), graph_(program.graph), plan_(program.plan) {}

  TRAINKERN_DETAIL_COLD void run() {
    const int forward_nodes = graph_.size();
    start_from_results();
    for (int i = forward_nodes - 1; i >= 0; --i) {
      phase_ = program_.backward_phase(graph_.node(i).phase);
      differentiate(i);
    }
    keep_what_outlasts_its_phase();
  }

 private:
  /// A term of the gradient of some columns.
  struct Contribution {
    Slice to, value;
    int phase = 0;
  };

  static constexpr int any_phase = -1;

  TRAINKERN_DETAIL_COLD Slice make(Operation operation, std::initializer_list<Slice> operands, Index width = 0) {
    const Slice made = graph_.add(operation, width > 0 ? width : operands.begin()->width, operands);
    graph_.node(made.node).phase = phase_;
    return made;
  }

  Slice gradient_at(Location place, Index width) {
    const Slice leaf = make(Operation::gradient, {}, width);
    graph_.node(leaf.node).home = place;
    return leaf;
  }

  Slice negated(Slice value) { return make(Operation::subtract, {graph_.add_number(0, value.width), value}); }

  TRAINKERN_DETAIL_COLD void contribute(Slice to, Slice value) {
    contributions_.push_back({.to = to, .value = value, .phase = phase_});
  }

  /// The state holds the gradients of the results. They are copied first, since those of the old states replace them.
  void start_from_results() {
    phase_ = program_.backward_phase(program_.last_stage);
    const std::vector<Store> results = program_.stores;
    for (const Store& result : results)
      contribute(result.value, make(Operation::copy, {gradient_at(result.to, result.value.width)}));
    if (results.size() == graph_.states.size()) return;
    // The output is no state, so no earlier step may see its gradient.
    const Store& output = results.back();
    program_.add_store({.value = graph_.add_number(0, output.value.width), .to = output.to, .phase = phase_});
  }

  /// The sum of a node's contributions from one phase, or from any. It is cut wherever one of them starts or ends.
  TRAINKERN_DETAIL_COLD Slice total(int node, int from_phase = any_phase) {
    std::vector<Slice> pieces;
    for (Index begin = 0, end = 0; begin < graph_.node(node).width; begin = end) {
      end = graph_.node(node).width;
      for (const Contribution& term : contributions_) {
        if (term.to.node != node) continue;
        for (const Index edge : {term.to.first, term.to.first + term.to.width}) {
          if (edge > begin) end = std::min(end, edge);
        }
      }
      Slice sum;
      for (const Contribution& term : contributions_) {
        const bool covers = term.to.node == node && term.to.first <= begin && begin < term.to.first + term.to.width;
        if (!covers || (from_phase != any_phase && term.phase != from_phase)) continue;
        const Slice piece = term.value.part(begin - term.to.first, end - begin);
        sum = sum.exists() ? make(Operation::add, {sum, piece}) : piece;
      }
      pieces.push_back(sum.exists() ? sum : graph_.add_number(0, end - begin));
    }
    const Slice joined = graph_.add_concatenation(pieces);
    if (pieces.size() > 1) graph_.node(joined.node).phase = phase_;
    return joined;
  }

  TRAINKERN_DETAIL_COLD void differentiate(int i) {
    const Node node = graph_.node(i);
    switch (node.operation) {
      case Operation::number:
      case Operation::zoneout_mask:
        return;
      case Operation::input:
        return store_d_x(i);
      case Operation::state:
        return store_d_state(i);
      case Operation::vector:
        return add_to_vector_gradients(i);
      case Operation::sum:
        return store_d_sum(i, node);
      default:
        return apply_chain_rule(node, graph_.whole(i), total(i));
    }
  }

  /// y is the node's value, and d its gradient.
  TRAINKERN_DETAIL_COLD void apply_chain_rule(const Node& node, Slice y, Slice d) {
    using enum Operation;
    const Slice a = node.operands.front(), b = node.operands.back();
    const auto with_epsilon_and_mask = [&](Slice made) {
      graph_.node(made.node).number = node.number;
      graph_.node(made.node).mask = node.mask;
      return made;
    };
    switch (node.operation) {
      case add:
        contribute(a, d);
        return contribute(b, d);
      case subtract:
        contribute(a, d);
        return contribute(b, negated(d));
      case multiply:
        contribute(a, make(multiply, {d, b}));
        return contribute(b, make(multiply, {d, a}));
      case divide: {
        const Slice d_a = make(divide, {d, b});
        contribute(a, d_a);
        return contribute(b, negated(make(multiply, {d_a, y})));
      }
      case max:
        contribute(a, make(max_backward, {d, a, b}));
        return contribute(b, make(max_backward, {d, b, a}));
      case min:
        contribute(a, make(max_backward, {d, b, a}));
        return contribute(b, make(max_backward, {d, a, b}));
      case tanh:
        return contribute(a, make(tanh_backward, {d, y}));
      case sigmoid:
        return contribute(a, make(sigmoid_backward, {d, y}));
      case relu:
        return contribute(a, make(relu_backward, {d, y}));
      case hard_sigmoid:
        return contribute(a, make(hard_sigmoid_backward, {d, y}));
      case exp:
        return contribute(a, make(multiply, {d, y}));
      case log:
        return contribute(a, make(divide, {d, a}));
      case sqrt:
        return contribute(a, make(divide, {d, make(add, {y, y})}));
      case softplus:
        return contribute(a, make(multiply, {d, make(sigmoid, {a})}));
      case broadcast:
        return contribute(a, make(row_sum, {d}, 1));
      case row_sum:
        return contribute(a, make(broadcast, {d}, a.width));
      case layer_norm:
        return contribute(a, with_epsilon_and_mask(make(layer_norm_backward, {d, a})));
      case rms_norm:
        return contribute(a, with_epsilon_and_mask(make(rms_norm_backward, {d, a})));
      case dropout:
        return contribute(a, with_epsilon_and_mask(make(dropout, {d})));
      default:  // a concatenation, or a copy
        Index first = 0;
        for (const Slice part : node.operands) {
          contribute(part, d.part(first, part.width));
          first += part.width;
        }
    }
  }

  /// Stores the gradient of a sum, which the time loops multiply by the weights. Where an operand is x or a state, they
  /// also add the result to its gradient.
  void store_d_sum(int i, const Node& sum) {
    program_.add_store({.value = total(i), .to = program_.home_of(graph_.whole(i)), .phase = phase_});
    for (std::size_t k = 0; k < sum.terms.size(); ++k) {
      const Location d_operand = sum.terms[k].d_operand;
      if (d_operand.area == Area::record) contribute(sum.operands[k], gradient_at(d_operand, sum.operands[k].width));
    }
  }

  /// The first backward phase overwrites the gradient of the new state. Later ones add to that, as the products do.
  void store_d_state(int i) {
    const Location place = program_.place_of_state(graph_.node(i).index);
    phase_ = program_.backward_phase(program_.last_stage);
    program_.add_store({.value = total(i, phase_), .to = place, .phase = phase_});
    for (const Contribution& term : contributions_) {
      if (term.to.node == i && term.phase != phase_)
        program_.add_store(
            {.value = term.value, .to = place + term.to.first, .phase = term.phase, .accumulates = true});
    }
  }

  /// The part of d_x that comes from the equations, if any, is stored in the last phase that contributes to it.
  void store_d_x(int i) {
    phase_ = any_phase;
    for (const Contribution& term : contributions_) {
      if (term.to.node == i) phase_ = std::max(phase_, term.phase);
    }
    if (phase_ == any_phase) return;
    const Location place = program_.take_from_record(graph_.node(i).width);
    plan_.d_x_offset = place.offset;
    program_.add_store({.value = total(i), .to = place, .phase = phase_});
  }

  /// Each sample keeps its own sum of each contribution, from its last step to its first, so the result does not depend
  /// on the number of threads.
  void add_to_vector_gradients(int i) {
    if (graph_.node(i).is_bias_of_a_sum) return;
    for (const Contribution& term : contributions_) {
      if (term.to.node != i) continue;
      const Index offset = plan_.state_size + program_.take(plan_.gradient_sums, term.to.width);
      plan_.vector_gradients.push_back(
          {.weight = graph_.node(i).index, .first = term.to.first, .size = term.to.width, .offset = offset});
      program_.add_store({.value = term.value, .to = {Area::state, offset}, .phase = term.phase, .accumulates = true});
    }
  }

  void keep_what_outlasts_its_phase() {
    ByNode is_needed(graph_, 0);
    const auto need = [&](Slice value, int phase) {
      const Node& node = graph_.node(value.node);
      if (is_leaf(node.operation) || !program_.is_backward(node.phase)) return;
      is_needed[value.node] = 1;
      if (node.phase != phase) program_.keep(value.node);
    };
    for (const Store& store : program_.stores) need(store.value, store.phase);
    for (int i = graph_.size() - 1; i >= 0; --i) {
      if (is_needed[i] == 0) continue;
      for (const Slice operand : graph_.node(i).operands) need(operand, graph_.node(i).phase);
    }
  }

  Program& program_;
  Graph& graph_;
  Plan& plan_;
  std::vector<Contribution> contributions_;
  int phase_ = 0;  // of the nodes that are being made
};

}  // namespace trainkern::detail
