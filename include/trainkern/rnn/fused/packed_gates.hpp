#pragma once

#include <algorithm>

#include "trainkern/core/views.hpp"
#include "trainkern/simd/flush_subnormals.hpp"
#include "trainkern/simd/product.hpp"

namespace trainkern::detail {

/// The gates' column blocks of a weight matrix, or their transposes, each packed as the right operand of a
/// product.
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
    blocks_ = ceil_div(depth_, shape_.depth);
    block_cols_ = block_cols<float>(shape_.depth, tiling_);
    data_.resize_for_overwrite(gates * blocks_ * shape_.size());
  }

  void pack(int gate, MatrixView<const float> weights, Isa isa) {
    const Rows<const float> from{weights.data() + gate * units_, weights.row_stride()};
    for (Index i = 0; i < blocks_; ++i) {
      const Index k = i * shape_.depth;
      dispatch(isa, [&](auto target) {
        pack_right(target, transposed_ ? from[0] + k : from[k], from.stride, transposed_,
                   block(data_.data(), gate, i));
      });
    }
  }

  /// out = a * gate, or out += that. The rows of out have room for whole vectors, and what lies beyond is
  /// garbage.
  void multiply(int gate, Rows<const float> a, Index rows, Rows<float> out, bool accumulate,
                const Context& context) const {
    const Index cols = round_up(shape_.count, tiling_.lanes);
    // With fewer rows than a tile, the time goes to fetching the weights.
    const Index work = std::max(rows, tiling_.rows) * depth_ * cols;
    const Index tasks = std::min(task_count(context, work, product_task_size), ceil_div(cols, tiling_.cols));
    if (tasks == 1) return multiply_columns(gate, a, rows, {0, cols}, out, accumulate, context.isa);
    run_tasks(context, tasks, [&](Index i) {
      const FlushSubnormals flush;
      multiply_columns(gate, a, rows, split(cols, tasks, i, tiling_.cols), out, accumulate, context.isa);
    });
  }

 private:
  template <class T>
  Panels<T> block(T* data, int gate, Index i) const {
    return {data + (gate * blocks_ + i) * shape_.size(), std::min(shape_.depth, depth_ - i * shape_.depth),
            shape_.count, shape_.width};
  }

  void multiply_columns(int gate, Rows<const float> a, Index rows, Range cols, Rows<float> out,
                        bool accumulate, Isa isa) const {
    for (Index i = 0; i < blocks_; ++i) {
      const Panels<const float> panels = block(data_.data(), gate, i);
      for (Index c = cols.begin; c < cols.end; c += block_cols_) {
        const Panels<const float> b = panels.part({c, std::min(cols.end, c + block_cols_)});
        const BlockProduct<float> product{a.from(0, i * shape_.depth),
                                          false,
                                          rows,
                                          b,
                                          out.from(0, c),
                                          accumulate || i > 0,
                                          b.data + b.size()};
        dispatch(isa, [&](auto target) { multiply_block(target, product); });
      }
    }
  }

  Buffer<float> data_;  // by gate, then by block of depth: the order in which a step reads it
  Tiling tiling_;
  Panels<float> shape_;  // of a whole block
  Index units_ = 0, depth_ = 0, blocks_ = 0, block_cols_ = 0;
  bool transposed_ = false;
};

}  // namespace trainkern::detail
