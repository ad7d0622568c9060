#pragma once

// The kernels of a step under any rule, on some rows of a table or on all.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <new>

#include "trainkern/dropout/cuda/draws.hpp"
#include "trainkern/sparse/cuda/segments.hpp"
#include "trainkern/sparse/cuda/tables.hpp"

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
__device__ void update_fragment(const Table<T>& table, const StepPlan<Rule>& plan, Place at, Gradient gradient) {
  const Stored<T> stored_weights = fetch(table.weights, at);
  Fragment slots[max_slots]{};
  const auto for_each_slot = [&](auto visit) {
    TRAINKERN_DETAIL_DEVICE_UNROLL
    for (std::size_t slot = 0; slot < max_slots; ++slot) {
      if (slot < plan.equations.slot_count()) visit(slot);
    }
  };
  for_each_slot([&](std::size_t slot) { slots[slot] = load(table.slots[slot], at); });
  const Fragment g = gradient(), old = stored_weights.floats();

  Fragment weights = fragment_of([&](int i) {
    return plan.equations.new_weights(ElementOfRow{.weight = old[i], .its_gradient = g[i], .slots = slots, .i = i});
  });
  if constexpr (SixteenBit<T>) {
    const RandomKey key{plan.step.rounding_seed ^ table.rounding_salt, static_cast<std::uint64_t>(at.row)};
    const Draws noise = draw_from(key, noise_index(plan.step.number, at.col));
    weights = fragment_of([&](int i) { return round_stochastically<T>(weights[i], noise[i]); });
  }
  store(table.weights, at, weights);
  for_each_slot([&](std::size_t slot) { store(table.slots[slot], at, slots[slot]); });
}

/// The gradient of a lazy step. Its rows are the sorted entries, and the head of each segment has the sum.
template <class Tables, class Batch>
struct MergedGradient {
  Tables tables;
  Segments segments;
  Batch batch;

  [[nodiscard]] Index rows() const { return segments.count; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index cols() const { return tables.most_cols(); }
  [[nodiscard]] __device__ bool has_row(Index entry) const { return segments.is_head(entry); }
  __device__ Fragment operator()(Place at) const { return segments.merged(batch, at); }

  [[nodiscard]] __device__ const auto& table_of(Index entry) const { return tables.of_key(segments.keys[entry]); }
  [[nodiscard]] __device__ Finding finding_in(Index entry) const {
    return {.integer = segments.keys[entry] - table_of(entry).first_key, .table = table_of(entry).number};
  }
};

template <class Tables, class Batch>
MergedGradient<Tables, Batch> merged_gradient(const Tables& tables, Merge& merge, const Batch& batch) {
  return {.tables = tables, .segments = merge.run(batch), .batch = batch};
}

/// The gradient of a step on all rows.
struct DenseGradient {
  MatrixView<const float> values;

  [[nodiscard]] Index rows() const { return values.rows(); }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index cols() const { return values.cols(); }
  [[nodiscard]] __device__ static bool has_row(Index /*row*/) { return true; }
  __device__ Fragment operator()(Place at) const { return load(values, at); }
  [[nodiscard]] __device__ static Finding finding_in(Index row) { return {.integer = row}; }
};

/// What a rule's equations see of the gradient of a whole row.
template <class Gradient>
struct MergedRow {
  const Team& team;
  const Gradient& gradient;
  Index head, cols;

  template <class Add>
  [[nodiscard]] __device__ float fold(Add add) const {
    float total = 0;
    for_own_fragments(team, head, cols, [&](Place at) {
      const Fragment g = gradient(at);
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

/// A team for each entry of a MergedGradient. That of a segment's head updates the row.
template <class Rule, class Gradient>
struct UpdateRow {
  static constexpr bool slots_are_per_row = Rule::kind.slots_are_per_row;

  Gradient gradient;
  const StepPlan<Rule>* step_plan;

  __device__ void operator()(const Team& team, Index entry) const {
    if (!gradient.has_row(entry)) return;
    const auto& table = gradient.table_of(entry);
    const Index row = gradient.segments.keys[entry] - table.first_key, cols = table.weights.cols();
    StepPlan<Rule> plan = *step_plan;
    if (plan.step.counts_rows && table.counts != nullptr) {
      const std::int64_t count = next_count(team.read(table.counts[row]));
      if (team.lane == 0) table.counts[row] = count;
      plan.equations.set_row_count(count);
    }
    if constexpr (slots_are_per_row) {
      float accumulator = team.read(table.slots[0](row, 0));
      const MergedRow<Gradient> whole_row{.team = team, .gradient = gradient, .head = entry, .cols = cols};
      plan.equations.start_row(plan.equations.accumulate(accumulator, whole_row));
      if (team.lane == 0) table.slots[0](row, 0) = accumulator;
    }
    for_own_fragments(team, row, cols,
                      [&](Place at) { update_fragment(table, plan, at, [&] { return gradient(in_row(entry, at)); }); });
  }
};

template <class Rule, class Gradient>
void update_rows(Call& call, const Gradient& gradient, const StepPlan<Rule>* plan) {
  const UpdateRow<Rule, Gradient> kernel{.gradient = gradient, .step_plan = plan};
  call.for_teams(gradient.rows(), warp_team_for(gradient.cols()), kernel);
}

template <class T, class Rule>
struct UpdateAll {
  Table<T> table;
  DenseGradient gradient;
  const StepPlan<Rule>* step_plan;

  __device__ void operator()(Place at) const {
    const StepPlan<Rule> plan = *step_plan;
    update_fragment(table, plan, at, [&] { return gradient(at); });
  }
};

}  // namespace trainkern::detail::gpu
