#pragma once

// The operands of products. Their type is chosen at run time, so that one kernel serves every precision.

#include <cstddef>
#include <type_traits>

#include "trainkern/simd/cuda/fragment.hpp"

namespace trainkern::detail::gpu {

/// cuBLAS multiplies the two 16-bit formats on the tensor cores.
enum class Format { f32, f16, bf16 };

template <class T>
inline constexpr Format format_of = !SixteenBit<T>                   ? Format::f32
                                    : std::is_same_v<T, Eigen::half> ? Format::f16
                                                                     : Format::bf16;

/// The format for the products of a call whose data is T.
///
/// By default only bf16 data is rounded, since it has the range of float. In half, small gradients would become zero.
template <class T>
Format format_for(Call& call) {
  const Precision precision = call.context.precision;
  const bool rounds_by_default = format_of<T> == Format::bf16;
  if (precision == Precision::full || (precision == Precision::inherit && !rounds_by_default)) return Format::f32;
  if (format_of<T> == Format::f16) return Format::f16;
  const bool has_bf16_cores = call.attribute(cudaDevAttrComputeCapabilityMajor) >= 8;
  return has_bf16_cores ? Format::bf16 : Format::f32;
}

/// A view of a matrix in any Format. What is written to it is rounded to nearest.
struct OperandMatrix {
  Format format = Format::f32;
  std::byte* data = nullptr;
  Index rows = 0, cols = 0, row_stride = 0;

  /// One of const elements is only read.
  template <class T>
  static OperandMatrix of(const MatrixView<T>& view) {
    return {.format = format_of<Scalar<T>>,
            .data = reinterpret_cast<std::byte*>(const_cast<Scalar<T>*>(view.data())),
            .rows = view.rows(),
            .cols = view.cols(),
            .row_stride = view.row_stride()};
  }

  /// In an arena, as take_matrix.
  static OperandMatrix take(Arena& arena, Format format, Index rows, Index cols) {
    if (format == Format::f16) return of(take_matrix<Eigen::half>(arena, rows, cols));
    if (format == Format::bf16) return of(take_matrix<Eigen::bfloat16>(arena, rows, cols));
    return of(take_matrix<float>(arena, rows, cols));
  }

  [[nodiscard]] OperandMatrix block(Range some_rows, Range some_cols) const {
    const Index element_bytes = format == Format::f32 ? size_of<float> : size_of<Eigen::half>;
    OperandMatrix part = *this;
    if (data != nullptr) part.data += (some_rows.begin * row_stride + some_cols.begin) * element_bytes;
    part.rows = some_rows.size();
    part.cols = some_cols.size();
    return part;
  }

  __device__ void set(Index row, Index col, float value) const {
    with_address(row, col, [&](auto* element) { write(*element, value); });
  }
  __device__ void set(Place at, const Fragment& values) const {
    with_address(at.row, at.col, [&](auto* first) { store(first, at.count, values); });
  }
  __device__ Fragment operator()(Place at) const {
    Fragment values;
    with_address(at.row, at.col, [&](const auto* first) { values = load(first, at.count); });
    return values;
  }

 private:
  template <class Use>
  __device__ __forceinline__ void with_address(Index row, Index col, Use use) const {
    const Index offset = row * row_stride + col;
    if (format == Format::f32) {
      use(reinterpret_cast<float*>(data) + offset);
    } else if (format == Format::f16) {
      use(reinterpret_cast<Eigen::half*>(data) + offset);
    } else {
      use(reinterpret_cast<Eigen::bfloat16*>(data) + offset);
    }
  }
};

struct FillOperand {
  MatrixView<const float> from;
  OperandMatrix to;

  __device__ void operator()(Place at) const { to.set(at, load(from, at)); }
};

inline void fill_operand(Call& call, MatrixView<const float> from, const OperandMatrix& to) {
  for_fragments(call, from.rows(), from.cols(), FillOperand{.from = from, .to = to});
}

}  // namespace trainkern::detail::gpu
