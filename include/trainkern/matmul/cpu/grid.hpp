#pragma once

// How tasks share the output of a product. No sum is cut, so the bits do not depend on it.

#include <algorithm>

#include "trainkern/core/parallel.hpp"

namespace trainkern::detail {

/// An output that is cut into parts at multiples of the grains.
struct Grid {
  Index rows = 0, cols = 0, row_grain = 1, col_grain = 1;
  Index row_parts = 1, col_parts = 1;

  [[nodiscard]] Index parts() const { return row_parts * col_parts; }
  /// The rows and the columns of a part. Part 0 is the largest.
  [[nodiscard]] Range rows_of(Index part) const { return split(rows, row_parts, part / col_parts, row_grain); }
  [[nodiscard]] Range cols_of(Index part) const { return split(cols, col_parts, part % col_parts, col_grain); }

  /// The cost of the largest part for each term, in multiply-adds. It includes fetching or packing the part's rows of a
  /// and columns of b.
  [[nodiscard]] Index cost() const {
    constexpr Index cost_of_fetching = 16;
    const Index height = std::min(rows, ceil_div(ceil_div(rows, row_grain), row_parts) * row_grain);
    const Index width = ceil_div(ceil_div(cols, col_grain), col_parts) * col_grain;
    return height * width + cost_of_fetching * (height + width);
  }

  /// The cheapest cut into at most so many parts, none of them empty. No size is zero.
  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE Grid cut_into(Index most_parts) const {
    Grid best = *this, next = *this;
    const Index most_row_parts = ceil_div(rows, row_grain), most_col_parts = ceil_div(cols, col_grain);
    for (Index down = 1; down <= std::min(most_parts, most_row_parts); down = next.row_parts + 1) {
      next.col_parts = std::min(most_parts / down, most_col_parts);
      next.row_parts = std::min(most_parts / next.col_parts, most_row_parts);
      if (next.cost() < best.cost()) best = next;
    }
    return best;
  }
};

}  // namespace trainkern::detail
