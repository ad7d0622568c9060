#pragma once

// Runs a definition, checks that it is complete, and puts its states and weights in order.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "trainkern/rnn/program/builder.hpp"

namespace trainkern::detail {

class Trace {
 public:
  /// Throws Error on a size below 1, a rate outside [0, 1], or a mistake in the definition.
  TRAINKERN_DETAIL_NOINLINE static std::shared_ptr<const Graph> of(const Check& check, const CellDefinition& definition,
                                                                   Index inputs, Index units,
                                                                   const RnnOptions& options) {
    check.that(inputs >= 1, "inputs is ", inputs, ", but must be at least 1");
    check.that(units >= 1, "units is ", units, ", but must be at least 1");
    checked_product(check.function, checked_product(check.function, std::max(inputs, units), units),
                    max_gates * cache_line);
    check.rate("zoneout", options.zoneout);
    check.rate("zoneout_c", options.zoneout_c);
    check.that(definition != nullptr, "the definition is empty");
    Trace trace(inputs, units, options);
    definition(trace.builder_);
    trace.finish(check);
    return trace.builder_.graph_;
  }

 private:
  Trace(Index inputs, Index units, const RnnOptions& options) : builder_(inputs, units, options) {}
  ~Trace() { graph_.is_open = false; }

  TRAINKERN_DETAIL_COLD void finish(const Check& check) {
    for (const StateOfGraph& state : graph_.states) {
      if (!state.after.exists())
        Tracer::refuse("the state ", state.name, " is never updated: call update(", state.name, ", its new value)");
    }
    if (!graph_.output.exists()) Tracer::refuse("the cell has no output: call output(value)");
    put_h_first();
    add_zoneout(check);
    check_all_is_used();
    choose_initializers();
    sort_weights();

    CellShape& shape = graph_.shape;
    shape.outputs = graph_.output.width;
    if (!graph_.states.empty()) shape.h_size = graph_.states[0].before.width;
    for (std::size_t i = 1; i < graph_.states.size(); ++i) shape.c_size += graph_.states[i].before.width;
  }

  /// The other states keep their order.
  void put_h_first() {
    std::vector<StateOfGraph>& states = graph_.states;
    const auto h = std::find_if(states.begin(), states.end(), [](const StateOfGraph& s) { return s.name == "h"; });
    if (h != states.end()) std::rotate(states.begin(), h, h + 1);
    for (std::size_t i = 0; i < states.size(); ++i) graph_.node(states[i].before.node).index = static_cast<int>(i);
  }

  /// Neighbours in c that are equally wide share a mask, since such states often only make sense together.
  void add_zoneout(const Check& check) {
    const RnnOptions& options = builder_.options_;
    check.that(options.zoneout == 0 || !graph_.states.empty(), "zoneout is set, but this cell has no state");
    check.that(options.zoneout_c == 0 || graph_.states.size() > 1, "zoneout_c is set, but this cell has no c");
    const Tracer tracer = builder_.tracer();
    CellValue mask;
    for (std::size_t i = 0; i < graph_.states.size(); ++i) {
      StateOfGraph& state = graph_.states[i];
      const double rate = i == 0 ? options.zoneout : options.zoneout_c;
      if (rate == 0) continue;
      const bool shares_previous_mask = i > 1 && mask.width() == state.before.width;
      if (!shares_previous_mask) mask = builder_.zoneout_mask(state.before.width, rate);
      const Slice zoned =
          tracer.slice_of(CellBuilder::blend(tracer.value_of(state.before), tracer.value_of(state.after), mask));
      if (graph_.output == state.after) graph_.output = zoned;
      state.after = zoned;
    }
  }

  /// A weight or a mask that reaches no result would be trained or drawn in vain.
  void check_all_is_used() {
    const ByNode uses = count_uses(graph_);
    for (int weight = 0; weight < std::ssize(graph_.shape.weights); ++weight) {
      if (!is_used(uses, weight))
        Tracer::refuse("the weight ", graph_.weight(weight).name, " reaches neither the output nor a state");
    }
    for (int i = 0; i < graph_.size(); ++i) {
      const MaskUse mask = graph_.node(i).mask;
      if (mask.number >= 0 && uses[i] == 0 && !is_used_by_a_product(uses, mask))
        Tracer::refuse(describe(graph_, graph_.whole(i)), " reaches neither the output nor a state");
    }
  }

  static bool has_weight(const Node& node, int weight) {
    for (const SumTerm& term : node.terms) {
      if (term.weight == weight) return true;
    }
    return node.operation == Operation::vector && node.index == weight;
  }

  [[nodiscard]] bool is_used(const ByNode& uses, int weight) const {
    for (int i = 0; i < graph_.size(); ++i) {
      if (uses[i] > 0 && has_weight(graph_.node(i), weight)) return true;
    }
    return false;
  }

  [[nodiscard]] bool is_used_by_a_product(const ByNode& uses, MaskUse mask) const {
    for (int i = 0; i < graph_.size(); ++i) {
      for (const SumTerm& term : graph_.node(i).terms) {
        if (uses[i] > 0 && term.mask.kind == mask.kind && term.mask.number == mask.number) return true;
      }
    }
    return false;
  }

  void choose_initializers() {
    using Kind = Initializer::Kind;
    for (int weight = 0; weight < std::ssize(graph_.shape.weights); ++weight) {
      Kind& kind = graph_.weight(weight).initializer.kind;
      if (kind != Kind::automatic) continue;
      kind = graph_.weight(weight).is_vector ? Kind::constants : Kind::glorot_uniform;
      for (const Node& node : graph_.nodes) {
        if (node.reads_state && has_weight(node, weight)) kind = Kind::orthogonal;
      }
    }
  }

  /// Matrices come before vectors, and each in the order of their names.
  static bool comes_before(const CellWeight& a, const CellWeight& b) {
    if (a.is_vector != b.is_vector) return b.is_vector;
    return a.name < b.name;
  }

  /// The order of declaration depends on how a compiler evaluates operands, and the weights that a seed gives must not.
  void sort_weights() {
    const std::vector<CellWeight> declared = graph_.shape.weights;
    const auto rank_of = [&](int i) {
      const CellWeight& own = declared[static_cast<std::size_t>(i)];
      int rank = 0;
      for (const CellWeight& other : declared) {
        if (comes_before(other, own)) ++rank;
      }
      return rank;
    };
    for (int i = 0; i < std::ssize(declared); ++i) graph_.weight(rank_of(i)) = declared[static_cast<std::size_t>(i)];
    for (Node& node : graph_.nodes) {
      if (node.operation == Operation::vector) node.index = rank_of(node.index);
      for (SumTerm& term : node.terms) term.weight = rank_of(term.weight);
    }
  }

  CellBuilder builder_;
  Graph& graph_ = *builder_.graph_;
};

}  // namespace trainkern::detail
