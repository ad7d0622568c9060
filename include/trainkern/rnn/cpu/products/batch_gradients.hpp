#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "trainkern/rnn/cpu/products/gradient_products.hpp"

namespace trainkern::detail {

/// Adds to the gradients of the matrices that do not skip by sample, with products over the whole batch's records.
///
/// Threads share out the columns, and take the records by step and sample wherever the groups put them, so the order of
/// each sum does not depend on the number of threads. Masks are applied while the operands are packed.
template <class T>
struct BatchGradients {
  const PackedCell<T>& cell;
  Recording<T>& tape;
  MatrixGradients<T> gradients;
  Context context;

  const StepProduct& shape = *gradients[0].product;
  GradientColumns columns{gradients, tape.visits.size(), context};
  GradientProducts<T> products{cell, columns.tasks()};
  Index max_cols = 0;
  Term<T>* terms = nullptr;
  std::array<Rows<T>, 2> operand_room = {};  // by gradient and task
  std::array<KeptLists, 2> kept = {};        // by gradient and gate

  void allocate(Arena& arena) {
    const Index max_terms = std::min(tape.visits.size(), terms_per_block());
    max_cols = std::min(columns.per_gate(), block_cols<T>(cell.multiplier.words(max_terms), products.tiling()));
    terms = arena.take<Term<T>>(tape.visits.size());
    products.allocate(arena, max_terms, max_cols);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      operand_room[i] = room_for<T>(arena, columns.tasks(), products.operand_size(max_terms, gradients[i].rows()));
      if (gradients[i].skips()) kept[i] = KeptLists(arena, shape.gate_count, gradients[i].rows());
    }
  }

  void accumulate() const {
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].skips()) continue;
      for (int g = 0; g < shape.gate_count; ++g) kept[i].assign(g, *mask_of(gradients[i].masks, g), 0);
    }
    const Index count = list_terms();
    const Index per_block =
        std::min(terms_per_block(), block_depth(cell.multiplier.words(count)) * cell.multiplier.terms_per_word());
    for_each_share(context, columns.sharing(shape.all_gates()), [&](Share cols) {
      const FlushSubnormals flush;
      const ProductScope scope(cell.multiplier);
      for (Index k = 0; k < count; k += per_block) {
        const Index end = std::min(count, k + per_block);
        add_block({terms + k, terms + end}, cols, records_of({terms + end, terms + std::min(count, end + per_block)}));
      }
    });
  }

 private:
  /// Where the weights are few, a block's records take most of the cache, and the next block's must fit beside them.
  /// This sets the order of the sums, so it goes by the shape alone.
  [[nodiscard]] Index terms_per_block() const {
    constexpr Index few_weights = Index{1} << 15, short_block = 128;
    return cell.work_per_record <= few_weights ? short_block : max_block_depth * cell.multiplier.terms_per_word();
  }

  /// A block's records, to prefetch, if they lie together and the cache has room for them.
  [[nodiscard]] PrefetchRange<T> records_of(std::span<const Term<T>> block) const {
    const Index size = std::ssize(block) * tape.record_stride;
    const Index bytes = size * size_of<T>;
    if (block.empty() || bytes > level2_bytes() / 2) return {};
    const auto [first, last] = std::minmax(block.front().record, block.back().record);
    return last - first <= size ? PrefetchRange<T>{first, size} : PrefetchRange<T>{};
  }

  /// Fills `terms` with the valid steps, and returns their number.
  [[nodiscard]] Index list_terms() const {
    const Rows<T> records = tape.rows();
    Index count = 0;
    for (Index i = 0; i < tape.visits.size(); ++i) {
      const Visit& visit = tape.visits[i];
      if (visit.valid) terms[count++] = Term<T>{.record = records[visit.record], .sample = i % tape.batch};
    }
    return count;
  }

  void add_block(std::span<const Term<T>> block, Share cols, PrefetchRange<T> ahead) const {
    const std::size_t largest = gradients.front().rows() >= gradients.back().rows() ? 0 : gradients.size() - 1;
    const auto operands = [&](std::size_t i, int g) {
      const Index rows = gradients[i].skips() ? std::ssize(kept[i][g]) : gradients[i].rows();
      return products.operand(std::ssize(block), rows, operand_room[i][cols.task]);
    };
    bool is_first_gate = true;
    columns.for_each_gate(shape.all_gates(), cols, [&](int g, Range units) {
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (is_first_gate || gradients[i].has_new_operand(g))
          products.pack_operand(gradients[i], g, block, operands(i, g), cols.task);
      }
      is_first_gate = false;

      for (Index u = units.begin; u < units.end; u += max_cols) {
        const Range some_units{u, std::min(units.end, u + max_cols)};
        products.for_each_gradient(
            gradients, g, some_units, block, cols.task, [&](std::size_t i, const Panels<T>& d_sums) {
              const Rows<T> out = gradients[i].d_weights.from(0, g * shape.units + u);
              products.add(operands(i, g), d_sums, out, gradients[i].skips() ? kept[i][g].data() : nullptr,
                           i == largest && u == units.begin ? ahead.part(shape.gate_count, g) : PrefetchRange<T>{});
            });
      }
    });
  }
};

}  // namespace trainkern::detail
