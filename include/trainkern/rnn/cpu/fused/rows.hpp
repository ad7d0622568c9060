#pragma once

// The fused backend's passes over records, between its matrix products.

#include "trainkern/matmul/cpu/tiles.hpp"
#include "trainkern/rnn/tape.hpp"
#include "trainkern/simd/activations.hpp"

namespace trainkern::detail {

/// Whose record a row is.
struct Place {
  Index step = 0, sample = 0;
};

/// Records that lie together: those of one step, or of a few steps in a row.
struct Records {
  Rows<float> rows = {};
  Place* places = nullptr;
  Index count = 0;

  [[nodiscard]] Records part(Index first, Index size) const {
    return {.rows = rows.from(first), .places = places + first, .count = size};
  }
  /// What each record holds from `offset` on.
  [[nodiscard]] Rows<float> at(Index offset) const { return rows.from(0, offset); }
};

/// Uninitialised rows, for an Arena's layout.
template <class T>
Rows<T> room_for(Arena& arena, Index rows, Index stride) {
  return {.data = arena.take<T>(checked_product("Workspace", rows, stride)), .stride = stride};
}

/// One stage of a cell's equations, for the records of one step.
struct GateJob {
  Records records;
  Rows<float> states;  // by sample
  const float* biases = nullptr;
  Index block = 0;
  int stage = 0;
};

enum class Pass { forward, backward };

using GateKernel = void (*)(Isa, const GateJob&);

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/rows.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <class Equations, Pass pass>
void gate_kernel(Isa isa, const GateJob& job) {
  dispatch(isa, [&](auto target) { run_gates<Equations, pass>(target, job); });
}

}  // namespace trainkern::detail
