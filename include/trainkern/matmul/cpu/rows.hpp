#pragma once

#include <concepts>

#include "trainkern/core/views.hpp"

namespace trainkern::detail {

/// A pointer and a row stride: a matrix without a shape or checks.
template <class T>
struct Rows {
  T* data = nullptr;
  Index stride = 0;

  T* operator[](Index r) const { return data + r * stride; }
  /// The rows from r on, without their first c elements.
  [[nodiscard]] Rows from(Index r, Index c = 0) const { return {data + r * stride + c, stride}; }
  template <std::same_as<const T> Const>
  operator Rows<Const>() const {
    return {data, stride};
  }
};

template <class T>
Rows<T> rows_in(const MatrixView<T>& matrix) {
  return {.data = matrix.data(), .stride = matrix.row_stride()};
}

}  // namespace trainkern::detail
