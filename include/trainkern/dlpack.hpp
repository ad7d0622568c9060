#pragma once

// Opt-in: views of DLPack's tensors. Bring your own dlpack.h, of version 0.4 or later; this needs only its field names.

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "trainkern/core/check.hpp"
#include "trainkern/core/sequence_view.hpp"

namespace trainkern {
namespace detail::dlpack {

// The numbers of DLPack's ABI.
enum TypeCode { integer = 0, unsigned_integer = 1, real = 2, bfloat = 4, boolean = 6 };
enum DeviceType { cpu = 1, cuda_device = 2, cuda_host = 3, rocm_host = 11, cuda_managed = 13 };
inline constexpr std::uint64_t read_only_flag = 1;

struct Type {
  int code = 0, bits = 0, lanes = 1;

  bool operator==(const Type&) const = default;

  [[nodiscard]] std::string name() const {
    const std::string size = std::to_string(bits) + (lanes == 1 ? "" : "x" + std::to_string(lanes));
    if (code == integer) return "int" + size;
    if (code == unsigned_integer) return "uint" + size;
    if (code == real) return "float" + size;
    if (code == bfloat) return "bfloat" + size;
    if (code == boolean) return "bool" + size;
    return "of the code " + std::to_string(code) + " with the bits " + size;
  }
};

template <class T>
constexpr Type type_of() {
  static_assert(Real<T> || std::integral<T>,
                "a view of a DLPack tensor holds integers, bool, float, double, "
                "Eigen::half or Eigen::bfloat16");
  Type type{.code = real, .bits = 8 * static_cast<int>(sizeof(T))};
  if (std::integral<T>) type.code = std::is_signed_v<T> ? integer : unsigned_integer;
  if (std::same_as<T, bool>) type.code = boolean;
  if (std::same_as<T, Eigen::bfloat16>) type.code = bfloat;
  return type;
}

template <class View>
constexpr std::size_t rank_of() {
  if (requires(View view) { view.steps(); }) return 3;
  if (requires(View view) { view.rows(); }) return 2;
  return 1;
}

template <class View, class T = ElementOf<View>>
concept HostView =
    std::same_as<View, VectorView<T>> || std::same_as<View, MatrixView<T>> || std::same_as<View, SequenceView<T>>;

/// The DLPack type of a view's elements. Those of a CUDA view may be CUDA's own types, such as __half.
template <class View>
constexpr Type element_type_of() {
  if constexpr (HostView<View>) {
    return type_of<ScalarOf<View>>();
  } else {
    return type_of<ScalarOf<decltype(unwrap(View()))>>();
  }
}

template <class View>
void check_device(const Check& check, int type, int device_id) {
  if (type == cuda_managed) return;
  if constexpr (HostView<View>) {
    check.that(type == cpu || type == cuda_host || type == rocm_host, "the tensor's device type is ", type,
               ", but this view is of the host's memory");
  } else {
    check.that(type == cuda_device, "the tensor's device type is ", type, ", but this view is of CUDA's memory");
    const int current = device_for(View(), check);
    check.that(device_id == current, "the tensor is on GPU ", device_id, ", but the current one is ", current,
               ": call cudaSetDevice first");
  }
}

template <std::size_t rank>
struct Axes {
  std::array<Index, rank> sizes = {}, strides = {};
};

/// A stride that is absent, or that no element depends on, becomes that of a packed tensor.
template <std::size_t rank>
Axes<rank> axes_of(const Check& check, const std::int64_t* shape, const std::int64_t* strides) {
  check.that(shape != nullptr, "the tensor's shape is null");
  const bool is_empty = std::find(shape, shape + rank, 0) != shape + rank;
  Axes<rank> axes;
  Index packed = 1;
  for (std::size_t axis = rank; axis-- > 0;) {
    check.that(shape[axis] >= 0, "the size ", shape[axis], " of axis ", axis, " is negative");
    const bool has_stride = strides != nullptr && shape[axis] > 1 && !is_empty;
    axes.sizes[axis] = shape[axis];
    axes.strides[axis] = has_stride ? strides[axis] : packed;
    check.that(axes.strides[axis] >= 0, "the stride ", axes.strides[axis], " of axis ", axis, " is negative");
    packed = checked_product(check.function, axes.strides[axis], shape[axis]);
  }
  check.that(axes.strides.back() == 1, "the last axis must be contiguous, but its elements lie ", axes.strides.back(),
             " apart");
  return axes;
}

template <class View, class Tensor>
View view_of_tensor(const Check& check, const Tensor& tensor) {
  using T = ElementOf<View>;
  constexpr std::size_t rank = rank_of<View>();
  constexpr Type wanted = element_type_of<View>();
  const Type given{.code = tensor.dtype.code, .bits = tensor.dtype.bits, .lanes = tensor.dtype.lanes};
  check_device<View>(check, static_cast<int>(tensor.device.device_type), tensor.device.device_id);
  if (given != wanted) fail(check.function, "the tensor is ", given.name(), ", but the view is ", wanted.name());
  check.that(tensor.ndim == static_cast<int>(rank), "the tensor has ", tensor.ndim, " axes, but the view has ", rank);
  const auto [sizes, strides] = axes_of<rank>(check, tensor.shape, tensor.strides);

  std::byte* const bytes = tensor.data == nullptr ? nullptr : static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  check.that(reinterpret_cast<std::uintptr_t>(bytes) % alignof(T) == 0, "the tensor's data is not aligned to ",
             alignof(T), " bytes");
  T* const data = reinterpret_cast<T*>(bytes);
  if constexpr (rank == 1) {
    return View(data, sizes[0]);
  } else if constexpr (rank == 2) {
    return View(data, sizes[0], sizes[1], strides[0]);
  } else {
    return View(data, sizes[0], sizes[1], sizes[2], strides[0], strides[1]);
  }
}

}  // namespace detail::dlpack

/// Views a DLTensor, a DLManagedTensor or a DLManagedTensorVersioned, which stays the caller's. Nothing is copied.
///
/// View is a VectorView, a MatrixView or a SequenceView, of the host or of CUDA, for a tensor of one, two or three
/// axes. Throws Error on another type, device or number of axes, on strides that the view cannot have, on data that is
/// not aligned, and on a read-only tensor unless the view's elements are const. A GPU must be the current one.
template <class View, class Tensor>
View from_dlpack(const Tensor& tensor) {
  static_assert(!std::is_pointer_v<Tensor>, "from_dlpack takes the tensor itself: pass *pointer");
  const detail::Check check{"from_dlpack"};
  if constexpr (requires { tensor.version; }) {
    check.that(tensor.version.major == 1, "the tensor has DLPack's major version ", tensor.version.major, ", not 1");
    check.that(std::is_const_v<detail::ElementOf<View>> || (tensor.flags & detail::dlpack::read_only_flag) == 0,
               "the tensor is read-only, so the view's elements must be const");
  }
  if constexpr (requires { tensor.dl_tensor; }) {
    return detail::dlpack::view_of_tensor<View>(check, tensor.dl_tensor);
  } else {
    return detail::dlpack::view_of_tensor<View>(check, tensor);
  }
}

}  // namespace trainkern
