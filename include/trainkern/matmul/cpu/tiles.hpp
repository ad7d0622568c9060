#pragma once

// The matrix product of one packed block, which matmul and the recurrent cells are built from.

#include "trainkern/matmul/cpu/panels.hpp"

namespace trainkern::detail {

/// The number of multiply-adds that repays waking a thread.
inline constexpr Index product_task_size = Index{1} << 20;

/// Rows of elements that are known to be there.
template <class T>
struct Rows {
  T* data = nullptr;
  Index stride = 0;

  T* operator[](Index r) const { return data + r * stride; }
  /// The rows from r on, without their first c elements.
  [[nodiscard]] Rows from(Index r, Index c = 0) const { return {data + r * stride + c, stride}; }
  operator Rows<const T>() const { return {data, stride}; }
};

/// out = a * b, or out += a * b.
///
/// A few rows of a stay in the first-level cache while b streams past them from the second, so a needs no packing
/// unless it is transposed. Each element of out is one sum in order of depth, whatever tile it falls in.
template <class T>
struct BlockProduct {
  Rows<const T> a = {};  // or, if a_is_packed, panels and their stride
  bool a_is_packed = false;
  Index rows = 0;
  Panels<const T> b = {};
  Rows<T> out = {};
  bool accumulate = false;
  const T* next_b = nullptr;  // if set, a block as large as b to prefetch
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/tiles.inl"
#include "trainkern/simd/for_each_isa.inl"
