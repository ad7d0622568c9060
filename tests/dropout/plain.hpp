#pragma once

#include <cmath>

#include "kernels/dropout.hpp"
#include "support/contexts.hpp"
#include "support/matrices.hpp"
#include "trainkern/dropout.hpp"

namespace trainkern::test {

/// The documented rule, an element at a time.
inline bool plain_kept(const Dropout& options, Index cols, Index r, Index c) {
  const auto i =
      static_cast<std::uint64_t>(options.offset + r * (options.row_pitch == 0 ? cols : options.row_pitch) + c);
  const std::uint32_t word = detail::philox(options.key.seed, options.key.stream, i / 8)[i % 8 / 2];
  return !options.training || (i % 2 == 0 ? word & 0xFFFF : word >> 16) >= std::floor(options.rate * 65536 + 0.5);
}

inline Dropout random_dropout(Random& random, Index cols) {
  return {.rate = random.pick({0.0, 1e-6, 0.1, 0.1, 0.37, 0.9, 1.0}),
          .key = {random.bits(), random.bits()},
          .training = random.chance(0.9),
          .offset = random.pick<Index>({0, 5, (Index{1} << 32) - 70, (Index{1} << 35) - 301, (Index{1} << 62) + 9}),
          .row_pitch = random.pick<Index>({0, 0, cols + 3, (Index{1} << 33) + 1})};
}

inline Matrix<bool> kept_of(const DropoutMask& mask) {
  Matrix<bool> kept(mask.rows(), mask.cols());
  for (Index i = 0; i < kept.size(); ++i) kept(i) = mask.kept(i / kept.cols(), i % kept.cols());
  return kept;
}

}  // namespace trainkern::test
