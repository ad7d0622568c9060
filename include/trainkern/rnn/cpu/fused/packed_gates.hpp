#pragma once

#include <algorithm>

#include "trainkern/matmul/cpu/packed_layout.hpp"
#include "trainkern/rnn/cpu/fused/operands.hpp"
#include "trainkern/rnn/layout.hpp"
#include "trainkern/simd/flush_subnormals.hpp"

namespace trainkern::detail {

/// out = a * the gate's weights, or out += that. The rows of out have room for whole vectors, which get garbage.
struct GateProduct {
  Rows<const float> a = {};
  Rows<float> out = {};
  bool accumulate = false;
};

/// The right operands of some gates, packed alike and one after the other, which is how a step reads them.
///
/// Gates are multiplied one by one, since each may see its operand through a mask of its own.
template <class T>
struct GatePanels {
  const PackedLayout<T>& layout;
  const T* data;
  int first_gate;
  BlockKernel<T> kernel;

  [[nodiscard]] const T* gate(int g) const { return data + (g - first_gate) * layout.size(); }

  /// Does product_of(g), which has so many rows, for each of the gates in order. Threads share out the columns.
  template <class ProductOf>
  void multiply(Gates gates, Index rows, const Context& context, const ProductOf& product_of) const {
    const auto multiply_all = [&](Range cols) {
      for (int g = gates.begin; g < gates.end; ++g) multiply_columns(g, product_of(g), rows, cols);
    };
    const Index tasks = column_tasks(gates.size(), rows, context);
    if (tasks == 1) return multiply_all({0, layout.padded_cols()});
    share_columns(tasks, context, multiply_all);
  }

  [[nodiscard]] Index column_tasks(Index gates, Index rows, const Context& context) const {
    // With few rows, the time goes to fetching the weights.
    constexpr Index fetch_in_rows = 12;
    const Index work = gates * std::max(rows, fetch_in_rows) * layout.depth() * layout.cols();
    const Index tasks = task_count(context, work, product_task_size);
    return tasks == 1 ? 1 : std::min(tasks, ceil_div(layout.cols(), layout.tiling().cols));
  }

  template <class Work>
  void share_columns(Index tasks, const Context& context, const Work& work) const {
    const Sharing sharing{.size = layout.padded_cols(), .tasks = tasks, .grain = layout.tiling().cols};
    for_each_share(context, sharing, [&](Range cols) {
      const FlushSubnormals flush;
      work(cols);
    });
  }

 private:
  TRAINKERN_DETAIL_NOINLINE void multiply_columns(int g, const GateProduct& product, Index rows, Range cols) const {
    const auto& [a, out, accumulate] = product;
    layout.multiply({.a = a, .rows = rows, .out = out, .accumulate = accumulate}, gate(g), cols, kernel);
    if (layout.depth() > 0 || accumulate) return;
    for (Index r = 0; r < rows; ++r) std::fill_n(out[r] + cols.begin, cols.size(), T{0});
  }
};

/// The gates' column blocks of a weight matrix, or their transposes, each packed as the right operand of a product.
template <class T>
class PackedGates {
 public:
  enum class Form { plain, transposed };

  explicit PackedGates(Form form) : transposed_(form == Form::transposed) {}

  /// Makes room for a matrix with that many rows.
  TRAINKERN_DETAIL_NOINLINE void reserve(const Layout& layout, Index rows, const OperandFormat& format, Isa isa) {
    units_ = layout.units;
    rows_ = rows;
    format_ = format;
    packed_ = layout_for(rows, isa);
    data_.resize_for_overwrite(layout.gate_count * packed_.size());
  }

  /// For the instruction set that room was made for.
  void pack(int gate, MatrixView<const T> weights) {
    const Rows<const T> from = rows_in(weights).from(0, gate * units_);
    format_.pack_weights(packed_, from, transposed_ ? units_ : rows_, transposed_,
                         data_.data() + gate * packed_.size());
  }

  [[nodiscard]] GatePanels<T> panels() const {
    return {.layout = packed_, .data = data_.data(), .first_gate = 0, .kernel = format_.multiply};
  }

  /// That of a gate, if the matrix had so many rows.
  [[nodiscard]] PackedLayout<T> layout_for(Index rows, Isa isa) const {
    if (transposed_) return {format_.words(units_), rows, isa};
    return {format_.words(rows), units_, isa};
  }

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] bool transposed() const { return transposed_; }
  [[nodiscard]] const OperandFormat& format() const { return format_; }

 private:
  Buffer<T> data_;
  PackedLayout<T> packed_;
  OperandFormat format_;
  Index units_ = 0, rows_ = 0;
  bool transposed_;
};

}  // namespace trainkern::detail
