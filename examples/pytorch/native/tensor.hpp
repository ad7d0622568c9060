#pragma once

// The type-erased tensor that the binding hands to the kernels' side.

#include <cstdint>
#include <span>
#include <string>
#include <trainkern/dlpack.hpp>
#include <type_traits>

namespace trainkern_torch {

namespace tk = trainkern;

/// DLPack's DLTensor, whose layout is the same in all its versions. It spares the build a dlpack.h.
struct DlTensor {
  struct Device {
    std::int32_t device_type, device_id;
  };
  struct Type {
    std::uint8_t code, bits;
    std::uint16_t lanes;
  };

  void* data;
  Device device;
  std::int32_t ndim;
  Type dtype;
  std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

/// A tensor that the caller keeps alive, or none. Its views check the type, the device, the axes and the strides.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(const DlTensor* tensor) : tensor_(tensor) {}

  [[nodiscard]] bool given() const { return tensor_ != nullptr; }
  [[nodiscard]] int axes() const { return given() ? tensor_->ndim : 0; }

  /// T is float, double, Eigen::half or Eigen::bfloat16.
  template <class T>
  [[nodiscard]] bool holds() const {
    constexpr int real_code = 2, bfloat_code = 4;
    constexpr int code = std::is_same_v<T, Eigen::bfloat16> ? bfloat_code : real_code;
    return given() && tensor_->dtype.code == code && tensor_->dtype.bits == 8 * sizeof(T);
  }

  /// Without a tensor these are absent.
  /// @{
  template <class T>
  [[nodiscard]] tk::VectorView<T> vector() const {
    return view<tk::VectorView<T>>();
  }
  template <class T>
  [[nodiscard]] tk::MatrixView<T> matrix() const {
    return view<tk::MatrixView<T>>();
  }
  template <class T>
  [[nodiscard]] tk::SequenceView<T> sequence() const {
    return view<tk::SequenceView<T>>();
  }
  /// Of a tensor of 1 x rows x cols, such as a state or a single step.
  template <class T>
  [[nodiscard]] tk::MatrixView<T> first() const {
    if (!given()) return {};
    const tk::SequenceView<T> steps = sequence<T>();
    if (steps.steps() != 1) throw tk::Error("trainkern_torch: the first axis of a state or a step must have size 1");
    return steps.step(0);
  }
  /// @}

 private:
  template <class View>
  [[nodiscard]] View view() const {
    return given() ? tk::from_dlpack<View>(*tensor_) : View();
  }

  const DlTensor* tensor_ = nullptr;
};

using Tensors = std::span<const Tensor>;

/// For what the adapter itself reads or writes. The kernels check their own arguments.
void check_shape(const auto& matrix, tk::Index rows, tk::Index cols) {
  if (matrix.rows() == rows && matrix.cols() == cols) return;
  const auto text = [](tk::Index first, tk::Index second) {
    return std::to_string(first) + " x " + std::to_string(second);
  };
  throw tk::Error("trainkern_torch: a weight or a state is " + text(matrix.rows(), matrix.cols()) + ", but must be " +
                  text(rows, cols));
}

/// Calls work(T()) with the tensor's element type. Any other type counts as float, whose view then refuses it.
template <class Work>
void with_element_type(const Tensor& tensor, const Work& work) {
  if (tensor.holds<double>()) return work(double());
  if (tensor.holds<Eigen::half>()) return work(Eigen::half());
  if (tensor.holds<Eigen::bfloat16>()) return work(Eigen::bfloat16());
  work(float());
}

}  // namespace trainkern_torch
