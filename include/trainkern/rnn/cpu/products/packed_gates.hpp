#pragma once

#include <algorithm>

#include "trainkern/matmul/cpu/grid.hpp"
#include "trainkern/matmul/cpu/multiplier.hpp"
#include "trainkern/rnn/cpu/records.hpp"

namespace trainkern::detail {

/// out = a * the gate's weights, or out += that. a is in words. The rows of out have room for whole vectors, which get
/// garbage.
template <class T>
struct GateProduct {
  Rows<const T> a = {};
  Rows<T> out = {};
  bool accumulate = false;
  PrefetchRange<T> ahead = {};
};

/// The right operands of some gates, packed alike and one after the other, which is how a step reads them.
///
/// Gates are multiplied one by one, since each may see its operand through a mask of its own.
template <class T>
struct GatePanels {
  const PackedLayout<T>& layout;
  const T* data;
  int first_gate;
  const Multiplier<T>& multiplier;

  [[nodiscard]] const T* gate(int g) const { return data + (g - first_gate) * layout.size(); }

  /// Does product_of(g), which has so many rows, for each of the gates in order. Threads share out columns and rows.
  template <class ProductOf>
  void multiply(Gates gates, Index rows, const Context& context, const ProductOf& product_of) const {
    const auto multiply_all = [&](Range some_rows, Range cols) {
      for (int g = gates.begin; g < gates.end; ++g) multiply_part(g, product_of(g), some_rows, cols);
    };
    const Grid grid = context.executor == nullptr ? Grid{} : grid_for(gates.size(), rows, context);
    if (grid.parts() == 1) return multiply_all({0, rows}, {0, layout.padded_cols()});
    run_tasks(context, grid.parts(), [&](Index part) {
      const FlushSubnormals flush;
      const ProductScope scope(multiplier);
      multiply_all(grid.rows_of(part), grid.cols_of(part));
    });
  }

  /// How the context's threads share a product of so many gates and rows.
  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE Grid grid_for(Index gates, Index rows, const Context& context) const {
    // With few rows, the time goes to fetching the weights.
    constexpr Index fetch_in_rows = 12;
    const Index work = gates * std::max(rows, fetch_in_rows) * layout.depth() * layout.cols();
    const Index tasks = tasks_for_work(context, work, 2 * product_task_size);
    const Grid whole{.rows = rows,
                     .cols = layout.padded_cols(),
                     .row_grain = ceil_div(multiplier.strip_rows(), 2),
                     .col_grain = layout.tiling().cols};
    return tasks == 1 || rows == 0 ? whole : whole.cut_into(tasks);
  }

 private:
  TRAINKERN_DETAIL_NOINLINE void multiply_part(int g, const GateProduct<T>& product, Range rows, Range cols) const {
    const Rows<T> out = product.out.from(rows.begin);
    layout.multiply({.a = product.a.from(rows.begin),
                     .rows = rows.size(),
                     .out = out,
                     .accumulate = product.accumulate,
                     .next_b = product.ahead.data,
                     .next_size = product.ahead.size},
                    gate(g), cols, multiplier.kernel());
    if (layout.depth() > 0 || product.accumulate) return;
    for (Index r = 0; r < rows.size(); ++r) std::fill_n(out[r] + cols.begin, cols.size(), T{0});
  }
};

/// The gates of a product's weights, or their transposes, each packed as the right operand of a product.
template <class T>
class PackedGates {
 public:
  enum class Form { plain, transposed };

  explicit PackedGates(Form form) : transposed_(form == Form::transposed) {}

  TRAINKERN_DETAIL_NOINLINE void reserve(const StepProduct& product, const Multiplier<T>& multiplier) {
    gate_count_ = product.gate_count;
    units_ = product.units;
    rows_ = product.depth;
    multiplier_ = multiplier;
    packed_ = layout_for(rows_);
    data_.resize_for_overwrite(gate_count_ * packed_.size());
  }

  /// Packs part number `share` of a gate that is cut into `shares` parts. `weights` starts at the first gate.
  TRAINKERN_DETAIL_NOINLINE void pack(int gate, Rows<const T> weights, Index shares, Index share) {
    const Range cols = split(packed_.cols(), shares, share, packed_.tiling().cols);
    const Operand<T> operand{.elements = weights.from(0, gate * units_),
                             .count = packed_.cols(),
                             .terms = transposed_ ? units_ : rows_,
                             .transposed = transposed_};
    multiplier_.pack_right(operand, packed_, cols, data_.data() + gate * packed_.size());
  }

  [[nodiscard]] GatePanels<T> panels() const {
    return {.layout = packed_, .data = data_.data(), .first_gate = 0, .multiplier = multiplier_};
  }

  /// The layout that a gate would have if the matrix had `rows` rows.
  [[nodiscard]] PackedLayout<T> layout_for(Index rows) const {
    return transposed_ ? multiplier_.layout(units_, rows) : multiplier_.layout(rows, units_);
  }

  [[nodiscard]] Gates gates() const { return {0, gate_count_}; }
  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] bool transposed() const { return transposed_; }

 private:
  Buffer<T> data_;
  PackedLayout<T> packed_;
  Multiplier<T> multiplier_;
  int gate_count_ = 0;
  Index units_ = 0, rows_ = 0;
  bool transposed_;
};

}  // namespace trainkern::detail
