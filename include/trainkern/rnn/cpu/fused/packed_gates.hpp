#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "trainkern/core/views.hpp"
#include "trainkern/matmul/cpu/tiles.hpp"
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
    tiling_ = Tiling::of<T>(isa);
    units_ = layout.units;
    depth_ = transposed_ ? units_ : rows;
    shape_ = {.depth = block_depth(depth_), .count = transposed_ ? rows : units_, .width = tiling_.cols};
    cols_ = round_up(shape_.count, tiling_.lanes);
    blocks_ = ceil_div(depth_, shape_.depth);
    block_size_ = shape_.size();
    block_cols_ = block_cols<T>(shape_.depth, tiling_);
    data_.resize_for_overwrite(layout.gate_count * blocks_ * block_size_);
  }

  TRAINKERN_DETAIL_NOINLINE void pack(int gate, MatrixView<const T> weights, Isa isa) {
    const Rows<const T> from{.data = weights.data() + gate * units_, .stride = weights.row_stride()};
    for (Index i = 0; i < blocks_; ++i) {
      const Index k = i * shape_.depth;
      const T* const corner = transposed_ ? from[0] + k : from[k];
      const Panels<T> panels = block(data_.data(), gate, i);
      dispatch(isa, [&](auto target) { pack_right(target, corner, from.stride, transposed_, panels); });
    }
  }

  /// Threads share out the columns.
  TRAINKERN_DETAIL_NOINLINE void multiply(const GateProducts& products, const Context& context) const {
    const Index tasks = column_tasks(products.gates.end - products.gates.begin, products.rows, context);
    if (tasks == 1) return multiply_columns(products, {0, cols_}, context.isa);
    for_each_share(context, {.size = cols_, .tasks = tasks, .grain = tiling_.cols}, [&](Range cols) {
      const FlushSubnormals flush;
      multiply_columns(products, cols, context.isa);
    });
  }

  [[nodiscard]] Index column_tasks(Index gates, Index rows, const Context& context) const {
    // With few rows, the time goes to fetching the weights.
    constexpr Index fetch_in_rows = 12;
    const Index work = gates * std::max(rows, fetch_in_rows) * depth_ * cols_;
    const Index tasks = task_count(context, work, product_task_size);
    return tasks == 1 ? 1 : std::min(tasks, ceil_div(cols_, tiling_.cols));
  }

 private:
  template <class Element>
  Panels<Element> block(Element* data, int gate, Index i) const {
    return {.data = data + (gate * blocks_ + i) * block_size_,
            .depth = std::min(shape_.depth, depth_ - i * shape_.depth),
            .count = shape_.count,
            .width = shape_.width};
  }

  void multiply_columns(const GateProducts& products, Range cols, Isa isa) const {
    BlockProduct<T> job{.rows = products.rows};
    const bool prefetches = products.rows > tiling_.rows;
    for (int g = products.gates.begin; g < products.gates.end; ++g) {
      const GateProduct& product = products[g];
      for (Index i = 0; i < blocks_; ++i) {
        const Panels<const T> panels = block(data_.data(), g, i);
        job.a = product.a.from(0, i * shape_.depth);
        job.accumulate = product.accumulate || i > 0;
        for (Index c = cols.begin; c < cols.end; c += block_cols_) {
          job.b = panels.part({c, std::min(cols.end, c + block_cols_)});
          job.out = product.out.from(0, c);
          job.next_b = prefetches ? job.b.data + job.b.size() : nullptr;
          dispatch(isa, [&](auto target) { multiply_block(target, job); });
        }
      }
    }
  }

  Buffer<T> data_;  // by gate, then by block of depth: the order in which a step reads it
  Tiling tiling_;
  Panels<T> shape_;  // of a whole block
  Index units_ = 0, depth_ = 0, cols_ = 0, blocks_ = 0, block_size_ = 0, block_cols_ = 0;
  bool transposed_;
};

}  // namespace trainkern::detail
