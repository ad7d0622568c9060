#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <utility>

#include "trainkern/rnn/cpu/products/batch_gradients.hpp"
#include "trainkern/rnn/cpu/products/sample_gradients.hpp"

namespace trainkern::detail {

/// Adds to the gradients of a cell's matrices, from a tape whose records hold their d_sums.
///
/// Two products that add to one sum, such as an LSTM's, are done together, so that its gradient is packed once.
template <class T>
struct WeightGradients {
  const PackedCell<T>& cell;
  Recording<T>& tape;
  const WeightList<T>& d_weights;
  const Context& context;

  /// After this, accumulate() cannot fail in that workspace.
  void prepare(Workspace& workspace) const { for_each_pair(workspace, /*accumulates=*/false); }
  void accumulate(Workspace& workspace) const { for_each_pair(workspace, /*accumulates=*/true); }

 private:
  TRAINKERN_DETAIL_NOINLINE void for_each_pair(Workspace& workspace, bool accumulates) const {
    if (tape.visits.size() == 0 || d_weights.empty()) return;
    for (Index i = 0; i < cell.plan.product_count(); ++i) {
      if (place_in_sum(i) % 2 == 1) continue;  // it was the partner of an earlier one
      const Index partner = next_in_sum(i);
      std::array matrices{gradient_of(i), gradient_of(partner < 0 ? i : partner)};
      const std::span all = std::span(matrices).first(partner < 0 ? 1 : 2);

      // Those that skip by sample come last.
      const auto by_sample = [&](std::size_t k) { return all[k].skipping == Skipping::by_sample; };
      if (all.size() == 2 && by_sample(0) && !by_sample(1)) std::swap(all[0], all[1]);
      std::size_t by_batch = 0;
      while (by_batch < all.size() && !by_sample(by_batch)) ++by_batch;
      if (by_batch > 0) run(BatchGradients<T>{cell, tape, all.first(by_batch), context}, workspace, accumulates);
      if (by_batch < all.size())
        run(SampleGradients<T>{cell, tape, all.subspan(by_batch), context}, workspace, accumulates);
    }
  }

  template <class Gradients>
  static void run(Gradients gradients, Workspace& workspace, bool accumulates) {
    Arena::allocate(workspace, [&](Arena& arena) { gradients.allocate(arena); });
    if (accumulates) gradients.accumulate();
  }

  /// Threads share out the columns of both, so a matrix that serves both must give them the same columns.
  [[nodiscard]] bool share_a_sum(Index i, Index k) const {
    const StepProduct &a = cell.plan.product(i), &b = cell.plan.product(k);
    const bool are_alike = a.gate_count == b.gate_count && a.units == b.units && a.first_column == b.first_column;
    return are_alike && a.sum(0).offset == b.sum(0).offset;
  }

  /// How many earlier products share product i's sum.
  [[nodiscard]] Index place_in_sum(Index i) const {
    Index earlier = 0;
    for (Index k = 0; k < i; ++k) earlier += share_a_sum(i, k) ? 1 : 0;
    return earlier;
  }

  /// The next product that shares product i's sum, or -1.
  [[nodiscard]] Index next_in_sum(Index i) const {
    for (Index k = i + 1; k < cell.plan.product_count(); ++k) {
      if (share_a_sum(i, k)) return k;
    }
    return -1;
  }

  [[nodiscard]] MatrixGradient<T> gradient_of(Index i) const {
    const StepProduct& product = cell.plan.product(i);
    const Masks masks = tape.masks().of(product.mask, product.gate_count);
    const MatrixView<T> d_bias = d_weights[product.bias];
    return {.product = &product,
            .d_weights = rows_in(d_weights[product.weight]).from(product.first_row, product.first_column),
            .d_bias = d_bias.given() ? d_bias.data() + product.first_of_bias : nullptr,
            .masks = masks,
            .skipping = cell.skipping(product, masks, tape.steps, tape.batch)};
  }
};

}  // namespace trainkern::detail
