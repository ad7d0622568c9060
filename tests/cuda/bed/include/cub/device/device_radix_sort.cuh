#pragma once

// A STAND-IN for CUB's sort, with only what trainkern uses: see bed.hpp. It sorts on the host.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace cub {

struct DeviceRadixSort {
  /// For keys of 32 or 64 bits.
  template <class Key>
  // NOLINTNEXTLINE(readability-identifier-naming): the name is CUB's.
  static cudaError_t SortPairs(void* storage, std::size_t& storage_bytes, const Key* keys_in, Key* keys_out,
                               const int* values_in, int* values_out, int count, int begin_bit, int end_bit,
                               cudaStream_t stream);
};

}  // namespace cub
