#pragma once

#include <cstdint>

#include "trainkern/matmul/cpu/rows.hpp"
#include "trainkern/simd/cache.hpp"

namespace trainkern::detail {

/// Fetches a block of a matrix into the second-level cache, a few lines at each of some calls. Fetched at once, they
/// would fill the core's queue of misses, and stall its arithmetic.
class BlockAhead {
 public:
  /// Fetches nothing.
  BlockAhead() = default;

  template <class T>
  BlockAhead(Rows<T> corner, Index rows, Index cols, Index calls)
      : data_(corner.data), stride_(corner.stride * size_of<T>), bytes_(cols * size_of<T>) {
    const bool starts_lines =
        (reinterpret_cast<std::uintptr_t>(data_) | static_cast<std::uintptr_t>(stride_)) % cache_line == 0;
    if (!starts_lines) bytes_ += cache_line - 1;
    lines_per_call_ = ceil_div(rows * ceil_div(bytes_, cache_line), calls);
  }

  /// Starts again, on the block that lies so many rows below the first.
  void move_to(Index row) {
    row_ = row * stride_;
    byte_ = 0;
  }

  TRAINKERN_DETAIL_INLINE void fetch() {
    for (Index i = 0; i < lines_per_call_; ++i) {
      prefetch<CacheLevel::second>(data_, row_ + byte_);
      byte_ += cache_line;
      const bool row_ends = byte_ >= bytes_;
      row_ += row_ends ? stride_ : 0;
      byte_ = row_ends ? 0 : byte_;
    }
  }

 private:
  const void* data_ = nullptr;
  Index stride_ = 0, bytes_ = 0, lines_per_call_ = 0, row_ = 0, byte_ = 0;
};

}  // namespace trainkern::detail
