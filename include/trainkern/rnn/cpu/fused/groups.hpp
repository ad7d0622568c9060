#pragma once

// How the fused backend shares out a batch.
//
// Samples do not depend on each other, so each thread takes a group of them through all steps with no barrier. A group
// keeps records of its valid steps only, in the order of processing: padding costs nothing, in any pattern.

#include <algorithm>

#include "trainkern/rnn/cpu/fused/transfer.hpp"
#include "trainkern/rnn/cpu/fused/weights.hpp"

namespace trainkern::detail {

/// A batch in one group leaves the threads to the products, which share out their columns.
template <class T>
Index group_count(const FusedCell<T>& cell, Index steps, Index batch, const Context& context) {
  const Index tasks = task_count(context, steps * batch, ceil_div(product_task_size, cell.work_per_record()));
  // Every group reads all the weights at every step. With few samples each, that only pays for a small cell.
  const bool few = batch < tasks * Tiling::of<float>(context.isa).rows;
  if (few && cell.recurrent_kernel.panels().column_tasks(1, batch, context) >= tasks) return 1;
  return std::clamp<Index>(batch, 1, tasks);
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

/// The scratch of a time loop.
///
/// Steps are taken in chunks, whose input products are done together: enough rows to repay fetching the
/// weights, and few enough that they are still cached when their steps come.
struct LoopScratch {
  static constexpr Index chunk_records = 192;

  Index chunk = 0;            // a chunk ends with the step that takes it past this many records
  Rows<float> states;         // by sample
  Rows<float> operands;       // a row for each record of a chunk
  Place* places = nullptr;    // likewise
  Rows<float> paired_d_sums;  // likewise, in the backward loop of a cell whose operands are pairs

  LoopScratch() = default;
  LoopScratch(Arena& arena, const Layout& layout, Index steps, Index batch, Index groups)
      : chunk(std::clamp<Index>((steps - 1) * batch, 0, chunk_records - 1)) {
    states = room_for<float>(arena, batch, layout.state_size<float>());
    operands = room_for<float>(arena, first_row(groups, batch), operand_stride(std::max(layout.inputs, layout.block)));
    places = arena.take<Place>(first_row(groups, batch));
  }

  /// Where the rows of a group's chunk start.
  [[nodiscard]] Index first_row(Index group, Index first_sample) const { return group * chunk + first_sample; }

  [[nodiscard]] LoopScratch for_group(Index group, Range samples) const {
    LoopScratch part = *this;
    part.operands = operands.from(first_row(group, samples.begin));
    part.paired_d_sums = paired_d_sums.from(first_row(group, samples.begin));
    part.places += first_row(group, samples.begin);
    return part;
  }
};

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
