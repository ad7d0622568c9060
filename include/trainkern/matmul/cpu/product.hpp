#pragma once

// A product whose arguments are checked, and the work that callers fuse into it.

#include "trainkern/matmul/cpu/tiles.hpp"

namespace trainkern::detail {

/// Work on each patch of a product's output, once its sums are complete and while it is in the cache. Threads call it
/// side by side, and how they cut the output must not change its results.
template <class T>
class Epilogue {
 public:
  /// A bias that is not null is still to be added. It starts at column 0.
  virtual void run(Isa isa, const T* bias, Range rows, Range cols) const = 0;

 protected:
  ~Epilogue() = default;
};

/// Work on each block of b, in a BlockedProduct or a SparseProduct, while the block is in the cache.
///
/// Each element is in exactly one call. The ranges of terms depend on the shape alone, and come in ascending order for
/// each column.
class BlockReader {
 public:
  virtual void read(Isa isa, Range terms, Range cols) const = 0;

 protected:
  ~BlockReader() = default;
};

/// out = a * b + bias, added to the old out if it accumulates, and then the epilogue.
template <class T>
struct Product {
  MatrixView<const T> a = {}, b = {};
  const T* packed_b = nullptr;  // in place of b, as PackedLayout has it
  const ProductKernels<T>* packed_by = nullptr;
  MatrixView<T> out = {};
  bool transpose_a = false, transpose_b = false, accumulate = false;
  const T* bias = nullptr;
  const Epilogue<T>* epilogue = nullptr;
  const BlockReader* b_reader = nullptr;

  [[nodiscard]] Index depth() const { return transpose_a ? a.rows() : a.cols(); }
  [[nodiscard]] bool needs_finish() const { return bias != nullptr || epilogue != nullptr; }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/product.inl"
#include "trainkern/simd/for_each_isa.inl"
