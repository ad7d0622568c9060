#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "trainkern/nn/cpu/rows.hpp"
#include "trainkern/simd/dispatch.hpp"

namespace trainkern::detail {

/// Whether one column of a row ranks before another: NaN, then larger values, and of equals the earlier.
template <class T>
struct RanksBefore {
  const T* scores;

  bool operator()(Index a, Index b) const {
    const auto first = static_cast<Compute<T>>(scores[a]), second = static_cast<Compute<T>>(scores[b]);
    if (first > second) return true;
    if (first < second) return false;
    if (std::isnan(first) != std::isnan(second)) return std::isnan(first);
    return a < b;
  }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/top_k.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Writes the columns of the k best scores to `best`, the best first.
///
/// It keeps the best so far in a heap, with the worst on top. Few later scores beat that, so a vector scan finds them.
template <class T, class Id>
void top_k_of_row(const T* scores, Index cols, Id* best, Index k, Isa isa) {
  const RanksBefore<T> ranks_before{scores};
  for (Index i = 0; i < k; ++i) best[i] = static_cast<Id>(i);
  std::make_heap(best, best + k, ranks_before);
  for (Index c = k; c < cols; ++c) {
    const auto worst = static_cast<Compute<T>>(scores[best[0]]);
    if (std::isnan(worst)) break;
    c = dispatch(isa, [&](auto target) { return find_above(target, scores, {c, cols}, worst); });
    if (c == cols) break;
    std::pop_heap(best, best + k, ranks_before);
    best[k - 1] = static_cast<Id>(c);
    std::push_heap(best, best + k, ranks_before);
  }
  std::sort_heap(best, best + k, ranks_before);
}

}  // namespace trainkern::detail
