#pragma once

#include <array>
#include <cstddef>
#include <functional>

#include "trainkern/layers/recurrent/slices.hpp"

namespace trainkern {

/// How Bidirectional joins the outputs of its two directions.
enum class Merge { concatenate, sum, average, multiply };

namespace detail {

/// Joins two sequences of one shape, and splits the gradient of the result. Side 0 is the forward direction.
template <class T>
class Merger {
 public:
  /// Where a side writes its part of out; absent if no one will read it.
  SequenceView<T> part(Merge merge, std::size_t side, const SequenceView<T>& out) {
    if (merge == Merge::concatenate) return columns_of(out, half(side, out.features() / 2));
    return stored(side, out);
  }

  /// The same for Merge::multiply in training. The backward needs both factors, whether or not there is an out.
  SequenceView<T> factor(std::size_t side, Index steps, Index batch, Index units) {
    return parts_[side].sequence(steps, batch, units);
  }

  void join(Merge merge, const SequenceView<T>& out) {
    if (merge == Merge::concatenate) return;
    const SequenceView<T> a = stored(0, out), b = stored(1, out);
    if (merge == Merge::sum) map_elements(std::plus<>(), out, a, b);
    if (merge == Merge::average) map_elements([](auto p, auto q) { return (p + q) / 2; }, out, a, b);
    if (merge == Merge::multiply) map_elements(std::multiplies<>(), out, a, b);
  }

  /// Where the gradient of a side's part lies once split() has run: in d_out, or in `scratch`.
  static SequenceView<const T> gradient(Merge merge, std::size_t side, const SequenceView<const T>& d_out,
                                        ViewBuffer<T>& scratch) {
    if (merge == Merge::concatenate) return columns_of(d_out, half(side, d_out.features() / 2));
    if (merge == Merge::sum) return d_out;
    return scratch.like(d_out);
  }

  void split(Merge merge, std::size_t side, const SequenceView<const T>& d_out, ViewBuffer<T>& scratch) {
    if (merge == Merge::average) map_elements([](auto d) { return d / 2; }, scratch.like(d_out), d_out);
    if (merge == Merge::multiply)
      map_elements(std::multiplies<>(), scratch.like(d_out), d_out, stored(1 - side, d_out));
  }

  /// A side's columns, where each side has `size` of them.
  static Range half(std::size_t side, Index size) { return side == 0 ? Range{0, size} : Range{size, 2 * size}; }

 private:
  SequenceView<T> stored(std::size_t side, const SequenceView<const T>& whole) { return parts_[side].like(whole); }

  std::array<ViewBuffer<T>, 2> parts_;
};

}  // namespace detail
}  // namespace trainkern
