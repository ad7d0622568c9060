#pragma once

#include <algorithm>

#include "trainkern/core/views.hpp"
#include "trainkern/matmul/cpu/tiles.hpp"
#include "trainkern/simd/flush_subnormals.hpp"

namespace trainkern::detail {

/// The gates' column blocks of a weight matrix, or their transposes, each packed as the right operand of a product.
///
/// Gates are multiplied one by one, since each may see its operand through a mask of its own.
class PackedGates {
 public:
  void reserve(int gates, Index rows, Index units, bool transposed, Isa isa) {
    tiling_ = Tiling::of<float>(isa);
    transposed_ = transposed;
    units_ = units;
    depth_ = transposed ? units : rows;
    shape_ = {nullptr, block_depth(depth_), transposed ? rows : units, tiling_.cols};
    cols_ = round_up(shape_.count, tiling_.lanes);
    blocks_ = ceil_div(depth_, shape_.depth);
    block_size_ = shape_.size();
    block_cols_ = block_cols<float>(shape_.depth, tiling_);
    data_.resize_for_overwrite(gates * blocks_ * block_size_);
  }

  void pack(int gate, MatrixView<const float> weights, Isa isa) {
    const Rows<const float> from{weights.data() + gate * units_, weights.row_stride()};
    for (Index i = 0; i < blocks_; ++i) {
      const Index k = i * shape_.depth;
      dispatch(isa, [&](auto target) {
        pack_right(target, transposed_ ? from[0] + k : from[k], from.stride, transposed_, block(data_.data(), gate, i));
      });
    }
  }

  /// One gate's out = a * gate, or out += that. The rows of out have room for whole vectors, which get garbage.
  struct Product {
    Rows<const float> a;
    Rows<float> out;
    bool accumulate = false;
  };

  /// Computes product_of(g) for each of the gates, in order. Threads share out the columns.
  template <class ProductOf>
  void multiply(Range gates, Index rows, const Context& context, ProductOf product_of) const {
    const auto run = [&](Range cols) {
      for (auto g = static_cast<int>(gates.begin); g < gates.end; ++g)
        multiply_columns(g, product_of(g), rows, cols, context.isa);
    };
    const Index tasks = column_tasks(gates.size(), rows, context);
    if (tasks == 1) return run({0, cols_});
    run_tasks(context, tasks, [&](Index i) {
      const FlushSubnormals flush;
      run(split(cols_, tasks, i, tiling_.cols));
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
  template <class T>
  Panels<T> block(T* data, int gate, Index i) const {
    return {data + (gate * blocks_ + i) * block_size_, std::min(shape_.depth, depth_ - i * shape_.depth), shape_.count,
            shape_.width};
  }

  void multiply_columns(int gate, const Product& product, Index rows, Range cols, Isa isa) const {
    BlockProduct<float> job{.rows = rows};
    for (Index i = 0; i < blocks_; ++i) {
      const Panels<const float> panels = block(data_.data(), gate, i);
      job.a = product.a.from(0, i * shape_.depth);
      job.accumulate = product.accumulate || i > 0;
      for (Index c = cols.begin; c < cols.end; c += block_cols_) {
        job.b = panels.part({c, std::min(cols.end, c + block_cols_)});
        job.out = product.out.from(0, c);
        job.next_b = rows > tiling_.rows ? job.b.data + job.b.size() : nullptr;
        dispatch(isa, [&](auto target) { multiply_block(target, job); });
      }
    }
  }

  Buffer<float> data_;  // by gate, then by block of depth: the order in which a step reads it
  Tiling tiling_;
  Panels<float> shape_;  // of a whole block
  Index units_ = 0, depth_ = 0, cols_ = 0, blocks_ = 0, block_size_ = 0, block_cols_ = 0;
  bool transposed_ = false;
};

}  // namespace trainkern::detail
