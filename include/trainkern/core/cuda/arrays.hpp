#pragma once

// Matrices and vectors that own device memory, and copies to, from and within the device.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "trainkern/core/cuda/call.hpp"
#include "trainkern/core/cuda/views.hpp"

namespace trainkern {
namespace detail::gpu {

/// A view that owns its memory. What is moved from is the absent view.
template <class View, class T>
class Owning : public View {
 public:
  Owning() = default;
  Owning(Owning&& other) noexcept { *this = std::move(other); }
  Owning& operator=(Owning&& other) noexcept {
    View::operator=(std::exchange<View>(other, {}));
    memory_ = std::move(other.memory_);
    return *this;
  }

 protected:
  template <class... Sizes>
  Owning(const Check& check, Index count, Sizes... sizes) : memory_(allocate_zeros<T>(check, count)) {
    View::operator=(View(memory_.get(), sizes...));
  }

 private:
  DevicePointer<T> memory_;
};

inline Index checked_size(const Check& check, Index rows, Index cols) {
  check.not_negative(rows, cols);
  return checked_product(check.function, rows, cols);
}

template <class T>
MatrixView<T> as_matrix(const MatrixView<T>& matrix) {
  return matrix;
}
template <class T>
MatrixView<T> as_matrix(const VectorView<T>& vector) {
  if (!vector.given()) return {};
  return {vector.data(), 1, vector.size()};
}

/// Views the host's side of a copy as a matrix. It must be a matrix or a vector, whichever the device's side is.
template <class Element, class T, class Host>
MatrixView<Element> host_side(const cuda::MatrixView<T>& /*like*/, Host& host) {
  return view_of<MatrixView<Element>>(host);
}
template <class Element, class T, class Host>
MatrixView<Element> host_side(const cuda::VectorView<T>& /*like*/, Host& host) {
  return as_matrix(view_of<VectorView<Element>>(host));
}

/// CUDA's copies in two dimensions take no larger row stride. Rows so far apart are few, and go one by one.
template <class T>
bool exceeds_pitch_limit(const MatrixView<T>& matrix) {
  return matrix.row_stride() > std::numeric_limits<int>::max() / size_of<T>;
}

template <class T>
void copy_matrix(const Call& call, MatrixView<const std::type_identity_t<T>> from, MatrixView<T> to,
                 cudaMemcpyKind kind) {
  call.check.given("from", from);
  call.check.required("to", to, from.rows(), from.cols());
  call.check.apart({{"to", to}}, {{"from", from}});
  if (from.row_stride() == from.cols() && to.row_stride() == to.cols())
    return call.copy_bytes(to.data(), from.data(), from.size() * size_of<T>, kind);
  if (exceeds_pitch_limit(from) || exceeds_pitch_limit(to)) {
    for (Index r = 0; r < from.rows(); ++r)
      call.copy_bytes(row_data(to, r), row_data(from, r), from.cols() * size_of<T>, kind);
    return;
  }
  const auto bytes = [](Index count) { return static_cast<std::size_t>(count) * sizeof(T); };
  call.succeeds(
      "cudaMemcpy2DAsync",
      cudaMemcpy2DAsync(to.data(), bytes(to.row_stride()), from.data(), bytes(from.row_stride()), bytes(from.cols()),
                        static_cast<std::size_t>(from.rows()), kind, call.context.stream));
}

template <class T>
void zero_matrix(const Call& call, MatrixView<T> matrix) {
  if (matrix.row_stride() == matrix.cols()) return call.fill_bytes(matrix.data(), 0, matrix.size() * size_of<T>);
  if (exceeds_pitch_limit(matrix)) {
    for (Index r = 0; r < matrix.rows(); ++r) call.fill_bytes(row_data(matrix, r), 0, matrix.cols() * size_of<T>);
    return;
  }
  const auto bytes = [](Index count) { return static_cast<std::size_t>(count) * sizeof(T); };
  call.succeeds("cudaMemset2DAsync",
                cudaMemset2DAsync(matrix.data(), bytes(matrix.row_stride()), 0, bytes(matrix.cols()),
                                  static_cast<std::size_t>(matrix.rows()), call.context.stream));
}

struct Advance {
  std::uint64_t* counter;
  std::uint64_t by;

  __device__ void operator()() const { *counter += by; }
};

}  // namespace detail::gpu

namespace cuda {

/// rows x cols zeros on the current device. It is a view that owns its memory, and moves but does not copy.
template <class T>
class Matrix : public detail::gpu::Owning<MatrixView<T>, T> {
 public:
  Matrix() = default;
  /// Throws Error on a size that is negative, overflows or cannot be allocated.
  Matrix(Index rows, Index cols)
      : Matrix::Owning({"cuda::Matrix"}, detail::gpu::checked_size({"cuda::Matrix"}, rows, cols), rows, cols) {}
};

/// The same for `size` zeros.
template <class T>
class Vector : public detail::gpu::Owning<VectorView<T>, T> {
 public:
  Vector() = default;
  explicit Vector(Index size)
      : Vector::Owning({"cuda::Vector"}, detail::gpu::checked_size({"cuda::Vector"}, 1, size), size) {}
};

/// Copies a matrix or vector of the host to a view of the device, and waits. Throws Error if the shapes differ.
template <class Host, class View>
void upload(const Host& from, const View& to, const Context& context = {}) {
  using namespace detail::gpu;
  const Call call("cuda::upload", context);
  const auto on_device = as_matrix(unwrap(to));
  const auto on_host = host_side<const detail::ScalarOf<decltype(on_device)>>(to, from);
  check_not_capturing(call.check, context.stream);
  copy_matrix(call, on_host, on_device, cudaMemcpyHostToDevice);
  wait_for(call.check, context.stream);
}

/// Copies a view of the device to a matrix or vector of the host, and waits. Throws Error if the shapes differ.
///
/// It first calls synchronize, and throws what that does, so no failed check on the device goes unnoticed.
template <class View, class Host>
void download(const View& from, Host&& to, const Context& context = {}) {
  using namespace detail::gpu;
  static_assert(!detail::OwningTemporary<Host>, "this temporary would be gone before anyone could read it");
  Call call("cuda::download", context);
  const auto on_device = as_matrix(unwrap(from));
  const auto on_host = host_side<detail::ScalarOf<decltype(on_device)>>(from, to);
  call.synchronize();
  copy_matrix(call, on_device, on_host, cudaMemcpyDeviceToHost);
  wait_for(call.check, context.stream);
}

/// Copies between two views of the device, without waiting. Throws Error if the shapes differ or the views overlap.
template <class From, class To>
void copy(const From& from, const To& to, const Context& context = {}) {
  using namespace detail::gpu;
  copy_matrix(Call("cuda::copy", context), as_matrix(unwrap(from)), as_matrix(unwrap(to)), cudaMemcpyDeviceToDevice);
}

/// Sets a matrix or vector to zeros, without waiting.
template <class View>
void zero(const View& view, const Context& context = {}) {
  using namespace detail::gpu;
  zero_matrix(Call("cuda::zero", context), as_matrix(unwrap(view)));
}

/// A count of keys in device memory, for Context::key_offset. It starts at 0.
class KeyOffset {
 public:
  [[nodiscard]] const std::uint64_t* data() const { return count_.data(); }

  /// Adds to the count on the stream, and so at every replay of a graph that holds this call.
  void advance(std::uint64_t keys, const Context& context = {}) {
    detail::gpu::Call call("cuda::KeyOffset::advance", context);
    call.check.that(count_.given(), "this offset was moved from");
    call.once(detail::gpu::Advance{.counter = count_.data(), .by = keys});
  }

 private:
  Vector<std::uint64_t> count_{1};
};

}  // namespace cuda
}  // namespace trainkern
