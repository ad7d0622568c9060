#pragma once

// How threads share the dot interaction, once its arguments are checked.

#include <algorithm>
#include <array>

#include "trainkern/matmul/cpu/block_ahead.hpp"
#include "trainkern/matmul/cpu/panels.hpp"
#include "trainkern/nn/cpu/rows.hpp"

namespace trainkern::detail {

/// The column of the pair (i, 0).
constexpr Index first_pair_of(Index i) { return i * (i - 1) / 2; }

struct InteractionShape {
  /// The forward keeps tile x tile dot products in registers.
  static constexpr Index tile = 3;

  Index vectors = 0, width = 0;

  [[nodiscard]] Index cols() const { return vectors * width; }
  [[nodiscard]] Index pairs() const { return first_pair_of(vectors); }

  /// The forward's tiles start at vector 1, and the last may reach past the end.
  [[nodiscard]] Index padded_vectors() const { return 1 + round_up(vectors - 1, tile); }
  /// The forward's scratch, in elements: the features of `lanes` samples, and the dots that wait to be stored.
  [[nodiscard]] Index scratch(Index lanes) const { return (padded_vectors() * (width + tile) + lanes) * lanes; }

  /// What a sample costs, in the elements of a pass over memory.
  [[nodiscard]] Index cost() const { return cols() + pairs() * (1 + width / 16); }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/dot_interaction.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <class T>
void interaction_pass(InteractionShape shape, MatrixView<const T> features, MatrixView<T> out, const Context& context) {
  if (out.size() == 0) return;
  constexpr Index room_on_stack = (Index{64} << 10) / size_of<T>;
  const Index lanes = Tiling::of<T>(context.isa).lanes, room = shape.scratch(lanes);
  const Index tasks = std::min(tasks_for_rows(context, out.rows(), shape.cost()), ceil_div(out.rows(), lanes));
  Workspace own;
  T* on_heap = nullptr;
  if (room > room_on_stack)
    Arena::allocate(workspace_or(context, own), [&](Arena& arena) { on_heap = arena.take<T>(tasks * room); });

  for_each_share(context, {.size = out.rows(), .tasks = tasks, .grain = lanes}, [&](Share share) {
    alignas(cache_line) std::array<T, room_on_stack> on_stack;
    T* const scratch = on_heap != nullptr ? on_heap + share.task * room : on_stack.data();
    dispatch(context.isa,
             [&](auto target) { interact_rows(target, shape, rows_in(features), rows_in(out), share, scratch); });
  });
}

template <class T>
void interaction_backward_pass(InteractionShape shape, MatrixView<const T> features, MatrixView<const T> d_out,
                               MatrixView<T> d_features, const Context& context) {
  if (d_features.size() == 0) return;
  share_rows(context, features.rows(), 2 * shape.cost(), [&](Range rows) {
    dispatch(context.isa, [&](auto target) {
      differentiate_interactions(target, shape, rows_in(features), rows_in(d_out), rows_in(d_features), rows);
    });
  });
}

}  // namespace trainkern::detail
