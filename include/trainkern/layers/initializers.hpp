#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "trainkern/core/seed_generator.hpp"
#include "trainkern/matmul/cpu/packed_layout.hpp"
#include "trainkern/module/parameter.hpp"

namespace trainkern {
namespace detail {

/// Sets element i of a matrix, counted along its rows, to value(Philox block i of the key).
template <class T, class Value>
void fill_random(MatrixView<T> matrix, RandomKey key, Value value) {
  for (Index r = 0; r < matrix.rows(); ++r) {
    for (Index c = 0; c < matrix.cols(); ++c) {
      const auto block = static_cast<std::uint64_t>(r * matrix.cols() + c);
      matrix(r, c) = static_cast<T>(static_cast<Compute<T>>(value(philox(key.seed, key.stream, block))));
    }
  }
}

/// out = a * b^T if transposed, and otherwise out += a * b.
///
/// It packs b however few rows a has, since another order of sums would change the weights that a seed gives. The cells
/// use the same product, so a program with a recurrent layer compiles no further one for its initialiser.
template <class T>
TRAINKERN_DETAIL_COLD void multiply_packed(Rows<const T> a, MatrixView<const T> b, bool transposed, MatrixView<T> out,
                                           Buffer<T>& packed) {
  const PackedLayout<T> layout(transposed ? b.cols() : b.rows(), out.cols(), best_isa());
  packed.resize_for_overwrite(layout.size());
  layout.pack(rows_in(b), transposed, {0, out.cols()}, packed.data());
  layout.for_each_part(packed.data(), {0, out.cols()}, [&](Range terms, Range cols, const Panels<const T>& panels) {
    block_kernel<T>(layout.isa(), {.a = a.from(0, terms.begin),
                                   .rows = out.rows(),
                                   .b = panels,
                                   .out = rows_in(out).from(0, cols.begin),
                                   .accumulate = !transposed || terms.begin > 0,
                                   .prefetch_a = true});
  });
}

/// Gram-Schmidt on the rows, by halves, so that nearly all the work is in matrix products.
template <class T>
TRAINKERN_DETAIL_COLD void orthonormalize(MatrixView<T> rows, Buffer<T>& scratch, Buffer<T>& packed) {
  if (rows.rows() == 1) {
    double square = 0;
    for (const double value : rows.row(0)) square += value * value;
    for (T& value : rows.row(0)) value = static_cast<T>(value / std::sqrt(square));
    return;
  }
  const Index half = rows.rows() / 2;
  const MatrixView<T> top(rows.data(), half, rows.cols());
  const MatrixView<T> bottom(row_data(rows, half), rows.rows() - half, rows.cols());
  orthonormalize(top, scratch, packed);

  scratch.resize_for_overwrite(bottom.rows() * half);
  const MatrixView<T> along_top(scratch.data(), bottom.rows(), half);
  multiply_packed<T>(rows_in(bottom), top, true, along_top, packed);
  for (Index i = 0; i < scratch.size(); ++i) scratch[i] = -scratch[i];
  multiply_packed<T>(rows_in(along_top), top, false, bottom, packed);
  orthonormalize(bottom, scratch, packed);
}

template <class T>
void fill_orthogonal(MatrixView<T> value, RandomKey key) {
  using C = Compute<T>;
  const Index rows = value.rows(), cols = value.cols();
  if (rows == 0 || cols == 0) return;

  Buffer<C> memory(rows * cols), scratch, packed;
  const MatrixView<C> wide(memory.data(), std::min(rows, cols), std::max(rows, cols));
  fill_random(wide, key, [](auto words) {  // Box-Muller
    return std::sqrt(-2 * std::log(1 - unit_interval(words[0]))) *
           std::cos(2 * std::numbers::pi * unit_interval(words[1]));
  });
  // The second pass removes what cancellation left in the first.
  for (int pass = 0; pass < 2; ++pass) orthonormalize(wide, scratch, packed);

  for (Index r = 0; r < rows; ++r) {
    for (Index c = 0; c < cols; ++c) value(r, c) = static_cast<T>(rows <= cols ? wide(r, c) : wide(c, r));
  }
}

inline void check_key(std::string_view function, RandomKey key) {
  if (key == RandomKey{}) fail(function, "a key is needed: take one from SeedGenerator::next()");
}

}  // namespace detail

/// Draws a parameter uniformly within +-sqrt(6 / (rows + cols)). Throws Error if key is RandomKey{}.
template <class T>
void glorot_uniform(Parameter<T>& parameter, RandomKey key) {
  detail::check_key("glorot_uniform", key);
  const auto edit = parameter.edit();
  const MatrixView<T> value = edit.view();
  const double limit = std::sqrt(6 / static_cast<double>(value.rows() + value.cols()));
  detail::fill_random(value, key, [&](auto words) { return limit * (2 * detail::unit_interval(words[0]) - 1); });
}

/// Draws a parameter with orthonormal rows, or columns if it has fewer of those. Throws Error if key is RandomKey{}.
template <class T>
void orthogonal(Parameter<T>& parameter, RandomKey key) {
  detail::check_key("orthogonal", key);
  const auto edit = parameter.edit();
  detail::fill_orthogonal(edit.view(), key);
}

TRAINKERN_DETAIL_PRECOMPILED(void glorot_uniform(Parameter<float>&, RandomKey));
TRAINKERN_DETAIL_PRECOMPILED(void orthogonal(Parameter<float>&, RandomKey));

}  // namespace trainkern
