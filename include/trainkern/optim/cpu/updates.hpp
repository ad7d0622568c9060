#pragma once

// The updates of all of a model's parameters, as one pass that threads share.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "trainkern/module/gradient.hpp"
#include "trainkern/module/state/tensor.hpp"
#include "trainkern/sparse/cpu/update.hpp"

namespace trainkern::detail {

/// One parameter's part in a step. The slots and the gradient are in the Compute type of `dtype`.
template <class Rule>
struct ParameterUpdate {
  RuleStep<Rule> step;
  Dtype dtype;
  Index cols;
  void* weights;
  GradientRows gradient;
  std::array<void*, max_slots> slots = {};
  Index slot_stride = 0;
  std::int64_t* row_counts = nullptr;  ///< Null unless the rule counts.

  /// A dense update cuts rows into pieces of this many columns, so that threads can share one long vector.
  static constexpr Index dense_piece = 1024;

  [[nodiscard]] Index piece_cols() const { return gradient.dense ? std::min(cols, dense_piece) : cols; }
  [[nodiscard]] Index pieces_per_row() const { return gradient.dense ? ceil_div(cols, dense_piece) : 1; }
  [[nodiscard]] Index pieces() const { return gradient.count * pieces_per_row(); }
  /// In elements.
  [[nodiscard]] Index piece_cost() const { return piece_cols() + row_miss_cost; }

  /// Treats the parameter as one row if nothing depends on its rows: the rounding of 16-bit weights does.
  void join_rows() {
    if (!gradient.dense || slot_stride != cols || info_of(dtype).bytes == 2) return;
    cols *= gradient.count;
    slot_stride = cols;
    gradient.count = 1;
  }

  template <class T>
  [[nodiscard]] TRAINKERN_DETAIL_INLINE TableRow<T> row(Index r) const {
    const auto slot = [&](void* data) {
      return data == nullptr ? nullptr : static_cast<Compute<T>*>(data) + r * slot_stride;
    };
    return {.weights = static_cast<T*>(weights) + r * cols,
            .slots = {slot(slots[0]), slot(slots[1])},
            .count = row_counts == nullptr ? nullptr : row_counts + r};
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/optim/cpu/updates.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// The pieces of all updates lie end to end, each as long as its cost. A task takes those that start in its share.
template <class Rule>
void run_updates(std::span<const ParameterUpdate<Rule>> updates, const Context& context) {
  Index total_cost = 0;
  for (const auto& update : updates) total_cost += update.pieces() * update.piece_cost();
  const Sharing sharing{.size = total_cost, .tasks = task_count(context, total_cost, row_task_size)};

  for_each_share(context, sharing, [&](Range share) {
    const FlushSubnormals flush;
    Index end = 0;
    for (const auto& update : updates) {
      const Index start = end;
      end += update.pieces() * update.piece_cost();
      if (end <= share.begin) continue;
      if (start >= share.end) break;
      Range pieces{0, update.pieces()};
      if (start < share.begin) pieces.begin = ceil_div(share.begin - start, update.piece_cost());
      if (end > share.end) pieces.end = ceil_div(share.end - start, update.piece_cost());
      if (pieces.size() == 0) continue;
      with_real_type(update.dtype, [&]<class T>(T /*zero*/) {
        dispatch(context.isa, [&](auto target) { update_pieces<T>(target, update, pieces); });
      });
    }
  });
}

}  // namespace trainkern::detail
