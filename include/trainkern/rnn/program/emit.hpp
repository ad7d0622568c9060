#pragma once

// Turns one phase of a program into instructions.
//
// A value is computed straight into the place where it must end up, unless that would overwrite what is yet to be
// read. Other values reuse the space of the scratch, which keeps a tile small enough for the first-level cache.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include "trainkern/rnn/program/program.hpp"

namespace trainkern::detail {

class Emitter {
 public:
  TRAINKERN_DETAIL_COLD Emitter(Program& program, int phase)
      : program_(program), graph_(program.graph), phase_(phase), values_(graph_.nodes.size()) {}

  TRAINKERN_DETAIL_COLD void run(std::vector<Instruction>& instructions) {
    find_what_to_compute();
    place_in_destinations();
    place_in_scratch();
    for (int i = 0; i < graph_.size(); ++i) {
      if (value(i).is_computed) emit_node(i, instructions);
    }
    for (const Store& store : program_.stores) {
      if (store.phase != phase_) continue;
      if (!store.accumulates) {
        emit_copy(store.value, store.to, instructions);
      } else {
        const Location from = place_of(store.value);
        instructions.push_back(
            {.operation = Operation::add, .width = store.value.width, .out = store.to, .in = {store.to, from}});
      }
    }
  }

 private:
  /// A node, in this phase.
  struct Value {
    bool is_computed = false, is_placed = false;
    Range columns = {};  // that are needed
    Location place = {};
    int host = -1;  // the concatenation in the scratch that it is a part of; then `place` counts from there
    int first_use = -1, last_use = -1;  // the nodes between which it, or a part of it, is live in the scratch
  };

  Value& value(int node) { return values_[static_cast<std::size_t>(node)]; }
  int host_of(int node) { return value(node).host >= 0 ? value(node).host : node; }

  Location place_of(Slice slice) {
    const Value& own = value(slice.node);
    return own.host >= 0 ? value(own.host).place + own.place.offset + slice.first : own.place + slice.first;
  }

  void find_what_to_compute() {
    for (const Store& store : program_.stores) {
      if (store.phase == phase_) need(store.value);
    }
    for (int i = graph_.size() - 1; i >= 0; --i) {
      const Node& node = graph_.node(i);
      Value& own = value(i);
      if (node.home) {
        own.is_computed = node.phase == phase_ && !is_leaf(node.operation);
        own.is_placed = true;
        own.place = *node.home;
      }
      if (!own.is_computed) continue;
      const bool may_leave_columns_out = is_by_column(node.operation) && !node.home;
      if (!may_leave_columns_out) own.columns = Range{0, node.width};
      for (const Slice operand : node.operands)
        need(may_leave_columns_out ? operand.part(own.columns.begin, own.columns.size()) : operand);
    }
  }

  void need(Slice slice) {
    Value& own = value(slice.node);
    const Index begin = own.is_computed ? std::min(own.columns.begin, slice.first) : slice.first;
    own.columns = Range{begin, std::max(own.columns.end, slice.first + slice.width)};
    own.is_computed = true;
  }

  bool is_free_to_place(Slice slice) {
    return graph_.is_whole(slice) && value(slice.node).is_computed && !value(slice.node).is_placed;
  }

  /// Whether computing a node there would overwrite something that lay there before the phase, and is yet to be read.
  bool is_still_read(Location place, Slice slice) {
    for (int i = slice.node; i < graph_.size(); ++i) {
      if (!value(i).is_computed) continue;
      for (const Slice operand : graph_.node(i).operands) {
        if (value(operand.node).is_computed) continue;
        const Location read = program_.home_of(operand);
        const bool overlaps = read.offset < place.offset + slice.width && place.offset < read.offset + operand.width;
        const bool is_replaced = i == slice.node && read == place && is_by_column(graph_.node(i).operation);
        if (read.area == place.area && overlaps && !is_replaced) return true;
      }
    }
    return false;
  }

  void try_to_place(Slice slice, Location place) {
    if (!is_free_to_place(slice) || is_still_read(place, slice)) return;
    value(slice.node).is_placed = true;
    value(slice.node).place = place;
  }

  void place_in_destinations() {
    for (const Store& store : program_.stores) {
      if (store.phase == phase_ && !store.accumulates) try_to_place(store.value, store.to);
    }
    for (int i = graph_.size() - 1; i >= 0; --i) {
      if (!value(i).is_computed || graph_.node(i).operation != Operation::concatenate) continue;
      const Value whole = value(i);
      Location next = whole.place;
      for (const Slice part : graph_.node(i).operands) {
        if (whole.is_placed && whole.host < 0) {
          try_to_place(part, next);
        } else if (is_free_to_place(part)) {
          Value& hosted = value(part.node);
          hosted.is_placed = true;
          hosted.place = next;
          hosted.host = host_of(i);
        }
        next = next + part.width;
      }
    }
  }

  void place_in_scratch() {
    const auto use = [&](int node, int when) {
      Value& host = value(host_of(node));
      if (host.is_placed) return;
      if (host.first_use < 0) host.first_use = when;
      host.last_use = when;
    };
    for (int i = 0; i < graph_.size(); ++i) {
      if (!value(i).is_computed) continue;
      use(i, i);
      for (const Slice operand : graph_.node(i).operands) use(operand.node, i);
    }
    for (const Store& store : program_.stores) {
      if (store.phase == phase_) use(store.value.node, graph_.size());
    }
    for (int i = 0; i < graph_.size(); ++i) {
      if (!value(i).is_computed || value(i).is_placed) continue;
      value(i).place = Location{Area::scratch, lowest_free_offset(i)};
      program_.plan.scratch_size = std::max(program_.plan.scratch_size, end_in_scratch(i));
    }
  }

  Index end_in_scratch(int node) {
    return value(node).place.offset + round_up(graph_.node(node).width, program_.lanes);
  }

  /// The lowest offset in the scratch at which a node overlaps no earlier value that is live at the same time.
  Index lowest_free_offset(int node) {
    Index offset = 0;
    while (const std::optional<int> other = first_conflict(node, offset)) offset = end_in_scratch(*other);
    return offset;
  }

  /// The first earlier value that is live together with a node, and that the node would overlap at this offset.
  std::optional<int> first_conflict(int node, Index offset) {
    const Value& own = value(node);
    for (int i = 0; i < node; ++i) {
      const Value& other = value(i);
      const bool is_live = other.first_use >= 0 && other.first_use <= own.last_use && own.first_use <= other.last_use;
      const bool overlaps = offset < end_in_scratch(i) && other.place.offset < offset + graph_.node(node).width;
      if (is_live && overlaps) return i;
    }
    return std::nullopt;
  }

  TRAINKERN_DETAIL_COLD void emit_copy(Slice from, Location to, std::vector<Instruction>& instructions) {
    if (place_of(from) != to)
      instructions.push_back({.operation = Operation::copy, .width = from.width, .out = to, .in = {place_of(from)}});
  }

  void emit_node(int i, std::vector<Instruction>& instructions) {
    const Node& node = graph_.node(i);
    Location out = place_of(graph_.whole(i));
    if (node.operation == Operation::concatenate) {
      for (const Slice part : node.operands) {
        emit_copy(part, out, instructions);
        out = out + part.width;
      }
      return;
    }
    const Range columns = value(i).columns;
    const Index width = node.operation == Operation::row_sum ? node.operands[0].width : columns.size();
    Instruction instruction{.operation = node.operation,
                            .width = width,
                            .out = out + columns.begin,
                            .mask = node.mask,
                            .number = node.number};
    for (std::size_t k = 0; k < node.operands.size(); ++k)
      instruction.in[k] = place_of(node.operands[k]) + columns.begin;
    instructions.push_back(instruction);
  }

  Program& program_;
  const Graph& graph_;
  int phase_;
  std::vector<Value> values_;  // by node
};

}  // namespace trainkern::detail
