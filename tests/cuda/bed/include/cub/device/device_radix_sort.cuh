#pragma once

// A STAND-IN for CUB's sort, with only what trainkern uses: see bed.hpp. It sorts on the host.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace cub {

struct DeviceRadixSort {
  // NOLINTNEXTLINE(readability-identifier-naming): the name is CUB's.
  static cudaError_t SortPairs(void* storage, std::size_t& storage_bytes, const std::uint64_t* keys_in,
                               std::uint64_t* keys_out, const std::ptrdiff_t* values_in, std::ptrdiff_t* values_out,
                               std::ptrdiff_t count, int begin_bit, int end_bit, cudaStream_t stream);
};

}  // namespace cub
