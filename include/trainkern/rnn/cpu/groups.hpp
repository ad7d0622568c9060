#pragma once

// How the time loops share out a batch.
//
// Samples do not depend on each other, so each thread can take a group of them through all steps with no barrier. A
// group keeps records of its valid steps only, in the order of processing: padding costs nothing, in any pattern.
//
// But every group reads all the weights at every step. Where groups would have few samples, the batch stays whole, and
// threads share out the columns and the samples of each product. Then each keeps a slice of the weights in its cache.

#include <algorithm>

#include "trainkern/rnn/cpu/packed_cell.hpp"

namespace trainkern::detail {

/// The number of groups: 1 to keep the batch whole. It estimates the time of a step both ways, in multiply-adds.
template <class T>
Index group_count(const PackedCell<T>& cell, Index steps, Index batch, const Context& context) {
  const Index min_records = ceil_div(product_task_size, std::max(cell.work_per_record, cell.plan.record_size));
  const Index tasks = task_count(context, steps * batch, min_records);
  if (tasks == 1) return 1;

  Index weights = 0, rounds = 0;
  for (Index s = cell.plan.input_stages; s < cell.plan.stage_count(); ++s) {
    const Range products = cell.plan.stage(s).products;
    rounds += products.size() + 1;
    for (Index i = products.begin; i < products.end; ++i)
      weights += cell.plan.product(i).depth * cell.plan.product(i).gate_count * cell.plan.product(i).units;
  }
  // The time to multiply `rows` rows by `count` weights. Fetching a weight costs as much as a few rows do.
  const auto rows_time = [](Index rows, Index count) {
    constexpr Index fetch_from_level2 = 3, fetch_from_beyond = 12;
    const Index fetch_in_rows = count * size_of<T> <= level2_bytes() / 2 ? fetch_from_level2 : fetch_from_beyond;
    return std::max(rows, fetch_in_rows) * count;
  };
  constexpr Index round_time = Index{1} << 18;  // to start the threads and to wait for them, once
  const Index groups = std::clamp<Index>(batch, 1, tasks);
  const Index inputs_time = cell.work_per_record - weights;
  const Index in_groups = rows_time(ceil_div(batch, groups), weights) + ceil_div(batch, groups) * inputs_time;
  const Index whole = rows_time(batch, weights / tasks) + batch * inputs_time / tasks + rounds * round_time;
  const Index imbalance = whole / 8;  // shares of columns are seldom even
  return whole + imbalance < in_groups ? 1 : groups;
}

/// Cuts the samples into groups with nearly equal numbers of valid steps: group i is [edges[i], edges[i + 1]).
template <class T>
void find_group_edges(const RnnForward<T>& arguments, Index groups, Index* edges) {
  const Index batch = arguments.x.batch();
  edges[0] = 0;
  edges[groups] = batch;
  if (groups == 1) return;

  const auto valid_steps = [&](Index sample) {
    Index count = 0;
    for (Index t = 0; t < arguments.x.steps(); ++t) count += Visit::is_valid(arguments, t, sample) ? 1 : 0;
    return count;
  };
  Index total = 0;
  for (Index sample = 0; sample < batch; ++sample) total += valid_steps(sample);
  Index sample = 0, done = 0;
  for (Index group = 1; group < groups; ++group) {
    while (done < total * group / groups) done += valid_steps(sample++);
    edges[group] = sample;
  }
}

/// Calls task(group, samples, context) for each group that has samples, with a context for its products.
template <class Task>
void for_each_group(const Context& context, Index groups, const Index* edges, Task task) {
  const Context inner{.executor = groups == 1 ? context.executor : nullptr, .isa = context.isa};
  run_tasks(context, groups, [&](Index group) {
    const Range samples{edges[group], edges[group + 1]};
    if (samples.size() == 0) return;
    const FlushSubnormals flush;
    task(group, samples, inner);
  });
}

}  // namespace trainkern::detail
