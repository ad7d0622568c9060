#pragma once

// The primitives in standard C++. Every other instruction set provides the same names with the same meanings.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "trainkern/core/types.hpp"
#include "trainkern/simd/compiler.hpp"

namespace trainkern::detail::portable {

/// A kernel's first argument, which lets `dispatch` find the kernel in this namespace.
struct Target {
  static constexpr int vector_bytes = 16;
  /// The block of the output that the matrix product keeps in registers.
  static constexpr int tile_rows = 4, tile_vectors = 2;
};

/// A vector with lane-wise operators. A scalar operand stands for itself in every lane.
template <class T>
struct Pack {
  static constexpr std::size_t size = Target::vector_bytes / sizeof(T);
  T lane[size];

  Pack() = default;
  TRAINKERN_DETAIL_INLINE Pack(T x) {
    TRAINKERN_DETAIL_UNROLL
    for (T& value : lane) value = x;
  }

  /// The vector whose lane i is f(i).
  template <class F>
  TRAINKERN_DETAIL_INLINE static Pack of(F f) {
    Pack v;
    TRAINKERN_DETAIL_UNROLL
    for (std::size_t i = 0; i < size; ++i) v.lane[i] = f(i);
    return v;
  }

  T operator[](std::size_t i) const { return lane[i]; }

  friend Pack operator+(Pack a, Pack b) {
    return of([&](std::size_t i) { return a[i] + b[i]; });
  }
  friend Pack operator-(Pack a, Pack b) {
    return of([&](std::size_t i) { return a[i] - b[i]; });
  }
  friend Pack operator*(Pack a, Pack b) {
    return of([&](std::size_t i) { return a[i] * b[i]; });
  }
  friend Pack operator/(Pack a, Pack b) {
    return of([&](std::size_t i) { return a[i] / b[i]; });
  }
  friend Pack operator&(Pack a, Pack b) {
    return of([&](std::size_t i) { return a[i] & b[i]; });
  }
  friend Pack operator|(Pack a, Pack b) {
    return of([&](std::size_t i) { return a[i] | b[i]; });
  }
  friend Pack operator^(Pack a, Pack b) {
    return of([&](std::size_t i) { return a[i] ^ b[i]; });
  }
  friend Pack operator<<(Pack a, int n) {
    return of([&](std::size_t i) { return a[i] << n; });
  }
  friend Pack operator>>(Pack a, int n) {
    return of([&](std::size_t i) { return a[i] >> n; });
  }
};

using F32 = Pack<float>;
using F64 = Pack<double>;
using U32 = Pack<std::uint32_t>;

/// The same bits as another vector type.
template <class To, class From>
To as(From v) {
  return std::bit_cast<To>(v);
}

template <class T>
Pack<T> splat(T x) {
  return x;
}

/// No load or store needs alignment.
template <class V>
V load_bytes(const void* from) {
  V v;
  std::memcpy(v.lane, from, sizeof v);
  return v;
}

template <class V>
void store_bytes(void* to, V v) {
  std::memcpy(to, v.lane, sizeof v);
}

/// Between 16 bits in memory and the low or the high half of a lane. Loads zero the other half.
inline U32 load(const std::uint16_t* from) {
  return U32::of([&](std::size_t i) { return from[i]; });
}
inline U32 load_high(const std::uint16_t* from) { return load(from) << 16; }
inline void store_high(std::uint16_t* to, U32 v) {
  for (std::size_t i = 0; i < U32::size; ++i) to[i] = static_cast<std::uint16_t>(v[i] >> 16);
}

/// Storing rounds to nearest even.
inline F32 load(const Eigen::half* from) {
  return F32::of([&](std::size_t i) { return static_cast<float>(from[i]); });
}
inline void store(Eigen::half* to, F32 v) {
  for (std::size_t i = 0; i < F32::size; ++i) to[i] = Eigen::half(v[i]);
}

/// Stores each lane as two values, the low half first.
inline void store_halves(std::uint16_t* to, U32 v) {
  TRAINKERN_DETAIL_UNROLL
  for (std::size_t i = 0; i < 2 * U32::size; ++i)
    to[i] = static_cast<std::uint16_t>(v[i / 2] >> (i % 2 * 16));
}

/// a * b + c; rounded once where the CPU can do that.
template <class T>
Pack<T> mul_add(Pack<T> a, Pack<T> b, Pack<T> c) {
  return a * b + c;
}

template <class T>
Pack<T> sqrt(Pack<T> v) {
  return Pack<T>::of([&](std::size_t i) { return std::sqrt(v[i]); });
}

/// NaN stays NaN.
inline F32 clamp(F32 v, F32 low, F32 high) {
  return F32::of([&](std::size_t i) { return std::min(std::max(v[i], low[i]), high[i]); });
}

/// a < b ? yes : no. Integers must be below 2^31.
template <class T>
F32 where_less(Pack<T> a, Pack<T> b, F32 yes, F32 no) {
  return F32::of([&](std::size_t i) { return a[i] < b[i] ? yes[i] : no[i]; });
}

/// v, but `otherwise` where `test` is NaN.
inline F32 unless_nan(F32 test, F32 v, F32 otherwise) {
  return F32::of([&](std::size_t i) { return std::isnan(test[i]) ? otherwise[i] : v[i]; });
}

/// Bit i tells whether a < b in lane i. Both must be below 2^31.
inline unsigned less_bits(U32 a, U32 b) {
  unsigned bits = 0;
  for (std::size_t i = 0; i < U32::size; ++i) bits |= static_cast<unsigned>(a[i] < b[i]) << i;
  return bits;
}

/// Zeroes lane i unless bit first + i is set.
template <class T>
Pack<T> keep(Pack<T> v, unsigned bits, int first = 0) {
  using Word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  return as<Pack<T>>(as<Pack<Word>>(v) &
                     Pack<Word>::of([&](std::size_t i) { return Word{0} - ((bits >> first >> i) & 1U); }));
}

/// The full products of the even lanes, each as its low word and then its high word.
inline U32 mul_even(U32 a, U32 b) {
  return U32::of([&](std::size_t i) {
    return static_cast<std::uint32_t>(std::uint64_t{a[i & 2]} * b[i & 2] >> (i % 2 * 32));
  });
}

/// Moves each odd lane into the even lane before it. The odd lanes are left unspecified.
inline U32 odd_to_even(U32 v) {
  return U32::of([&](std::size_t i) { return v[i | 1]; });
}

/// Within every four lanes: a[i], a[j], b[i], b[j].
template <int i, int j>
U32 pick(U32 a, U32 b) {
  return U32::of([&](std::size_t lane) { return (lane < 2 ? a : b)[lane % 2 == 0 ? i : j]; });
}

}  // namespace trainkern::detail::portable
