#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "trainkern/core/elements.hpp"
#include "trainkern/rnn/cpu/products/gradient_products.hpp"

namespace trainkern::detail {

/// Adds to the gradients of the matrices that skip by sample.
///
/// A run is some valid steps of one sample. Its product has a row for each term that the sample keeps, and is added to
/// those rows. Runs are short, so the rows must be at hand: a few columns of all rows are summed up in the cache, run
/// after run, and only then added to the gradient. Threads share out the columns, which leaves the order as it is.
template <class T>
struct SampleGradients {
  using Run = std::span<const Term<T>>;

  /// What one gradient needs.
  struct Scratch {
    KeptLists kept;    // by sample
    Rows<T> operands;  // by run
    Rows<T> sums;      // a row for each of the gradient's, for each task
  };

  const PackedCell<T>& cell;
  Recording<T>& tape;
  MatrixGradients<T> gradients;
  Context context;

  const StepProduct& shape = *gradients[0].product;
  GradientColumns columns{gradients, tape.visits.size(), context};
  GradientProducts<T> products{cell, columns.tasks()};
  Index steps_per_run = block_depth(tape.steps), max_cols = 0;
  Term<T>* terms = nullptr;
  Run* runs = nullptr;
  std::array<Scratch, 2> scratch = {};

  void allocate(Arena& arena) {
    Index all_rows = 0;
    for (const MatrixGradient<T>& gradient : gradients) all_rows += gradient.rows();
    const Index panel = products.tiling().cols, panels_in_cache = level2_bytes() / 2 / (all_rows * panel * size_of<T>);
    max_cols = std::clamp(panels_in_cache * panel, panel, columns.per_gate());

    const Index max_runs = tape.batch * ceil_div(tape.steps, steps_per_run);
    terms = arena.take<Term<T>>(tape.visits.size());
    runs = arena.take<Run>(max_runs);
    products.allocate(arena, steps_per_run, max_cols);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const Index rows = gradients[i].rows();
      scratch[i] = Scratch{.kept = KeptLists(arena, tape.batch, rows),
                           .operands = room_for<T>(arena, max_runs, products.operand_size(steps_per_run, rows)),
                           .sums = room_for<T>(arena, columns.tasks() * rows, max_cols)};
    }
  }

  void accumulate() const {
    const Index run_count = list_runs();
    for (Gates gates; gates.end < shape.gate_count;) {
      gates = gates_with_the_operands_of(gates.end);
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (gradients[i].has_new_operand(gates.begin)) pack_operands(i, gates.begin, run_count);
      }
      for_each_share(context, columns.sharing(gates), [&](Share cols) {
        const FlushSubnormals flush;
        columns.for_each_gate(gates, cols, [&](int g, Range units) {
          for (Index u = units.begin; u < units.end; u += max_cols)
            add_columns(run_count, g, {u, std::min(units.end, u + max_cols)}, cols.task);
        });
      });
    }
  }

 private:
  /// Fills `terms` and `runs`, and returns the number of runs.
  [[nodiscard]] Index list_runs() const {
    const Rows<T> records = tape.rows();
    Index run_count = 0, end = 0;
    for (Index b = 0; b < tape.batch; ++b) {
      const Index begin = end;
      for (Index t = 0; t < tape.steps; ++t) {
        if (tape.visit(t, b).valid) terms[end++] = Term<T>{.record = records[tape.visit(t, b).record], .sample = b};
      }
      for (Index k = begin; k < end; k += steps_per_run)
        runs[run_count++] = {terms + k, terms + std::min(end, k + steps_per_run)};
    }
    return run_count;
  }

  /// Gate `first`, and the gates after it that have the same operands.
  [[nodiscard]] Gates gates_with_the_operands_of(int first) const {
    const auto is_new = [&](int g) {
      return std::any_of(gradients.begin(), gradients.end(),
                         [g](const MatrixGradient<T>& m) { return m.has_new_operand(g); });
    };
    Gates gates{first, first + 1};
    while (gates.end < shape.gate_count && !is_new(gates.end)) ++gates.end;
    return gates;
  }

  [[nodiscard]] std::span<const Index> kept(std::size_t i, Index run) const {
    return scratch[i].kept[runs[run].front().sample];
  }

  [[nodiscard]] GradientOperand<T> operands(std::size_t i, Index run) const {
    return products.operand(std::ssize(runs[run]), std::ssize(kept(i, run)), scratch[i].operands[run]);
  }

  [[nodiscard]] Rows<T> sums(std::size_t i, Index task) const {
    return scratch[i].sums.from(task * gradients[i].rows());
  }

  void pack_operands(std::size_t i, int g, Index run_count) const {
    for (Index b = 0; b < tape.batch; ++b) scratch[i].kept.assign(b, *mask_of(gradients[i].masks, g), b);
    for_each_share(context, {.size = run_count, .tasks = columns.tasks()}, [&](Share share) {
      const FlushSubnormals flush;
      for (Index run = share.begin; run < share.end; ++run)
        products.pack_operand(gradients[i], g, runs[run], operands(i, run), share.task);
    });
  }

  void add_columns(Index run_count, int g, Range units, Index task) const {
    for (std::size_t i = 0; i < gradients.size(); ++i)
      fill_elements(sums(i, task).data, gradients[i].rows() * max_cols, T{0});
    for (Index run = 0; run < run_count; ++run) {
      products.for_each_gradient(gradients, g, units, runs[run], task, [&](std::size_t i, Panels<T> d_sums) {
        d_sums.count = round_up(d_sums.count, products.tiling().lanes);  // the sums have room for whole vectors
        products.add(operands(i, run), d_sums, sums(i, task), kept(i, run).data());
      });
    }

    constexpr Index rows_ahead = 8;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const Rows<T> d_weights = gradients[i].d_weights.from(0, g * shape.units + units.begin);
      for (Index r = 0; r < gradients[i].rows(); ++r) {
        prefetch_bytes(d_weights[std::min(r + rows_ahead, gradients[i].rows() - 1)], units.size() * size_of<T>);
        add_elements(d_weights[r], sums(i, task)[r], units.size());
      }
    }
  }
};

}  // namespace trainkern::detail
