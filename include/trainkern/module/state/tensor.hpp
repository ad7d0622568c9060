#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "trainkern/core/views.hpp"

namespace trainkern {

/// The sizes of a tensor, outermost first. A scalar has none.
using Shape = std::vector<Index>;

/// In an expected Shape, a size that the file decides.
inline constexpr Index any_size = -1;

namespace detail {

enum class Dtype : std::uint8_t {
  f16,
  bf16,
  f32,
  f64,
  boolean,
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  u64,
  i64,
  f8_e4m3,
  f8_e5m2
};

struct DtypeInfo {
  std::string_view name;  // as safetensors spells it
  Index bytes;
};

inline constexpr std::array<DtypeInfo, 15> dtypes{{{"F16", 2},
                                                   {"BF16", 2},
                                                   {"F32", 4},
                                                   {"F64", 8},
                                                   {"BOOL", 1},
                                                   {"U8", 1},
                                                   {"I8", 1},
                                                   {"U16", 2},
                                                   {"I16", 2},
                                                   {"U32", 4},
                                                   {"I32", 4},
                                                   {"U64", 8},
                                                   {"I64", 8},
                                                   {"F8_E4M3", 1},
                                                   {"F8_E5M2", 1}}};

constexpr const DtypeInfo& info_of(Dtype dtype) { return dtypes[static_cast<std::size_t>(dtype)]; }
constexpr bool is_real(Dtype dtype) { return dtype <= Dtype::f64; }

template <class T>
constexpr Dtype dtype_of() {
  static_assert(Real<T> || std::is_integral_v<T>, "a tensor holds integers, bool, float, double or a 16-bit type");
  if (std::is_same_v<T, Eigen::half>) return Dtype::f16;
  if (std::is_same_v<T, Eigen::bfloat16>) return Dtype::bf16;
  if (std::is_same_v<T, float>) return Dtype::f32;
  if (std::is_same_v<T, double>) return Dtype::f64;
  if (std::is_same_v<T, bool>) return Dtype::boolean;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? Dtype::i8 : Dtype::u8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? Dtype::i16 : Dtype::u16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? Dtype::i32 : Dtype::u32;
  return std::is_signed_v<T> ? Dtype::i64 : Dtype::u64;
}

/// Calls visit(T{}) with the scalar type of a dtype for which is_real() holds.
template <class Visit>
void with_real_type(Dtype dtype, Visit&& visit) {
  if (dtype == Dtype::f16) visit(Eigen::half{});
  if (dtype == Dtype::bf16) visit(Eigen::bfloat16{});
  if (dtype == Dtype::f32) visit(float{});
  if (dtype == Dtype::f64) visit(double{});
}

/// The same with the Compute type of such a dtype.
template <class Visit>
void with_compute_type(Dtype dtype, Visit&& visit) {
  if (dtype == Dtype::f64) {
    visit(double{});
  } else {
    visit(float{});
  }
}

constexpr Index compute_bytes(Dtype dtype) { return dtype == Dtype::f64 ? size_of<double> : size_of<float>; }

/// A tensor is streamed along its outermost size. A scalar is one row.
inline Index rows_of(const Shape& shape) { return shape.empty() ? 1 : shape.front(); }

TRAINKERN_DETAIL_NOINLINE inline Index row_size_of(const Shape& shape) {
  Index size = 1;
  for (std::size_t i = 1; i < shape.size(); ++i) size = checked_product("Shape", size, shape[i]);
  return size;
}

TRAINKERN_DETAIL_COLD inline std::string shape_text(const Shape& shape) {
  std::string text;
  for (const Index size : shape) {
    if (!text.empty()) text += " x ";
    text += size == any_size ? "any" : std::to_string(size);
  }
  return shape.empty() ? "a scalar" : text;
}

/// Memory for the rows of a tensor. Void is const void for memory that is only read.
template <class Void>
struct StridedRows {
  Dtype dtype;
  Void* data;
  Index row_stride;  ///< In elements.
};

template <class T>
StridedRows<ConstLike<T, void>> strided_rows(T* data, Index row_stride) {
  return {.dtype = dtype_of<std::remove_const_t<T>>(), .data = data, .row_stride = row_stride};
}

/// A tensor to be saved. fill(first, count, out) writes those rows, one after the other.
struct OutgoingTensor {
  std::string name;
  Dtype dtype;
  Shape shape;
  std::function<void(Index, Index, void*)> fill;
};

struct TensorInfo {
  Dtype dtype = Dtype::u8;
  Shape shape = {};
  Index begin = 0, end = 0;  // in bytes
};

using TensorTable = std::map<std::string, TensorInfo, std::less<>>;

/// Where saved tensors come from.
class TensorSource {
 public:
  [[nodiscard]] virtual const TensorTable& tensors() const = 0;
  /// Elements [first, first + count) as `dtype`, which is the tensor's own unless both are real.
  virtual void read(const TensorInfo& tensor, Index first, Index count, Dtype dtype, void* out) const = 0;
  /// What a message about it starts with.
  [[nodiscard]] virtual std::string label() const = 0;

 protected:
  ~TensorSource() = default;
};

}  // namespace detail
}  // namespace trainkern
