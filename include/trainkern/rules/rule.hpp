#pragma once

// What the loops over rows know of an update rule.
//
// A rule is a class with its Options and whatever follows from them, such as AdamRule, and a specialisation of
// Equations in a file like adam.inl. Beside each weight, or each row, it keeps some values from step to step: its
// slots.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>

#include "trainkern/core/check.hpp"

namespace trainkern::detail {

inline constexpr std::size_t max_slots = 2;

/// What holds for a rule whatever its options.
struct RuleKind {
  std::string_view name;
  std::array<std::string_view, max_slots> slot_names = {};
  std::size_t most_slots = 0;
  bool slots_are_optional = false;  ///< Under some options it keeps none.
  bool slots_are_per_row = false;   ///< A slot has one value for a row, and not one for each weight.
  bool has_row_counts = false;

  [[nodiscard]] constexpr Index slot_cols(Index cols) const { return slots_are_per_row ? 1 : cols; }
  /// Of the weights and the slots together.
  [[nodiscard]] constexpr Index elements_per_row(Index cols) const {
    return cols + static_cast<Index>(most_slots) * slot_cols(cols);
  }

  /// most_slots if there is none of that name.
  [[nodiscard]] constexpr std::size_t find_slot(std::string_view slot_name) const {
    std::size_t slot = 0;
    while (slot < most_slots && slot_names[slot] != slot_name) ++slot;
    return slot;
  }
  [[nodiscard]] std::size_t slot_named(const Check& check, std::string_view slot_name) const {
    check.that(find_slot(slot_name) < most_slots, name, " has no slot \"", slot_name, "\"");
    return find_slot(slot_name);
  }
};

/// Each rule specialises this, so that users choose a rule by the type of its options.
template <class Options>
struct RuleWith {
  static_assert(sizeof(Options) == 0,
                "the options of a rule are AdamOptions, AdagradOptions, RowwiseAdagradOptions or SgdOptions");
};

template <class Options>
using RuleFor = typename RuleWith<Options>::type;

template <class Rule>
Rule checked_rule(const Check& check, const typename Rule::Options& options) {
  Rule::check_options(check, options);
  return Rule(options);
}

/// One step of one table or parameter. An optimizer's group may change the learning rate and the decay.
struct RuleStep {
  double learning_rate = 0, weight_decay = 0;
  std::int64_t number = 0;  ///< From 1.
  std::uint64_t rounding_seed = 0;
  bool counts_rows = false;  ///< The bias correction goes by each row's own updates.
};

/// A step with the rule's own options.
template <class Rule>
TRAINKERN_DETAIL_HOST_DEVICE RuleStep step_of(const Rule& rule, std::int64_t number) {
  return {.learning_rate = rule.options().learning_rate,
          .weight_decay = rule.options().weight_decay,
          .number = number,
          .rounding_seed = rule.options().rounding_seed,
          .counts_rows = rule.counts_rows()};
}

/// Where a row lives.
template <class T>
struct TableRow {
  T* weights = nullptr;  ///< Null for a row to skip.
  std::array<Compute<T>*, max_slots> slots = {};
  std::int64_t* count = nullptr;  ///< Null where the row's updates are not counted.
};

/// count + 1, for any count: a negative one is taken as 0, and the largest saturates. Callers may write row counts, and
/// checking them first would cost a pass of cache misses.
TRAINKERN_DETAIL_HOST_DEVICE constexpr std::int64_t next_count(std::int64_t count) {
  return min_of(max_of<std::int64_t>(count, 0), Limits<std::int64_t>::largest - 1) + 1;
}

inline std::int64_t checked_step_count(const Check& check, std::int64_t count) {
  check.that(count >= 0, "the step count is ", count, ", but must not be negative");
  return count;
}

/// The number of the step that follows `count` steps.
inline std::int64_t next_step(const Check& check, std::int64_t count) {
  check.that(count < std::numeric_limits<std::int64_t>::max(), "the step count ", count, " overflows");
  return count + 1;
}

}  // namespace trainkern::detail
