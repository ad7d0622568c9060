#pragma once

// Each instruction is a pass over a tile, so fewer are faster. a * b + c becomes one multiply_add, and c + (0 - b)
// becomes c - b, where nothing else uses the inner value.

#include <cstddef>

#include "trainkern/rnn/program/program.hpp"

namespace trainkern::detail {

TRAINKERN_DETAIL_COLD inline void fuse_additions(Program& program) {
  Graph& graph = program.graph;
  ByNode uses(graph, 0);
  for (const Store& store : program.stores) ++uses[store.value.node];
  count_uses_through_operands(graph, uses);

  for (Node& sum : graph.nodes) {
    for (std::size_t k = 0; k < 2 && sum.operation == Operation::add; ++k) {
      const Slice part = sum.operands[k], other = sum.operands[1 - k];
      const Node& inner = graph.node(part.node);
      if (!graph.is_whole(part) || uses[part.node] != 1 || inner.home || inner.phase != sum.phase) continue;
      if (inner.operation == Operation::multiply) {
        sum.operation = Operation::multiply_add;
        sum.operands = inner.operands;
        sum.operands.push_back(other);
      } else if (inner.operation == Operation::subtract && graph.is_zero(inner.operands[0])) {
        sum.operation = Operation::subtract;
        sum.operands[0] = other;
        sum.operands[1] = inner.operands[1];
      }
    }
  }
}

}  // namespace trainkern::detail
