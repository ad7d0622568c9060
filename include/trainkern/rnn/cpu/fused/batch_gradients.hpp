#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "trainkern/rnn/cpu/fused/gradient_products.hpp"

namespace trainkern::detail {

/// Adds to the gradients of the matrices that do not skip by sample, with products over the whole batch's records.
///
/// Threads share out the columns, and take the records by step and sample wherever the groups put them, so the order of
/// each sum does not depend on the number of threads. Masks are applied while the operands are packed.
template <class T>
struct BatchGradients {
  const FusedCell<T>& cell;
  Recording<T>& tape;
  std::span<const MatrixGradient> gradients;
  Context context;

  GradientColumns columns{cell, tape, context};
  GradientProducts<T> products{cell, context.isa, columns.tasks()};
  Index most_cols = 0;
  Term* terms = nullptr;
  std::array<Rows<T>, 2> operand_room = {};  // by gradient and task
  std::array<KeptLists, 2> kept = {};        // by gradient and gate

  void allocate(Arena& arena) {
    if (gradients.empty()) return;
    const Index most_terms = std::min(tape.visits.size(), max_block_depth * cell.format.terms_per_word());
    most_cols = std::min(columns.per_gate(), block_cols<T>(cell.format.words(most_terms), products.tiling()));
    terms = arena.take<Term>(tape.visits.size());
    products.allocate(arena, most_terms, most_cols);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      operand_room[i] = room_for<T>(arena, columns.tasks(), products.operands(most_terms, gradients[i].rows()).size());
      if (gradients[i].skips()) kept[i] = KeptLists(arena, cell.layout.gate_count, gradients[i].rows());
    }
  }

  void accumulate() const {
    if (gradients.empty()) return;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].skips()) continue;
      for (int g = 0; g < cell.layout.gate_count; ++g) kept[i].assign(g, *mask_of(gradients[i].masks, g), 0);
    }
    const Index count = list_terms();
    const Index per_block = block_depth(cell.format.words(count)) * cell.format.terms_per_word();
    for_each_share(context, columns.sharing(cell.layout.all_gates()), [&](Share cols) {
      const FlushSubnormals flush;
      for (Index k = 0; k < count; k += per_block) add_block({terms + k, terms + std::min(count, k + per_block)}, cols);
    });
  }

 private:
  [[nodiscard]] Index list_terms() const {
    const Rows<T> records = tape.rows(cell.layout);
    Index count = 0;
    for (Index i = 0; i < tape.visits.size(); ++i) {
      const Visit& visit = tape.visits[i];
      if (visit.valid) terms[count++] = Term{.record = records[visit.record], .sample = i % tape.batch};
    }
    return count;
  }

  void add_block(std::span<const Term> block, Share cols) const {
    const auto operands = [&](std::size_t i, int g) {
      const Index rows = gradients[i].skips() ? std::ssize(kept[i][g]) : gradients[i].rows();
      return products.operands(std::ssize(block), rows, operand_room[i][cols.task]);
    };
    bool is_first_gate = true;
    columns.for_each_gate(cell.layout.all_gates(), cols, [&](int g, Range units) {
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (is_first_gate || gradients[i].has_new_operand(g))
          products.pack_operands(gradients[i], g, block, operands(i, g), cols.task);
      }
      is_first_gate = false;

      for (Index u = units.begin; u < units.end; u += most_cols) {
        const Range some_units{u, std::min(units.end, u + most_cols)};
        products.for_each_gradient(
            gradients, g, some_units, block, cols.task, [&](std::size_t i, const Panels<T>& d_sums) {
              const Rows<T> out = rows_in(gradients[i].d_weights).from(0, g * cell.layout.units + u);
              products.add(operands(i, g), d_sums, out, gradients[i].skips() ? kept[i][g].data() : nullptr);
            });
      }
    });
  }
};

}  // namespace trainkern::detail
