#pragma once

// What a method of multiplying provides. Callers go through Multiplier, in multiplier.hpp.

#include "trainkern/matmul/cpu/tiles.hpp"
#include "trainkern/simd/amx.hpp"

namespace trainkern {

/// How a CPU does a matrix product.
enum class ProductMethod {
  float_vectors,  ///< Multiply-adds in the matrices' own type.
  bf16_pairs,     ///< AVX-512 BF16, which multiplies two terms in each lane.
  bf16_tiles      ///< Intel's matrix unit, AMX.
};

namespace detail {

/// Part of a matrix as an operand: `count` rows of a left one, or columns of a right one, of `terms` terms each.
template <class T>
struct Operand {
  Rows<const T> elements = {};
  Index count = 0, terms = 0;
  bool transposed = false;  // then a row of `elements` is a column of the operand
};

template <class T>
struct ProductKernels {
  ProductMethod method = ProductMethod::float_vectors;
  Index terms_per_word = 1;
  Index strip_rows = 0;  // the rows that are multiplied together; 0 means those of the Tiling
  Index speed = 1;       // roughly, as a multiple of that of float vectors
  BlockKernel<T> multiply = nullptr;
  void (*pack_right)(Isa, const Operand<T>&, const Panels<T>&) = nullptr;
  void (*pack_left)(Isa, const Operand<T>&, Rows<T> words) = nullptr;  // null if terms are words as they lie
  void (*set_up_thread)(TileConfig& found) = nullptr;                  // null if there is nothing to set up
  void (*restore_thread)(const TileConfig& found) = nullptr;
};

}  // namespace detail
}  // namespace trainkern
