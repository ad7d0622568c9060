#pragma once

// The kernels of a step under any rule, on some rows of a table or on all.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <new>
#include <string>

#include "trainkern/dropout/cuda/draws.hpp"
#include "trainkern/rules/finite.hpp"
#include "trainkern/sparse/cuda/segments.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/rounding.inl"
#include "trainkern/simd/cuda/for_device.inl"

namespace trainkern::detail::gpu {

/// Each rule specialises this, with the same file as on the host.
template <class Rule, class C>
class Equations;

/// What may change between the replays of a graph, and so lies in device memory.
template <class Rule>
struct RuleState {
  Rule rule;
  double learning_rate = 0;  // in place of the rule's
  double gradient_limit = 0;
  std::int64_t step_count = 0;
};

/// The scalars of a step. One thread works them out, since they take roots and quotients in double.
template <class Rule>
struct StepPlan {
  Equations<Rule, float> equations;
  RuleStep step;
};

template <class Rule>
struct StartStep {
  RuleState<Rule>* state;
  StepPlan<Rule>* plan;

  __device__ void operator()() const {
    state->step_count = next_count(state->step_count);
    RuleStep step = step_of(state->rule, state->step_count);
    step.learning_rate = state->learning_rate;
    new (plan) StepPlan<Rule>{.equations = Equations<Rule, float>(state->rule), .step = step};
    plan->equations.start(step);
  }
};

/// A table and its slots, of which those that the rule does not keep are absent.
template <class T>
struct Weights {
  MatrixView<T> values;
  MatrixView<float> slots[max_slots];
  std::int64_t* counts;  // null where the rows' updates are not counted
};

/// What a rule's equations see of one element.
struct ElementOfRow {
  float weight, its_gradient;
  Fragment* slots;
  int i;

  [[nodiscard]] __device__ float weights() const { return weight; }
  [[nodiscard]] __device__ float gradient() const { return its_gradient; }
  [[nodiscard]] __device__ float slot(std::size_t slot) const { return slots[slot][i]; }
  __device__ void set_slot(std::size_t slot, float value) const { slots[slot][i] = value; }
};

/// Steps one fragment of a table on gradient(). That is fetched last, since it may wait for other loads.
template <class T, class Rule, class Gradient>
__device__ void update_fragment(const Weights<T>& table, const StepPlan<Rule>& plan, Place at, Gradient gradient) {
  const Fragment old = load(table.values, at);
  Fragment slots[max_slots]{};
  const auto for_each_slot = [&](auto visit) {
    TRAINKERN_DETAIL_DEVICE_UNROLL
    for (std::size_t slot = 0; slot < max_slots; ++slot) {
      if (slot < plan.equations.slot_count()) visit(slot);
    }
  };
  for_each_slot([&](std::size_t slot) { slots[slot] = load(table.slots[slot], at); });
  const Fragment g = gradient();

  Fragment weights = fragment_of([&](int i) {
    return plan.equations.new_weights(ElementOfRow{.weight = old[i], .its_gradient = g[i], .slots = slots, .i = i});
  });
  if constexpr (SixteenBit<T>) {
    const RandomKey key{plan.step.rounding_seed, static_cast<std::uint64_t>(at.row)};
    const Draws noise = draw_from(key, noise_index(plan.step.number, at.col));
    weights = fragment_of([&](int i) { return round_stochastically<T>(weights[i], noise[i]); });
  }
  store(table.values, at, weights);
  for_each_slot([&](std::size_t slot) { store(table.slots[slot], at, slots[slot]); });
}

/// What a rule's equations see of the gradient of a whole row.
struct MergedRow {
  const Team& team;
  const Segments& segments;
  const StoredRows& grads;
  Index head, cols;

  template <class Add>
  [[nodiscard]] __device__ float fold(Add add) const {
    float total = 0;
    for_own_fragments(team, head, cols, [&](Place at) {
      const Fragment g = segments.merged(grads, at);
      for_each_element([&](int i) { total = add(total, g[i]); });
    });
    return total;
  }

  template <class Add>
  [[nodiscard]] __device__ float sum(Add add) const {
    return team.sum(fold(add));
  }
  [[nodiscard]] __device__ float largest_magnitude() const {
    return team.largest(fold([](float largest, float g) { return larger(largest, magnitude<float>(g)); }));
  }
};

/// A team for each entry. That of a segment's head updates the row.
template <class T, class Rule>
struct UpdateRow {
  static constexpr bool slots_are_per_row = Rule::kind.slots_are_per_row;

  Weights<T> table;
  Segments segments;
  StoredRows grads;
  const StepPlan<Rule>* step_plan;

  __device__ void operator()(const Team& team, Index entry) const {
    if (!segments.is_head(entry)) return;
    const auto row = static_cast<Index>(segments.keys[entry]);
    const Index cols = table.values.cols();
    StepPlan<Rule> plan = *step_plan;
    if (table.counts != nullptr) {
      const std::int64_t count = next_count(team.read(table.counts[row]));
      if (team.lane == 0) table.counts[row] = count;
      plan.equations.set_row_count(count);
    }
    if constexpr (slots_are_per_row) {
      float accumulator = team.read(table.slots[0](row, 0));
      const MergedRow gradient{.team = team, .segments = segments, .grads = grads, .head = entry, .cols = cols};
      plan.equations.start_row(plan.equations.accumulate(accumulator, gradient));
      if (team.lane == 0) table.slots[0](row, 0) = accumulator;
    }
    for_own_fragments(team, row, cols, [&](Place at) {
      update_fragment(table, plan, at, [&] { return segments.merged(grads, in_row(entry, at)); });
    });
  }
};

template <class T, class Rule>
struct UpdateAll {
  Weights<T> table;
  StoredRows gradient;
  const StepPlan<Rule>* step_plan;

  __device__ void operator()(Place at) const {
    const StepPlan<Rule> plan = *step_plan;
    update_fragment(table, plan, at, [&] { return gradient(at); });
  }
};

/// Checks the gradient of a step: the merged one, or all rows if there are no segments.
struct CheckFinite {
  Verdict verdict;
  Segments segments;
  StoredRows grads;
  const double* limit;

  [[nodiscard]] __device__ bool is_dense() const { return segments.keys == nullptr; }
  [[nodiscard]] __device__ Fragment gradient(Place at) const {
    return is_dense() ? grads(at) : segments.merged(grads, at);
  }

  __device__ void operator()(Place at) const {
    if (!is_dense() && !segments.is_head(at.row)) return;
    const Fragment g = gradient(at);
    const auto largest = static_cast<float>(*limit);
    for_each_element([&](int i) {
      const bool passes = magnitude<float>(g[i]) <= largest;
      if (!passes) verdict.fail_at(at.row * grads.rows.cols() + at.col + i);
    });
  }

  [[nodiscard]] __device__ Finding finding_at(Index position) const {
    const Place at{.row = position / grads.rows.cols(), .col = position % grads.rows.cols(), .count = 1};
    return {.integer = is_dense() ? at.row : static_cast<std::int64_t>(segments.keys[at.row]), .real = gradient(at)[0]};
  }
};

inline void check_finite_on_device(Call& call, const Segments& segments, StoredRows grads, const double* limit) {
  const CheckFinite kernel{.verdict = call.verdict(), .segments = segments, .grads = grads, .limit = limit};
  for_fragments(call, grads.rows.rows(), grads.rows.cols(), kernel);
  call.conclude_check(kernel, [](const Check& check, const Finding& bad) {
    FiniteCheck{.function = check.function}.refuse(bad.real, " in row " + std::to_string(bad.integer));
  });
}

}  // namespace trainkern::detail::gpu
