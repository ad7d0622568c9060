#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "trainkern/core/elements.hpp"
#include "trainkern/rnn/cpu/products/packed_gates.hpp"
#include "trainkern/rnn/cpu/products/skipping.hpp"
#include "trainkern/rnn/weight_list.hpp"

namespace trainkern::detail {

/// The weights of one StepProduct, for the forward and for the backward pass.
template <class T>
struct PackedProduct {
  PackedGates<T> plain{PackedGates<T>::Form::plain}, transposed{PackedGates<T>::Form::transposed};
};

template <class T>
struct EquationKernels {
  EquationKernel<T> forward = nullptr, backward = nullptr;
};

/// A cell as the time loops run it: its plan, its equations, and its weights, packed for one multiplier.
template <class T>
struct PackedCell {
  const CellShape* shape = nullptr;  // null while it has no plan
  RnnOptions options;
  Plan plan;
  EquationKernels<T> equations;
  Multiplier<T> multiplier;
  bool always_skips = false;  // for tests: skips dropped terms even where that is slower

  std::vector<PackedProduct<T>> products;
  Buffer<T> constants;
  Index work_per_record = 0;  // the multiply-adds of one valid step of one sample
  Index tile_rows = 0;
  Index max_operand_width = 0;  // among its products

  /// Allocates the packed weights. Call it once, after setting the members above `products`.
  TRAINKERN_DETAIL_COLD void make_room() {
    for (const StepProduct& product : plan.products) {
      PackedProduct<T>& packed = products.emplace_back();
      packed.plain.reserve(product, multiplier);
      packed.transposed.reserve(product, multiplier);
      work_per_record += product.depth * product.gate_count * packed.plain.panels().layout.padded_cols();
      max_operand_width = std::max(max_operand_width, product.depth);
    }
    tile_rows = tile_rows_for<T>(plan);
    constants.resize_for_overwrite(plan.constants_size);
  }

  /// Copies the weights into the memory from make_room(). It cannot fail.
  TRAINKERN_DETAIL_NOINLINE void pack(const WeightList<const T>& weights, const Context& context) {
    constants.zero();
    for (const NumberRow& row : plan.numbers)
      fill_elements(&constants[row.offset], row.size, static_cast<T>(row.value));
    for (const VectorPart& part : plan.vectors) {
      const MatrixView<const T> vector = weights[part.weight];
      if (vector.given()) add_elements(&constants[part.offset], vector.data() + part.first, part.size);
    }

    constexpr Index min_weights = Index{1} << 16;
    const Index tasks = tasks_for_work(context, work_per_record, min_weights);
    run_tasks(context, tasks, [&](Index task) {
      // The share rotates by gate, so that gates with fewer panels than tasks do not all go to the same tasks.
      Index turn = task;
      for (Index i = 0; i < plan.product_count(); ++i) {
        const StepProduct& product = plan.product(i);
        const Rows<const T> part = rows_in(weights[product.weight]).from(product.first_row, product.first_column);
        PackedProduct<T>& packed = products[static_cast<std::size_t>(i)];
        for (int g = 0; g < product.gate_count; ++g, turn += ceil_div(tasks, max_gates)) {
          packed.plain.pack(g, part, tasks, turn % tasks);
          packed.transposed.pack(g, part, tasks, turn % tasks);
        }
      }
    });
  }

  [[nodiscard]] const PackedProduct<T>& weights_of(Index product) const {
    return products[static_cast<std::size_t>(product)];
  }

  [[nodiscard]] Index record_stride() const { return spread_stride<T>(plan.record_size); }

  /// If so, the products need not prefetch the weights, and prefetch the tape instead.
  [[nodiscard]] bool weights_stay_cached() const { return work_per_record * size_of<T> <= level2_bytes(); }

  /// `masks` are the product's own.
  [[nodiscard]] Skipping skipping(const StepProduct& product, Masks masks, Index steps, Index batch) const {
    const MaskedProducts all{.masks = masks,
                             .steps = steps,
                             .batch = batch,
                             .columns = gates_per_mask(product.all_gates(), masks) * product.units,
                             .paired = multiplier.terms_per_word() > 1};
    return always_skips ? all.possible_skipping() : all.best_skipping();
  }

  /// A hand-fused cell has none in its input stage.
  [[nodiscard]] static bool has_equations(const PlanStage& stage, Pass pass) {
    return stage.fused_id >= 0 || !(pass == Pass::forward ? stage.forward : stage.backward).empty();
  }
};

}  // namespace trainkern::detail
