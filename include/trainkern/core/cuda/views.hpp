#pragma once

// Views of device memory. Each wraps the host's view of the same name. unwrap() gives that to the checks, and to the
// kernels, which alone may touch its elements.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <concepts>
#include <string_view>
#include <type_traits>

#include "trainkern/core/cuda/memory.hpp"
#include "trainkern/core/sequence_view.hpp"

namespace trainkern {
namespace detail::gpu {

/// The library's type for elements of T: CUDA's 16-bit types have the bits of Eigen's.
template <class T, class Plain = std::remove_const_t<T>>
using Element =
    ConstLike<T, std::conditional_t<std::is_same_v<Plain, __half>, Eigen::half,
                                    std::conditional_t<std::is_same_v<Plain, __nv_bfloat16>, Eigen::bfloat16, Plain>>>;

template <class T>
using Scalar = std::remove_const_t<Element<T>>;

/// To is From with const added.
template <class From, class To>
concept GainsConst = std::same_as<const From, To> && !std::same_as<From, To>;

/// What all views of the device share.
template <template <class> class HostView, class T>
class DeviceView {
 public:
  DeviceView() = default;
  template <GainsConst<T> Mutable>
  DeviceView(const DeviceView<HostView, Mutable>& other) : view_(unwrap(other)) {}

  [[nodiscard]] bool given() const { return view_.given(); }
  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(view_.data()); }

 protected:
  template <class... Sizes>
  DeviceView(T* data, Index size, Sizes... sizes) : view_(reinterpret_cast<Element<T>*>(data), size, sizes...) {}

  HostView<Element<T>> view_;

 private:
  friend HostView<Element<T>> unwrap(const DeviceView& view) { return view.view_; }
  /// For from_dlpack, whose header knows nothing of CUDA.
  friend int device_for(const DeviceView& /*view*/, const Check& check) { return current_device(check); }
};

}  // namespace detail::gpu

namespace cuda {

/// `size` contiguous elements of device memory that the caller owns. Otherwise as the host's.
template <class T>
class VectorView : public detail::gpu::DeviceView<trainkern::VectorView, T> {
 public:
  VectorView() = default;
  VectorView(T* data, Index size) : VectorView::DeviceView(data, size) {}
  template <detail::gpu::GainsConst<T> Mutable>
  VectorView(const VectorView<Mutable>& other) : VectorView::DeviceView(other) {}

  [[nodiscard]] Index size() const { return this->view_.size(); }
};

/// rows x cols elements of device memory that the caller owns. Otherwise as the host's.
template <class T>
class MatrixView : public detail::gpu::DeviceView<trainkern::MatrixView, T> {
 public:
  MatrixView() = default;
  MatrixView(T* data, Index rows, Index cols) : MatrixView::DeviceView(data, rows, cols) {}
  MatrixView(T* data, Index rows, Index cols, Index row_stride)
      : MatrixView::DeviceView(data, rows, cols, row_stride) {}
  template <detail::gpu::GainsConst<T> Mutable>
  MatrixView(const MatrixView<Mutable>& other) : MatrixView::DeviceView(other) {}

  [[nodiscard]] Index rows() const { return this->view_.rows(); }
  [[nodiscard]] Index cols() const { return this->view_.cols(); }
  [[nodiscard]] Index row_stride() const { return this->view_.row_stride(); }
  [[nodiscard]] Index size() const { return this->view_.size(); }

  /// The index is not checked.
  [[nodiscard]] VectorView<T> row(Index r) const { return {this->data() + r * row_stride(), cols()}; }
};

/// steps x batch x features elements of device memory that the caller owns. Otherwise as the host's.
template <class T>
class SequenceView : public detail::gpu::DeviceView<trainkern::SequenceView, T> {
 public:
  SequenceView() = default;
  SequenceView(T* data, Index steps, Index batch, Index features, Index step_stride, Index batch_stride)
      : SequenceView::DeviceView(data, steps, batch, features, step_stride, batch_stride) {}
  template <detail::gpu::GainsConst<T> Mutable>
  SequenceView(const SequenceView<Mutable>& other) : SequenceView::DeviceView(other) {}

  [[nodiscard]] Index steps() const { return this->view_.steps(); }
  [[nodiscard]] Index batch() const { return this->view_.batch(); }
  [[nodiscard]] Index features() const { return this->view_.features(); }
  [[nodiscard]] Index step_stride() const { return this->view_.step_stride(); }
  [[nodiscard]] Index batch_stride() const { return this->view_.batch_stride(); }
};

}  // namespace cuda

namespace detail::gpu {

template <template <class> class View, class T>
auto input(const View<T>& view) {
  return unwrap(View<const T>(view));
}

template <template <class> class View, class T>
auto output(const View<T>& view) {
  static_assert(!std::is_const_v<T>, "this argument is const, but must be written");
  return unwrap(view);
}

template <class Id>
VectorView<const Scalar<Id>> input_ids(const cuda::VectorView<Id>& ids) {
  return read_ids(input(ids));
}

template <class T>
cuda::SequenceView<T> wrap_sequence(std::string_view function, const cuda::MatrixView<T>& matrix, Index batch,
                                    bool steps_are_outer) {
  if (!matrix.given()) return {};
  const auto view = as_sequence(function, unwrap(matrix), batch, steps_are_outer);
  return {matrix.data(), view.steps(), view.batch(), view.features(), view.step_stride(), view.batch_stride()};
}

}  // namespace detail::gpu

namespace cuda {

/// Views a matrix whose row is `step * batch + sample`. Throws Error unless the rows are a multiple of batch.
template <class T>
SequenceView<T> time_major(const MatrixView<T>& matrix, Index batch) {
  return detail::gpu::wrap_sequence("cuda::time_major", matrix, batch, /*steps_are_outer=*/true);
}

/// As time_major, for a matrix whose row is `sample * steps + step`.
template <class T>
SequenceView<T> batch_major(const MatrixView<T>& matrix, Index batch) {
  return detail::gpu::wrap_sequence("cuda::batch_major", matrix, batch, /*steps_are_outer=*/false);
}

}  // namespace cuda
}  // namespace trainkern
