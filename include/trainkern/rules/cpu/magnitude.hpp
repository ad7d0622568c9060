#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>

#include "trainkern/core/views.hpp"
#include "trainkern/simd/flush_subnormals.hpp"
#include "trainkern/simd/rows.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/rules/cpu/magnitude.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// NaN if any element is.
template <class C>
TRAINKERN_DETAIL_NOINLINE C largest_magnitude_on(Isa isa, const C* values, Index count) {
  return dispatch(isa, [&](auto target) { return largest_magnitude(target, values, count); });
}

/// The largest of the magnitudes that threads report. NaN counts as infinity.
class SharedLargest {
 public:
  void report(double magnitude) {
    if (std::isnan(magnitude)) magnitude = HUGE_VAL;
    double known = largest_;
    while (magnitude > known && !largest_.compare_exchange_weak(known, magnitude)) {
    }
  }
  [[nodiscard]] double value() const { return largest_; }

 private:
  std::atomic<double> largest_ = 0;
};

/// The largest magnitude in a matrix, on the context's threads. NaN counts as infinity.
template <class C>
double largest_magnitude_in(MatrixView<const C> rows, const Context& context) {
  if (rows.size() == 0) return 0;
  SharedLargest largest;
  for_each_share(context, row_sharing(context, rows.rows(), rows.cols()), [&](Range share) {
    const FlushSubnormals flush;
    const Index rows_at_once = rows.row_stride() == rows.cols() ? share.size() : 1;
    for (Index r = share.begin; r < share.end; r += rows_at_once)
      largest.report(largest_magnitude_on(context.isa, row_data(rows, r), rows_at_once * rows.cols()));
  });
  return largest.value();
}

TRAINKERN_DETAIL_PRECOMPILED(float largest_magnitude_on(Isa, const float*, Index));

}  // namespace trainkern::detail
