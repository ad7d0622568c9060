#pragma once

#include <cstdint>
#include <utility>

#include "trainkern/core/sequence_view.hpp"
#include "trainkern/core/views.hpp"

namespace trainkern::detail {

/// The bytes that a view covers: runs of equal length on a grid of two axes.
///
/// A run is contiguous, such as a row. A slab is the runs along the inner axis, at one place on the outer one.
///
/// Overlap is exact, so that interleaved views, such as two column blocks of one matrix, count as apart.
class Footprint {
 public:
  template <class T>
  Footprint(const VectorView<T>& view) : Footprint(view.data(), size_of<T>, view.size(), {}, {}) {}
  template <class T>
  Footprint(const MatrixView<T>& view)
      : Footprint(view.data(), size_of<T>, view.cols(), {view.rows(), view.row_stride()}, {}) {}
  template <class T>
  Footprint(const SequenceView<T>& view)
      : Footprint(view.data(), size_of<T>, view.features(), {view.batch(), view.batch_stride()},
                  {view.steps(), view.step_stride()}) {}

  bool operator==(const Footprint&) const = default;

  [[nodiscard]] bool overlaps(const Footprint& other) const {
    if (run_ == 0 || other.run_ == 0) return false;
    if (end() <= other.start_ || other.end() <= start_) return false;
    if (outer_.count == 1 && other.outer_.count == 1 && inner_.stride == other.inner_.stride) {
      // With one stride, if any two runs meet then so does the first run of one of the views. That spares a
      // walk over all the rows of a table.
      return other.touches(start_, start_ + run_) || touches(other.start_, other.start_ + other.run_);
    }
    for (Index slab = 0; slab < outer_.count; ++slab) {
      if (other.touches_slab(start_ + slab * outer_.stride, *this)) return true;
    }
    return false;
  }

  [[nodiscard]] bool overlaps_itself() const {
    if (run_ == 0) return false;
    if ((inner_.count > 1 && inner_.stride < run_) || (outer_.count > 1 && outer_.stride < run_)) return true;
    if (outer_.count == 1 || outer_.stride >= slab_bytes()) return false;
    Footprint later = *this;
    later.start_ += outer_.stride;
    --later.outer_.count;
    return later.touches_slab(start_, *this);
  }

 private:
  struct Axis {
    Index count = 1, stride = 0;
    bool operator==(const Axis&) const = default;
  };

  TRAINKERN_DETAIL_NOINLINE Footprint(const void* data, Index element, Index run, Axis inner, Axis outer)
      : start_(static_cast<Index>(reinterpret_cast<std::uintptr_t>(data))),
        run_(inner.count == 0 || outer.count == 0 ? 0 : run * element),
        inner_{inner.count, inner.count > 1 ? inner.stride * element : 0},
        outer_{outer.count, outer.count > 1 ? outer.stride * element : 0} {
    if (outer_.count > 1 && outer_.stride < inner_.stride) std::swap(inner_, outer_);
  }

  [[nodiscard]] Index slab_bytes() const { return (inner_.count - 1) * inner_.stride + run_; }
  [[nodiscard]] Index end() const { return start_ + (outer_.count - 1) * outer_.stride + slab_bytes(); }

  /// The first of the pieces along an axis, each `bytes` long, that ends after `offset`.
  static Index first_past(Index offset, Index bytes, Axis axis) {
    if (offset < bytes) return 0;
    return axis.stride == 0 ? axis.count : (offset - bytes) / axis.stride + 1;
  }

  /// Whether it covers any address in [low, high).
  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE bool touches(Index low, Index high) const {
    for (Index slab = first_past(low - start_, slab_bytes(), outer_); slab < outer_.count; ++slab) {
      const Index origin = start_ + slab * outer_.stride;
      if (origin >= high) break;
      const Index run = first_past(low - origin, run_, inner_);
      if (run < inner_.count && origin + run * inner_.stride < high) return true;
    }
    return false;
  }

  /// Whether it overlaps a slab of `shape` that starts at the address `origin`.
  [[nodiscard]] bool touches_slab(Index origin, const Footprint& shape) const {
    for (Index run = 0; run < shape.inner_.count; ++run) {
      const Index low = origin + run * shape.inner_.stride;
      if (touches(low, low + shape.run_)) return true;
    }
    return false;
  }

  Index start_, run_;
  Axis inner_, outer_;
};

}  // namespace trainkern::detail
