#pragma once

#include <string_view>
#include <utility>

#include "trainkern/core/views.hpp"

namespace trainkern {

/// steps x batch x features elements that the caller owns. Features are contiguous; strides count elements.
///
/// `{}` is the absent view. A step_stride of 0 repeats one step, for an input. The constructor throws Error
/// on a negative size or stride, null data, or samples that overlap within a step.
template <class T>
class SequenceView {
 public:
  SequenceView() = default;
  TRAINKERN_DETAIL_NOINLINE SequenceView(T* data, Index steps, Index batch, Index features, Index step_stride,
                                         Index batch_stride)
      : data_(data),
        steps_(steps),
        batch_(batch),
        features_(features),
        step_stride_(step_stride),
        batch_stride_(batch_stride),
        given_(true) {
    constexpr std::string_view name = "SequenceView";
    if (steps < 0 || batch < 0 || features < 0)
      detail::fail(name, "the shape ", steps, " x ", batch, " x ", features, " is negative");
    if (steps == 0 || batch == 0 || features == 0) {
      step_stride_ = 0;
      batch_stride_ = features;
      return;
    }
    if (data == nullptr) detail::fail(name, "data is null, but the shape is ", steps, " x ", batch, " x ", features);
    if (step_stride < 0) detail::fail(name, "step_stride is ", step_stride, ", but must not be negative");
    if (batch > 1 && batch_stride < features)
      detail::fail(name, "batch_stride is ", batch_stride, ", but a sample has ", features, " features");
  }

  /// From an mdspan of steps x batch x features.
  template <detail::MdspanOfRank<3> Source>
  requires detail::Holds<Source, T> SequenceView(const Source& source) {
    const Index features = detail::extent_of(source, 2), feature_stride = detail::stride_of(source, 2);
    if (!source.empty() && features > 1 && feature_stride != 1)
      detail::fail("SequenceView", "features must be contiguous, but lie ", feature_stride, " apart");
    *this = SequenceView(detail::first_element(source), detail::extent_of(source, 0), detail::extent_of(source, 1),
                         features, detail::stride_of(source, 0), detail::stride_of(source, 1));
  }

  template <class Mutable>
  requires std::same_as<const Mutable, T> &&(!std::same_as<Mutable, T>)SequenceView(const SequenceView<Mutable>& other)
      : data_(other.data()),
        steps_(other.steps()),
        batch_(other.batch()),
        features_(other.features()),
        step_stride_(other.step_stride()),
        batch_stride_(other.batch_stride()),
        given_(other.given()) {}

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE bool given() const { return given_; }
  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index steps() const { return steps_; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index batch() const { return batch_; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index features() const { return features_; }
  [[nodiscard]] Index step_stride() const { return step_stride_; }
  [[nodiscard]] Index batch_stride() const { return batch_stride_; }

  /// Indices are not checked.
  TRAINKERN_DETAIL_HOST_DEVICE T& operator()(Index t, Index sample, Index feature) const {
    return data_[t * step_stride_ + sample * batch_stride_ + feature];
  }

  /// batch x features.
  [[nodiscard]] MatrixView<T> step(Index t) const {
    return {data_ + t * step_stride_, batch_, features_, batch_stride_};
  }

 private:
  T* data_ = nullptr;
  Index steps_ = 0, batch_ = 0, features_ = 0, step_stride_ = 0, batch_stride_ = 0;
  bool given_ = false;
};

namespace detail {

template <class Source>
auto as_sequence(std::string_view function, Source&& source, Index batch, bool steps_are_outer) {
  using T = ElementOf<Source>;
  const auto matrix = view_of<MatrixView<T>>(std::forward<Source>(source));
  if (!matrix.given()) return SequenceView<T>();
  const Index steps = batch > 0 ? matrix.rows() / batch : 0;
  if (batch < 0 || steps * batch != matrix.rows())
    fail(function, "the matrix has ", matrix.rows(), " rows, which is no multiple of the batch size ", batch);
  const Index step_stride = matrix.row_stride() * (steps_are_outer ? batch : 1);
  const Index batch_stride = matrix.row_stride() * (steps_are_outer ? 1 : steps);
  return SequenceView<T>(matrix.data(), steps, batch, matrix.cols(), step_stride, batch_stride);
}

}  // namespace detail

/// Views a matrix whose row `step * batch + sample` holds that sample's features at that step.
///
/// Throws Error unless the rows are a multiple of batch. Batch 0 gives no steps.
template <class Source>
auto time_major(Source&& matrix, Index batch) {
  return detail::as_sequence("time_major", std::forward<Source>(matrix), batch, /*steps_are_outer=*/true);
}

/// As time_major, for a matrix whose row is `sample * steps + step`.
template <class Source>
auto batch_major(Source&& matrix, Index batch) {
  return detail::as_sequence("batch_major", std::forward<Source>(matrix), batch, /*steps_are_outer=*/false);
}

}  // namespace trainkern
