#pragma once

#include <algorithm>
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

/// An index into `dtypes`. The types there that have no enumerator are only skipped or copied.
enum class Dtype : std::uint8_t { f16, bf16, f32, f64, boolean, u8, i8, u16, i16, u32, i32, u64, i64 };

struct DtypeInfo {
  std::string_view name;  // as safetensors spells it
  Index bits;
  Index bytes;  // 0 for the packed types

  constexpr DtypeInfo(std::string_view its_name, Index its_bits)
      : name(its_name), bits(its_bits), bytes(its_bits / 8) {}
};

inline constexpr std::array<DtypeInfo, 22> dtypes{
    {{"F16", 16},    {"BF16", 16},   {"F32", 32},    {"F64", 64},    {"BOOL", 8},        {"U8", 8},
     {"I8", 8},      {"U16", 16},    {"I16", 16},    {"U32", 32},    {"I32", 32},        {"U64", 64},
     {"I64", 64},    {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8},
     {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F4", 4},      {"C64", 64}}};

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

/// A tensor is streamed along its outermost size. A scalar is one row.
inline Index rows_of(const Shape& shape) { return shape.empty() ? 1 : shape.front(); }

TRAINKERN_DETAIL_NOINLINE inline Index row_size_of(const Shape& shape) {
  Index size = 1;
  for (std::size_t i = 1; i < shape.size(); ++i) size = checked_product("Shape", size, shape[i]);
  return size;
}

inline Index element_count(const Shape& shape) { return rows_of(shape) * row_size_of(shape); }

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

/// Where the bytes of a tensor lie in memory whose rows may have gaps between them.
class ByteRuns {
 public:
  ByteRuns(const Shape& shape, Index element_bytes, Index row_stride)
      : row_bytes_(row_size_of(shape) * element_bytes), stride_bytes_(row_stride * element_bytes) {}

  [[nodiscard]] bool has_gaps() const { return stride_bytes_ != row_bytes_; }

  /// Calls copy(bytes done, offset in memory, size) for each run among `count` bytes from the `first` on.
  template <class Copy>
  void for_each(Index first, Index count, const Copy& copy) const {
    if (!has_gaps()) return copy(0, first, count);
    Index row = first / row_bytes_, within_row = first % row_bytes_;
    for (Index done = 0; done < count; ++row) {
      const Index size = std::min(row_bytes_ - within_row, count - done);
      copy(done, row * stride_bytes_ + within_row, size);
      done += size;
      within_row = 0;
    }
  }

 private:
  Index row_bytes_, stride_bytes_;
};

/// A tensor to be saved, in units such as rows. fill(first, count, out) writes those units, one after the other.
struct OutgoingTensor {
  std::string name;
  Dtype dtype;
  Shape shape;
  Index unit_bytes;
  std::function<void(Index, Index, void*)> fill;
};

/// What a save or a load leaves out.
struct Omissions {
  bool slots = false;  ///< The optimizer state of hash tables, and the state that a recurrent layer carries.
  bool generators = false;
};

class TensorFile;

struct TensorInfo {
  Dtype dtype = Dtype::u8;
  Shape shape = {};
  Index begin = 0, end = 0;  // in bytes
  TensorFile* file = nullptr;
  std::size_t number = 0;  // among the file's tensors
};

using TensorTable = std::map<std::string, TensorInfo, std::less<>>;

/// Where the data of saved tensors lies.
class TensorFile {
 public:
  /// Elements [first, first + count) as `dtype`, which is the tensor's own unless both are real. It allocates nothing.
  virtual void read(const TensorInfo& tensor, Index first, Index count, Dtype dtype, void* out) = 0;

 protected:
  ~TensorFile() = default;
};

}  // namespace detail
}  // namespace trainkern
