#pragma once

// Eight neighbouring elements of a row, as float in a thread's registers. That is what one Philox block masks, and
// one or two accesses of 16 bytes.

#include <cstdint>
#include <type_traits>

#include "trainkern/core/cuda/call.hpp"
#include "trainkern/core/cuda/views.hpp"
#include "trainkern/simd/cuda/lane.hpp"

namespace trainkern::detail::gpu {

inline constexpr int fragment_size = 8;

struct Fragment {
  float values[fragment_size];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

/// Calls visit(i) for each element of a fragment, also for those past the end of a row.
template <class Visit>
__device__ __forceinline__ void for_each_element(Visit visit) {
  TRAINKERN_DETAIL_DEVICE_UNROLL
  for (int i = 0; i < fragment_size; ++i) visit(i);
}

template <class ValueAt>
__device__ __forceinline__ Fragment fragment_of(ValueAt value_at) {
  Fragment fragment;
  for_each_element([&](int i) { fragment[i] = value_at(i); });
  return fragment;
}

__device__ inline Fragment filled_with(float value) {
  return fragment_of([value](int /*i*/) { return value; });
}

__device__ inline Fragment operator+(const Fragment& a, const Fragment& b) {
  return fragment_of([&](int i) { return a[i] + b[i]; });
}

__device__ inline float sum_of(const Fragment& f) {
  return ((f[0] + f[1]) + (f[2] + f[3])) + ((f[4] + f[5]) + (f[6] + f[7]));
}

/// How the elements of a type lie in memory, and their conversions, which round to nearest even.
template <class T>
struct Storage {
  static_assert(std::is_same_v<T, float>, "the GPU's kernels take float, half or bfloat16");
  using Bits = U32;
  __device__ static float to_float(Bits bits) { return as<float>(bits); }
  __device__ static Bits to_bits(float x) { return as<Bits>(x); }
};

template <>
struct Storage<Eigen::half> {
  using Bits = std::uint16_t;
  __device__ static float to_float(Bits bits) { return __half2float(__ushort_as_half(bits)); }
  __device__ static Bits to_bits(float x) { return __half_as_ushort(__float2half_rn(x)); }
};

template <>
struct Storage<Eigen::bfloat16> {
  using Bits = std::uint16_t;
  __device__ static float to_float(Bits bits) { return as<float>(U32{bits} << 16); }
  __device__ static Bits to_bits(float x) { return __bfloat16_as_ushort(__float2bfloat16_rn(x)); }
};

template <class T>
__device__ typename Storage<T>::Bits bits_of(const T& element) {
  if constexpr (SixteenBit<T>) {
    return reinterpret_cast<const std::uint16_t&>(element);
  } else {
    return Storage<T>::to_bits(element);
  }
}

template <class T>
__device__ float read(const T& element) {
  return Storage<T>::to_float(bits_of(element));
}

template <class T>
__device__ void write(T& element, float x) {
  if constexpr (SixteenBit<T>) {
    reinterpret_cast<std::uint16_t&>(element) = Storage<T>::to_bits(x);
  } else {
    element = x;
  }
}

/// The values that storing as T and loading again would give.
template <class T>
__device__ Fragment rounded_to(const Fragment& fragment) {
  return fragment_of([&](int i) { return Storage<T>::to_float(Storage<T>::to_bits(fragment[i])); });
}

/// A whole fragment as it lies in memory.
///
/// Converting it has to wait for its load. So a kernel first fetches all that it needs, and then converts.
template <class T>
struct Stored {
  static constexpr int part_count = fragment_size * size_of<T> / size_of<uint4>;
  struct Elements {
    typename Storage<T>::Bits bits[fragment_size];
  };

  uint4 parts[part_count];

  template <class BitsAt>
  __device__ __forceinline__ static Stored of(BitsAt bits_at) {
    Elements elements;
    for_each_element([&](int i) { elements.bits[i] = bits_at(i); });
    return as<Stored>(elements);
  }
  __device__ static Stored filled_with(float value) {
    return of([value](int /*i*/) { return Storage<T>::to_bits(value); });
  }

  [[nodiscard]] __device__ Fragment floats() const {
    const auto elements = as<Elements>(*this);
    return fragment_of([&](int i) { return Storage<T>::to_float(elements.bits[i]); });
  }
};

/// `wide` is for fragments that are known to be whole and aligned. With `any`, each access finds that out.
enum class Access { any, wide };

TRAINKERN_DETAIL_HOST_DEVICE inline bool is_aligned(const void* data) {
  return reinterpret_cast<std::uintptr_t>(data) % sizeof(uint4) == 0;
}

template <class T>
TRAINKERN_DETAIL_HOST_DEVICE bool has_aligned_rows(const MatrixView<T>& matrix) {
  return is_aligned(matrix.data()) && matrix.row_stride() * size_of<T> % size_of<uint4> == 0;
}

template <Access access>
__device__ bool is_wide(const void* data, int count) {
  return access == Access::wide || (count == fragment_size && is_aligned(data));
}

/// nvcc would break a plain assignment up, to share code with the narrow stores beside it.
__device__ inline void store_wide(uint4* to, uint4 v) {
#if defined(__CUDA_ARCH__)
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)), "r"(v.x), "r"(v.y),
               "r"(v.z), "r"(v.w)
               : "memory");
#else
  *to = v;
#endif
}

/// Loads `count` elements, and fills the fragment up with `rest`.
template <Access access = Access::any, class T>
__device__ Stored<T> fetch(const T* from, int count, float rest = 0) {
  if (!is_wide<access>(from, count)) {
    return Stored<T>::of([&](int i) { return i < count ? bits_of(from[i]) : Storage<T>::to_bits(rest); });
  }
  Stored<T> stored;
  TRAINKERN_DETAIL_DEVICE_UNROLL
  for (int i = 0; i < Stored<T>::part_count; ++i) stored.parts[i] = reinterpret_cast<const uint4*>(from)[i];
  return stored;
}

/// `rest` also stands for all the elements of an absent view.
template <Access access = Access::any, class T>
__device__ Stored<Scalar<T>> fetch(const MatrixView<T>& matrix, Place at, float rest = 0) {
  if (!matrix.given()) return Stored<Scalar<T>>::filled_with(rest);
  return fetch<access>(&matrix(at.row, at.col), at.count, rest);
}
template <Access access = Access::any, class T>
__device__ Stored<Scalar<T>> fetch(const VectorView<T>& vector, Place at, float rest = 0) {
  if (!vector.given()) return Stored<Scalar<T>>::filled_with(rest);
  return fetch<access>(&vector[at.col], at.count, rest);
}

/// Fetches and converts.
template <class Source, class Where>
__device__ Fragment load(const Source& source, Where where, float rest = 0) {
  return fetch(source, where, rest).floats();
}

template <Access access = Access::any, class T>
__device__ void store(T* to, int count, const Fragment& fragment) {
  if (!is_wide<access>(to, count)) {
    return for_each_element([&](int i) {
      if (i < count) write(to[i], fragment[i]);
    });
  }
  const auto stored = Stored<T>::of([&](int i) { return Storage<T>::to_bits(fragment[i]); });
  TRAINKERN_DETAIL_DEVICE_UNROLL
  for (int i = 0; i < Stored<T>::part_count; ++i) store_wide(reinterpret_cast<uint4*>(to) + i, stored.parts[i]);
}

/// Does nothing for an absent view.
template <Access access = Access::any, class T>
__device__ void store(const MatrixView<T>& matrix, Place at, const Fragment& fragment) {
  if (matrix.given()) store<access>(&matrix(at.row, at.col), at.count, fragment);
}

/// A matrix, for a kernel that takes a function from a place to its fragment.
struct StoredRows {
  MatrixView<const float> rows;

  __device__ Fragment operator()(Place at) const { return load(rows, at); }
};

/// The fragment that starts at this column of a row of `cols`.
__device__ inline Place fragment_at(Index row, Index col, Index cols) {
  return {.row = row, .col = col, .count = static_cast<int>(min_of<Index>(fragment_size, cols - col))};
}

/// The same columns of another row.
__device__ inline Place in_row(Index row, Place at) { return {.row = row, .col = at.col, .count = at.count}; }

/// Calls visit(place) for this thread's fragments of a row. They are the same at every pass, so a thread may read
/// what it has written without a barrier.
template <class Visit>
__device__ __forceinline__ void for_own_fragments(const Team& team, Index row, Index cols, Visit visit) {
  for (Index c = team.lane * fragment_size; c < cols; c += team.lanes * fragment_size) visit(fragment_at(row, c, cols));
}

/// Launches kernel(place) for each fragment of a matrix.
template <class Kernel>
void for_fragments(Call& call, Index rows, Index cols, const Kernel& kernel) {
  call.for_places<fragment_size>(rows, cols, kernel);
}

/// The size of a Team within a warp for rows of this width.
inline int warp_team_for(Index cols) { return lanes_for(ceil_div(cols, fragment_size), warp_threads); }

/// The same, but a whole block once each thread of a warp would have more than four fragments.
inline int team_for(Index cols) {
  return cols > 4 * warp_threads * fragment_size ? block_threads : warp_team_for(cols);
}

}  // namespace trainkern::detail::gpu
