#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>

#include "trainkern/simd/flush_subnormals.hpp"
#include "trainkern/sparse/cpu/rows.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/sparse/cpu/magnitude.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// NaN if any element is.
template <class C>
C largest_magnitude_on(Isa isa, const C* values, Index count) {
  return dispatch(isa, [&](auto target) { return largest_magnitude(target, values, count); });
}

/// Whether every element lies within plus and minus `limit`, which NaN does not.
template <class C>
bool all_within(MatrixView<const C> rows, double limit, const Context& context) {
  if (rows.size() == 0) return true;
  std::atomic<bool> within = true;
  for_each_share(context, row_sharing(context, rows.rows(), rows.cols()), [&](Range share) {
    const FlushSubnormals flush;
    const Index rows_at_once = rows.row_stride() == rows.cols() ? share.size() : 1;
    for (Index r = share.begin; r < share.end; r += rows_at_once) {
      if (!(largest_magnitude_on(context.isa, row_data(rows, r), rows_at_once * rows.cols()) <= limit)) within = false;
    }
  });
  return within;
}

}  // namespace trainkern::detail
