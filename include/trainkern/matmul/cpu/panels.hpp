#pragma once

// The packed form of a matrix product's operands.

#include <algorithm>
#include <cstring>

#include "trainkern/core/parallel.hpp"
#include "trainkern/matmul/cpu/transpose.hpp"
#include "trainkern/simd/cache.hpp"

namespace trainkern::detail {

/// A product sums at most this many terms in registers before it adds them to the output.
///
/// This sets the order of the sums, so it is the same on every CPU; the other block sizes follow the cache.
inline constexpr Index max_block_depth = 384;

/// The depth of the nearly equal blocks that a sum of `depth` terms is cut into.
constexpr Index block_depth(Index depth) { return depth == 0 ? 1 : ceil_div(depth, ceil_div(depth, max_block_depth)); }

/// A left operand is packed this many terms at a time, which fills whole cache lines of each panel.
inline constexpr Index left_pack_terms = 8;

/// The block of the output that an instruction set keeps in registers.
struct Tiling {
  Index rows = 0, cols = 0, lanes = 0;

  template <class T>
  static Tiling of(Isa isa) {
    return dispatch(isa, [](auto target) {
      const Index count = target.vector_bytes / size_of<T>;
      return Tiling{.rows = target.tile_rows, .cols = target.tile_vectors * count, .lanes = count};
    });
  }
};

/// One row of some panels.
template <class T>
struct PanelRow {
  T* data = nullptr;
  Index panel_stride = 0;
};

/// `depth` x `count` elements, cut into panels of `width` columns that each lie together, row after row.
///
/// The right operand is packed with the tile's columns as width, and a transposed left one with the tile's rows.
template <class T>
struct Panels {
  T* data = nullptr;
  Index depth = 0, count = 0, width = 0;

  /// From one panel to the next. Packing writes to all of them in turn, so they must not share cache sets.
  [[nodiscard]] Index stride() const { return spread_stride<T>(depth * width); }
  [[nodiscard]] Index size() const { return ceil_div(count, width) * stride(); }

  [[nodiscard]] PanelRow<T> row(Index k) const { return {.data = data + k * width, .panel_stride = stride()}; }

  /// The columns in a range that starts a panel.
  [[nodiscard]] Panels part(Range cols) const {
    const Index panel = cols.begin == 0 ? 0 : cols.begin / width;  // small products notice a division
    return {.data = data + panel * stride(), .depth = depth, .count = cols.size(), .width = width};
  }
  [[nodiscard]] Panels<const T> readable() const {
    return {.data = data, .depth = depth, .count = count, .width = width};
  }
};

/// How many columns of the right operand to pack at a time: a quarter of the second-level cache, which
/// leaves room for the next block and for the other operands.
template <class T>
Index block_cols(Index depth, const Tiling& tiling) {
  return std::max<Index>(1, level2_bytes() / 4 / (depth * tiling.cols * size_of<T>)) * tiling.cols;
}

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/panels.inl"
#include "trainkern/simd/for_each_isa.inl"
