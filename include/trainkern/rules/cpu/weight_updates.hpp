#pragma once

// The updates of many weights, of any types, as one pass that threads share.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <type_traits>
#include <variant>

#include "trainkern/rules/cpu/magnitude.hpp"
#include "trainkern/rules/finite.hpp"
#include "trainkern/rules/rule_owner.hpp"
#include "trainkern/rules/slots.hpp"

namespace trainkern::detail {

using AnyRule = std::variant<const AdamRule*, const SgdRule*, const AdagradRule*, const RowwiseAdagradRule*>;

/// What a step works on: every row in order, or else the rows that `ids` name. Values are of the weight's Compute type.
struct GradientRows {
  const void* values = nullptr;
  const std::int64_t* ids = nullptr;
  Index count = 0;
  bool dense = false;

  [[nodiscard]] std::int64_t id(Index i) const { return dense ? i : ids[i]; }
};

struct WeightUpdate;
using WeightUpdates = std::span<const WeightUpdate>;

/// What a step needs to know of a scalar type. Each weight brings this along, so an optimizer compiles its rule for
/// float alone, and only a program that has weights of another type compiles the rules for that.
struct WeightType {
  Index compute_bytes;
  bool sixteen_bit;
  double largest_weight, largest_gradient;
  double (*largest_magnitude)(Isa isa, const void* gradient, Range elements);
  void (*update)(AnyRule rule, WeightUpdates updates, Range share, Isa isa);  ///< Null for float.
};

/// One weight's part in a step. The slots and the gradient are in the Compute type.
///
/// It is cut into pieces: rows, or parts of long dense rows, so that threads can share one long vector. The pieces of
/// all updates lie end to end, each as long as its cost, and a task takes those that start in its share.
struct WeightUpdate {
  const WeightType* type = nullptr;
  Index rows = 0, cols = 0;
  void* weights = nullptr;
  GradientRows gradient;
  double gradient_limit = 0;
  RuleStep step;
  std::array<void*, max_slots> slots = {};
  Index slot_stride = 0;
  std::int64_t* row_counts = nullptr;  ///< Null unless the rule counts each row's updates.
  bool whole_rows = false;             ///< The rule needs a row's gradient in one piece.
  Range place;                         ///< Where its pieces lie, with all updates end to end.

  static constexpr Index dense_piece = 1024;

  [[nodiscard]] bool cuts_rows() const { return gradient.dense && !whole_rows; }
  [[nodiscard]] Index piece_cols() const { return cuts_rows() ? std::min(cols, dense_piece) : cols; }
  [[nodiscard]] Index pieces_per_row() const { return cuts_rows() ? ceil_div(cols, dense_piece) : 1; }
  [[nodiscard]] Index piece_count() const { return gradient.count * pieces_per_row(); }
  /// In elements. Scattered rows come from memory at half the pace of consecutive ones.
  [[nodiscard]] Index piece_cost() const { return (piece_cols() + row_miss_cost) * (gradient.dense ? 1 : 2); }

  /// Puts the pieces after those that end at `start`. A dense weight is flattened to one row where that changes
  /// nothing. It would for 16-bit weights, whose rounding noise depends on the row.
  void lay_out(Index start) {
    if (cuts_rows() && slot_stride == cols && !type->sixteen_bit) {
      cols *= gradient.count;
      gradient.count = 1;
    }
    place = {start, start + piece_count() * piece_cost()};
  }

  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE Range pieces_in(Range share) const {
    Range pieces{0, piece_count()};
    if (place.begin < share.begin) pieces.begin = ceil_div(share.begin - place.begin, piece_cost());
    if (place.end > share.end) pieces.end = ceil_div(share.end - place.begin, piece_cost());
    return pieces;
  }

  /// Where a piece starts in the gradient.
  [[nodiscard]] Index start_of(Index piece) const {
    return piece / pieces_per_row() * cols + piece % pieces_per_row() * piece_cols();
  }

  /// Whether a share's part of the gradient lies within the limit.
  [[nodiscard]] bool within_limit(Range share, Isa isa) const {
    Range elements{0, gradient.count * cols};
    const bool whole = place.begin >= share.begin && place.end <= share.end;
    if (!whole && elements.size() > 0) elements = {start_of(pieces_in(share).begin), start_of(pieces_in(share).end)};
    return type->largest_magnitude(isa, gradient.values, elements) <= gradient_limit;
  }

  /// Throws NonFiniteGradient for the first bad element. `row_size` is the weight's own number of columns.
  TRAINKERN_DETAIL_COLD void check_gradient(const FiniteCheck& check, Index row_size) const {
    for (Index i = 0; i * row_size < gradient.count * cols; ++i) {
      if (type->compute_bytes == size_of<double>) {
        check.row(gradient.id(i), static_cast<const double*>(gradient.values) + i * row_size, row_size);
      } else {
        check.row(gradient.id(i), static_cast<const float*>(gradient.values) + i * row_size, row_size);
      }
    }
  }

  /// Starts to fetch the first lines of a dense update, which are all that a small weight has.
  TRAINKERN_DETAIL_NOINLINE void prefetch_start() const {
    if (!gradient.dense) return;
    constexpr Index most_bytes = 4 * cache_line;
    const Index bytes = std::min(cols * type->compute_bytes, most_bytes);
    for (Index byte = 0; byte < bytes; byte += cache_line) {
      prefetch(weights, byte);
      prefetch(gradient.values, byte);
      for (const void* slot : slots) {
        if (slot != nullptr) prefetch(slot, byte);
      }
    }
  }

  /// Call it before lay_out, which may change `cols`.
  template <class T>
  [[nodiscard]] SlottedTable<T> slotted() const {
    SlottedTable<T> table{.weights = {static_cast<T*>(weights), rows, cols}};
    for (std::size_t i = 0; i < max_slots; ++i) {
      if (slots[i] != nullptr)
        table.slots[i] = {static_cast<Compute<T>*>(slots[i]), rows, whole_rows ? 1 : cols, slot_stride};
    }
    if (row_counts != nullptr) table.counts = {row_counts, rows};
    return table;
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

#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/cpu/weight_updates.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <class T, class Rule>
void update_weights_on(Isa isa, const Rule& rule, WeightUpdates updates, Range share) {
  dispatch(isa, [&](auto target) { update_weights<T>(target, rule, updates, share); });
}

template <class T>
void update_weights_by_any_rule(AnyRule rule, WeightUpdates updates, Range share, Isa isa) {
  std::visit([&](const auto* typed_rule) { update_weights_on<T>(isa, *typed_rule, updates, share); }, rule);
}

template <class T>
constexpr WeightType describe_weight_type() {
  using C = Compute<T>;
  WeightType type{.compute_bytes = size_of<C>,
                  .sixteen_bit = SixteenBit<T>,
                  .largest_weight = largest_value<T>(),
                  .largest_gradient = largest_gradient<C>,
                  .largest_magnitude = [](Isa isa, const void* gradient, Range elements) -> double {
                    return largest_magnitude_on(isa, static_cast<const C*>(gradient) + elements.begin, elements.size());
                  },
                  .update = nullptr};
  if constexpr (!std::is_same_v<T, float>) type.update = update_weights_by_any_rule<T>;
  return type;
}

template <class T>
inline constexpr WeightType weight_type = describe_weight_type<T>();

/// Calls work(share, the updates that reach into it) on the context's threads. They have been laid out in this order.
template <class Work>
void share_out_updates(WeightUpdates updates, const Context& context, const Work& work) {
  if (updates.empty()) return;
  const Index total_cost = updates.back().place.end;
  const Sharing sharing{.size = total_cost, .tasks = task_count(context, total_cost, row_task_size)};
  for_each_share(context, sharing, [&](Range share) {
    const FlushSubnormals flush;
    const auto ends_before_share = [&](const WeightUpdate& update) { return update.place.end <= share.begin; };
    const auto starts_before_end = [&](const WeightUpdate& update) { return update.place.begin < share.end; };
    const auto first = std::partition_point(updates.begin(), updates.end(), ends_before_share);
    work(share, WeightUpdates(first, std::partition_point(first, updates.end(), starts_before_end)));
  });
}

template <class = void>  // so that only a program with an optimizer compiles it
bool gradients_within_limits(WeightUpdates updates, const Context& context) {
  constexpr std::size_t prefetch_distance = 8;
  std::atomic<bool> within = true;
  share_out_updates(updates, context, [&](Range share, WeightUpdates own) {
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (i + prefetch_distance < own.size()) prefetch(own[i + prefetch_distance].gradient.values);
      if (!own[i].within_limit(share, context.isa)) within = false;
    }
  });
  return within;
}

/// Calls visit(run) for each run of updates of one type.
template <class Visit>
void for_each_type(WeightUpdates updates, const Visit& visit) {
  while (!updates.empty()) {
    std::size_t count = 1;
    while (count < updates.size() && updates[count].type == updates.front().type) ++count;
    visit(updates.first(count));
    updates = updates.subspan(count);
  }
}

template <class Rule>
void run_updates(const Rule& rule, WeightUpdates updates, const Context& context) {
  share_out_updates(updates, context, [&](Range share, WeightUpdates own) {
    for_each_type(own, [&](WeightUpdates run) {
      if (const auto update = run.front().type->update) {
        update(&rule, run, share, context.isa);
      } else {
        update_weights_on<float>(context.isa, rule, run, share);
      }
    });
  });
}

}  // namespace trainkern::detail
