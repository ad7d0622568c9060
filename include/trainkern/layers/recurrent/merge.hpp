#pragma once

#include <array>
#include <cstddef>
#include <functional>

#include "trainkern/layers/recurrent/slices.hpp"
#include "trainkern/rnn/layout.hpp"

namespace trainkern {

/// How Bidirectional joins the outputs of its two directions.
enum class Merge { concatenate, sum, average, multiply };

namespace detail {

/// Joins two sequences of one shape, and splits the gradient of the result. Side 0 is the forward direction.
template <class T>
class Merger {
 public:
  /// Keeps what it holds, and makes the room to be assigned `other`.
  void reserve_for(const Merger& other) {
    for (std::size_t side = 0; side < parts_.size(); ++side) parts_[side].reserve_for(other.parts_[side]);
  }

  /// `keep`: backward may follow.
  void start(Merge merge, Index steps, Index batch, Index units, bool keep) {
    merge_ = merge;
    steps_ = steps;
    batch_ = batch;
    units_ = units;
    keep_ = keep && merge == Merge::multiply;
  }

  /// Where a side writes its part of out; absent if no one will read it.
  SequenceView<T> part(int side, const SequenceView<T>& out) {
    if (merge_ == Merge::concatenate) return columns_of(out, half(side));
    return out.given() || keep_ ? stored(side) : SequenceView<T>();
  }

  void join(const SequenceView<T>& out) {
    if (merge_ == Merge::concatenate || !out.given()) return;
    const SequenceView<T> a = stored(0), b = stored(1);
    if (merge_ == Merge::sum) map_elements(std::plus<>(), out, a, b);
    if (merge_ == Merge::average) map_elements([](auto p, auto q) { return (p + q) / 2; }, out, a, b);
    if (merge_ == Merge::multiply) map_elements(std::multiplies<>(), out, a, b);
  }

  /// The gradient of a side's part, which may lie in `scratch`.
  SequenceView<const T> gradient(Phase phase, int side, const SequenceView<const T>& d_out, ViewBuffer<T>& scratch) {
    if (merge_ == Merge::concatenate) return columns_of(d_out, half(side));
    if (merge_ == Merge::sum || !d_out.given()) return d_out;
    const SequenceView<T> d_part = scratch.sequence(steps_, batch_, units_);
    if (phase == Phase::rehearsal) return d_part;
    if (merge_ == Merge::average) map_elements([](auto d) { return d / 2; }, d_part, d_out);
    if (merge_ == Merge::multiply) map_elements(std::multiplies<>(), d_part, d_out, stored(1 - side));
    return d_part;
  }

  [[nodiscard]] Range half(int side) const { return {side * units_, (side + 1) * units_}; }

 private:
  SequenceView<T> stored(int side) { return parts_[side == 0 ? 0 : 1].sequence(steps_, batch_, units_); }

  Merge merge_ = Merge::concatenate;
  Index steps_ = 0, batch_ = 0, units_ = 0;
  bool keep_ = false;
  std::array<ViewBuffer<T>, 2> parts_;
};

}  // namespace detail
}  // namespace trainkern
