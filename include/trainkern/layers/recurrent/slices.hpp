#pragma once

// The plumbing between the parts of a layer: scratch views, column ranges and elementwise loops.

#include <algorithm>

#include "trainkern/core/buffer.hpp"
#include "trainkern/core/elements.hpp"
#include "trainkern/core/parallel.hpp"
#include "trainkern/core/sequence_view.hpp"

namespace trainkern::detail {

/// Memory for one view at a time. It keeps its elements when it grows, so asking for a view changes nothing.
template <class T>
class ViewBuffer {
 public:
  TRAINKERN_DETAIL_NOINLINE MatrixView<T> matrix(Index rows, Index cols) {
    const Index size = std::max(memory_.size(), checked_product("trainkern", rows, cols));
    memory_.reserve_exactly(size);
    memory_.resize_for_overwrite(size);
    return {memory_.data(), rows, cols};
  }

  SequenceView<T> sequence(Index steps, Index batch, Index features) {
    T* const data = matrix(checked_product("trainkern", steps, batch), features).data();
    return {data, steps, batch, features, batch * features, features};
  }

  /// With the shape of another view, or absent if that is.
  SequenceView<T> like(const SequenceView<const T>& other) {
    return other.given() ? sequence(other.steps(), other.batch(), other.features()) : SequenceView<T>();
  }

 private:
  Buffer<T> memory_;
};

// In the three functions below, an absent view gives an absent view.

/// A matrix as a sequence of one step.
template <class T>
SequenceView<T> one_step(const MatrixView<T>& view) {
  if (!view.given()) return {};
  return {view.data(), 1, view.rows(), view.cols(), 0, view.row_stride()};
}

template <class T>
SequenceView<T> columns_of(const SequenceView<T>& view, Range range) {
  if (!view.given()) return {};
  T* const data = view.data() + (view.steps() > 0 && view.batch() > 0 ? range.begin : 0);
  return {data, view.steps(), view.batch(), range.size(), view.step_stride(), view.batch_stride()};
}

/// The inverse of one_step.
template <class T>
MatrixView<T> only_step(const SequenceView<T>& view) {
  return view.given() ? view.step(0) : MatrixView<T>();
}

/// out = function(in...) for each element. All have one shape; an absent out has no elements.
/// The function computes in Compute<T>.
template <class T, class Function, class... In>
void map_elements(Function function, const SequenceView<T>& out, const In&... in) {
  for (Index t = 0; t < out.steps(); ++t) {
    for (Index sample = 0; sample < out.batch(); ++sample) {
      for (Index i = 0; i < out.features(); ++i)
        out(t, sample, i) = static_cast<T>(function(static_cast<Compute<T>>(in(t, sample, i))...));
    }
  }
}

template <class From, class T>
TRAINKERN_DETAIL_NOINLINE void copy_elements(const MatrixView<From>& from, const MatrixView<T>& to) {
  for (Index r = 0; r < to.rows(); ++r) convert_elements(row_data(from, r), to.cols(), row_data(to, r));
}

}  // namespace trainkern::detail
