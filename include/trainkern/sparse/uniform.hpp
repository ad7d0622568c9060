#pragma once

#include <algorithm>
#include <cstdint>

#include "trainkern/core/philox.hpp"
#include "trainkern/core/seed_generator.hpp"
#include "trainkern/core/types.hpp"

namespace trainkern::detail {

/// The initial weights of a table lie within plus and minus this, as in Keras.
inline constexpr double embedding_range = 0.05;

TRAINKERN_DETAIL_HOST_DEVICE inline double uniform_within(double range, std::uint32_t word) {
  return range * (2 * unit_interval(word) - 1);
}

/// Uniform within plus and minus `range`, from Philox blocks 0, 1, ... of the stream. Rounding, which counts
/// its steps from 1, draws from far beyond those.
template <class T>
void fill_uniform(T* values, Index count, double range, std::uint64_t seed, std::uint64_t stream) {
  if (range == 0) {
    std::fill_n(values, count, T{0});
    return;
  }
  for (Index i = 0; i < count; i += 4) {
    const auto words = philox(seed, stream, static_cast<std::uint64_t>(i / 4));
    for (Index k = 0; k < std::min<Index>(4, count - i); ++k) {
      const double value = uniform_within(range, words[static_cast<std::size_t>(k)]);
      values[i + k] = static_cast<T>(static_cast<Compute<T>>(value));
    }
  }
}

template <class T>
void fill_as_embedding(T* values, Index count, RandomKey key) {
  fill_uniform(values, count, embedding_range, key.seed, key.stream);
}

}  // namespace trainkern::detail
