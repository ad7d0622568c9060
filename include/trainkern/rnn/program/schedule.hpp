#pragma once

// Cuts a traced step into stages, and lays out its record and its state.
//
// A product runs as soon as its operand is there, so those of the input come before the first stage of the time loop.
// Everything else runs as late as it can, so that few values have to outlast their stage.

#include <algorithm>
#include <cstddef>

#include "trainkern/rnn/program/program.hpp"

namespace trainkern::detail {

class Scheduler {
 public:
  explicit Scheduler(Program& program) : program_(program), graph_(program.graph), plan_(program.plan) {}

  TRAINKERN_DETAIL_COLD void run() {
    const int last_input_stage = schedule_products(/*state_stage=*/0, /*all=*/false);
    plan_.input_stages = last_input_stage + 1;
    program_.last_stage = schedule_products(last_input_stage + 1, /*all=*/true);
    schedule_equations();
    lay_out_state();
    lay_out_record();
    list_products();
  }

 private:
  /// Gives each product the earliest stage that its operand allows, if the states can be read from `state_stage` on.
  /// Returns the last stage that has a product: among all of them, or without `all` among those that read no state.
  int schedule_products(int state_stage, bool all) {
    ByNode ready(graph_, 0);
    int last = state_stage;
    for (int i = 0; i < graph_.size(); ++i) {
      Node& node = graph_.node(i);
      if (node.operation == Operation::state) ready[i] = state_stage;
      for (std::size_t k = 0; k < node.operands.size(); ++k) {
        const int operand = node.operands[k].node;
        const auto stage = static_cast<int>(ready[operand] + (node.terms.empty() ? 0 : 1));
        ready[i] = std::max<Index>(ready[i], stage);
        if (node.terms.empty()) continue;
        node.terms[k].stage = stage;
        if (all || !graph_.node(operand).reads_state) last = std::max(last, stage);
      }
    }
    return last;
  }

  /// The stage whose equations must give a node its k-th operand.
  static int stage_that_reads(const Node& node, std::size_t k) {
    return node.terms.empty() ? node.phase : node.terms[k].stage - 1;
  }

  /// Gives each node the latest stage that its readers allow.
  void schedule_equations() {
    for (Node& node : graph_.nodes) node.phase = program_.last_stage;
    for (int i = graph_.size() - 1; i >= 0; --i) {
      const Node& node = graph_.node(i);
      for (std::size_t k = 0; k < node.operands.size(); ++k) {
        int& stage = graph_.node(node.operands[k].node).phase;
        stage = std::min(stage, stage_that_reads(node, k));
      }
    }
  }

  /// An output that is no state's new value is carried like one, for `last` and for padding that repeats it.
  void lay_out_state() {
    program_.take(plan_.state_size, graph_.shape.h_size);
    plan_.c_offset = program_.take(plan_.state_size, graph_.shape.c_size);
    plan_.saved_state.end = plan_.state_size;
    plan_.output_offset = -1;
    Index next_in_c = plan_.c_offset;
    for (const StateOfGraph& state : graph_.states) {
      const bool is_h = program_.state_offsets.empty();
      const Index offset = is_h ? 0 : next_in_c;
      if (!is_h) next_in_c += state.before.width;
      program_.state_offsets.push_back(offset);
      program_.add_store({.value = state.after, .to = {Area::state, offset}, .phase = program_.last_stage});
      if (plan_.output_offset < 0 && state.after == graph_.output) plan_.output_offset = offset;
    }
    if (plan_.output_offset >= 0) return;
    plan_.output_offset = program_.take(plan_.state_size, graph_.output.width);
    program_.add_store(
        {.value = graph_.output, .to = {Area::state, plan_.output_offset}, .phase = program_.last_stage});
  }

  void lay_out_record() {
    program_.take(plan_.record_size, plan_.saved_state.size());
    plan_.x_offset = program_.take(plan_.record_size, graph_.shape.inputs);
    for (Node& node : graph_.nodes) {
      if (node.operation == Operation::input) node.home = Location{Area::record, plan_.x_offset};
      if (node.operation == Operation::state)
        node.home = Location{Area::record, program_.place_of_state(node.index).offset};
      if (node.operation != Operation::sum) continue;
      // A product writes whole vectors, and the last block of a block product may start anywhere.
      const Range last_block = node.terms.back().columns;
      node.home = program_.take_from_record(last_block.begin + round_up(last_block.size(), program_.lanes));
    }
    for (const Node& node : graph_.nodes) {
      for (const Slice operand : node.operands) keep_unless_computed_in(operand, node.terms.empty() ? node.phase : -1);
    }
    graph_.for_each_result([&](Slice result) { keep_unless_computed_in(result, program_.last_stage); });
  }

  /// Gives a value a place in the record, unless it is computed in `phase`, where it is read. Products pass -1: they
  /// always read from the record.
  void keep_unless_computed_in(Slice value, int phase) {
    const Node& node = graph_.node(value.node);
    if (!is_leaf(node.operation) && node.phase != phase) program_.keep(value.node);
  }

  void list_products() {
    ByNode has_been_written(graph_, 0);
    for (int stage = 0; stage <= program_.last_stage; ++stage) {
      const Index first = plan_.product_count();
      for (int i = 0; i < graph_.size(); ++i) {
        Node& sum = graph_.node(i);
        for (std::size_t k = 0; k < sum.terms.size(); ++k) {
          if (sum.terms[k].stage != stage) continue;
          const bool is_dense = sum.terms[k].columns.size() == sum.width;
          add_product(i, k, /*accumulates=*/is_dense && has_been_written[i] != 0);
          if (is_dense) has_been_written[i] = 1;
        }
      }
      plan_.stages.emplace_back().products = Range{first, plan_.product_count()};
    }
  }

  void add_product(int sum, std::size_t k, bool accumulates) {
    SumTerm& term = graph_.node(sum).terms[k];
    const Slice operand = graph_.node(sum).operands[k];
    const Node& source = graph_.node(operand.node);
    if (source.operation == Operation::input) {
      term.d_operand = Location{Area::d_x, operand.first};
    } else if (source.operation == Operation::state) {
      term.d_operand = program_.place_of_state(source.index) + operand.first;
    } else {
      term.d_operand = program_.take_from_record(operand.width);
    }
    const Index offset = program_.home_of(graph_.whole(sum)).offset + term.columns.begin;
    plan_.products.push_back({.weight = term.weight,
                              .bias = term.bias,
                              .first_row = term.first_row,
                              .first_column = term.first_column,
                              .depth = operand.width,
                              .units = term.columns.size(),
                              .mask = term.mask,
                              .operand = program_.home_of(operand).offset,
                              .d_operand = term.d_operand,
                              .sums = {GateSum{.offset = offset, .accumulates = accumulates}}});
  }

  Program& program_;
  Graph& graph_;
  Plan& plan_;
};

}  // namespace trainkern::detail
