#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>

#include "trainkern/module/state/tensor.hpp"

namespace trainkern::detail {

/// Rounds once, to nearest even.
template <Real To, Real From>
To convert_real(From value) {
  if constexpr (std::is_same_v<From, double> && SixteenBit<To>) {
    // The step to float rounds to odd, so that an inexact value cannot look like a tie in the step to 16 bits.
    auto narrow = static_cast<float>(value);
    const double error = value - static_cast<double>(narrow);
    if (std::isfinite(error) && error != 0 && std::bit_cast<std::uint32_t>(narrow) % 2 == 0)
      narrow = std::nextafter(narrow, error > 0 ? HUGE_VALF : -HUGE_VALF);
    return static_cast<To>(narrow);
  } else {
    return static_cast<To>(static_cast<Compute<From>>(value));
  }
}

/// Calls visit(elements done, values, count) for piece after piece of `count` elements from the `first` on.
///
/// The piece lies on the stack, since a load that has begun to write must not fail for want of memory.
template <class T, class Visit>
void for_each_piece(const TensorInfo& tensor, Index first, Index count, const Visit& visit) {
  constexpr Index piece_size = (1 << 15) / size_of<T>;
  alignas(T) std::array<std::byte, piece_size * sizeof(T)> piece;
  for (Index done = 0; done < count; done += piece_size) {
    const Index size = std::min(piece_size, count - done);
    tensor.file->read(tensor, first + done, size, dtype_of<T>(), piece.data());
    visit(done, reinterpret_cast<const T*>(piece.data()), size);
  }
}

/// As TensorFile::read, for two real types that differ.
inline void read_converted(const TensorInfo& tensor, Index first, Index count, Dtype dtype, void* out) {
  with_real_type(tensor.dtype, [&]<class From>(From /*zero*/) {
    for_each_piece<From>(tensor, first, count, [&](Index done, const From* values, Index size) {
      with_real_type(dtype, [&]<class To>(To /*zero*/) {
        std::transform(values, values + size, static_cast<To*>(out) + done, convert_real<To, From>);
      });
    });
  });
}

/// A finite value of a real tensor that would become infinite in `dtype`, if there is one.
inline std::optional<double> overflowing_value(const TensorInfo& tensor, Dtype dtype) {
  std::optional<double> found;
  with_real_type(dtype, [&]<class To>(To /*zero*/) {
    const double largest = largest_value<To>();
    double largest_stored = 0;
    with_real_type(tensor.dtype, [&]<class From>(From /*zero*/) { largest_stored = largest_value<From>(); });
    if (largest_stored <= largest) return;
    const auto scan = [&](Index /*done*/, const double* values, Index size) {
      for (const double value : std::span(values, values + size)) {
        if (std::abs(value) <= largest || !std::isfinite(value)) continue;
        if (std::isinf(static_cast<Compute<To>>(convert_real<To>(value)))) found = value;
      }
    };
    for_each_piece<double>(tensor, 0, element_count(tensor.shape), scan);
  });
  return found;
}

}  // namespace trainkern::detail
