#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "trainkern/matmul/cpu/packed_layout.hpp"
#include "trainkern/rnn/layout.hpp"
#include "trainkern/simd/flush_subnormals.hpp"

namespace trainkern::detail {

/// out = a * the gate's weights, or out += that. The rows of out have room for whole vectors, which get garbage.
struct GateProduct {
  Rows<const float> a = {};
  Rows<float> out = {};
  bool accumulate = false;
};

/// A product for each of some gates, to be done in order.
struct GateProducts {
  Gates gates;
  Index rows = 0;
  std::array<GateProduct, max_gates> by_gate = {};

  GateProduct& operator[](int g) { return by_gate[static_cast<std::size_t>(g)]; }
  const GateProduct& operator[](int g) const { return by_gate[static_cast<std::size_t>(g)]; }
};

/// The gates' column blocks of a weight matrix, or their transposes, each packed as the right operand of a product.
///
/// Gates are multiplied one by one, since each may see its operand through a mask of its own.
template <class T>
class PackedGates {
 public:
  enum class Form { plain, transposed };

  explicit PackedGates(Form form) : transposed_(form == Form::transposed) {}

  /// Makes room for a matrix with that many rows.
  TRAINKERN_DETAIL_NOINLINE void reserve(const Layout& layout, Index rows, Isa isa) {
    units_ = layout.units;
    packed_ = transposed_ ? PackedLayout<T>(units_, rows, isa) : PackedLayout<T>(rows, units_, isa);
    cols_ = round_up(packed_.cols(), packed_.tiling().lanes);
    data_.resize_for_overwrite(layout.gate_count * packed_.size());
  }

  /// For the instruction set that room was made for.
  void pack(int gate, MatrixView<const T> weights) {
    const Rows<const T> from = rows_in(weights).from(0, gate * units_);
    packed_.pack(from, transposed_, {0, packed_.cols()}, data_.data() + gate * packed_.size());
  }

  /// Threads share out the columns.
  TRAINKERN_DETAIL_NOINLINE void multiply(const GateProducts& products, const Context& context) const {
    const Index tasks = column_tasks(products.gates.end - products.gates.begin, products.rows, context);
    if (tasks == 1) return multiply_columns(products, {0, cols_});
    for_each_share(context, {.size = cols_, .tasks = tasks, .grain = packed_.tiling().cols}, [&](Range cols) {
      const FlushSubnormals flush;
      multiply_columns(products, cols);
    });
  }

  [[nodiscard]] Index column_tasks(Index gates, Index rows, const Context& context) const {
    // With few rows, the time goes to fetching the weights.
    constexpr Index fetch_in_rows = 12;
    const Index work = gates * std::max(rows, fetch_in_rows) * packed_.depth() * cols_;
    const Index tasks = task_count(context, work, product_task_size);
    return tasks == 1 ? 1 : std::min(tasks, ceil_div(cols_, packed_.tiling().cols));
  }

 private:
  void multiply_columns(const GateProducts& products, Range cols) const {
    for (int g = products.gates.begin; g < products.gates.end; ++g) {
      const auto& [a, out, accumulate] = products[g];
      packed_.multiply({.a = a, .rows = products.rows, .out = out, .accumulate = accumulate},
                       data_.data() + g * packed_.size(), cols);
    }
  }

  Buffer<T> data_;  // by gate: the order in which a step reads it
  PackedLayout<T> packed_;
  Index units_ = 0, cols_ = 0;
  bool transposed_;
};

}  // namespace trainkern::detail
