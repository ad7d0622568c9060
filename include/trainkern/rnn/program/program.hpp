#pragma once

// A traced step on its way to a Plan: what the passes of compile() share.
//
// A phase is one run of equations. Phases 0 to last_stage are the stages going forward, and the phases after them are
// the same stages going backward, last stage first.

#include <cstddef>
#include <vector>

#include "trainkern/rnn/program/graph.hpp"

namespace trainkern::detail {

/// A value that a phase must leave somewhere.
struct Store {
  Slice value;
  Location to;
  int phase = 0;
  bool accumulates = false;
};

struct Program {
  Graph graph;
  Index lanes = 1;  // places start at whole vectors
  Plan plan = {};
  std::vector<Store> stores = {};
  std::vector<Index> state_offsets = {};  // by state
  int last_stage = 0;

  [[nodiscard]] int backward_phase(int stage) const { return 2 * last_stage + 1 - stage; }
  [[nodiscard]] bool is_backward(int phase) const { return phase > last_stage; }

  [[nodiscard]] Location place_of_state(int index) const {
    return {Area::state, state_offsets[static_cast<std::size_t>(index)]};
  }

  /// Makes an area longer by `width` columns, rounded up to whole vectors, and returns where they start.
  Index take(Index& area_size, Index width) const {
    const Index offset = area_size;
    area_size += round_up(width, lanes);
    return offset;
  }
  Location take_from_record(Index width) { return {Area::record, take(plan.record_size, width)}; }

  /// Gives a node a place in the record, unless it has a home.
  TRAINKERN_DETAIL_COLD void keep(int node) {
    if (!graph.node(node).home) graph.node(node).home = take_from_record(graph.node(node).width);
  }

  TRAINKERN_DETAIL_COLD void add_store(const Store& store) { stores.push_back(store); }

  /// Where a slice of a node with a home lies.
  [[nodiscard]] Location home_of(Slice slice) const {
    return graph.node(slice.node).home.value_or(Location{}) + slice.first;
  }
};

}  // namespace trainkern::detail
