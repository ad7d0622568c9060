#pragma once

// The library's only __global__ functions. A kernel is a struct of its arguments, which one of them calls.
//
// Each strides over its work, so that a grid of any size gives the same bits.

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "trainkern/core/views.hpp"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "trainkern needs a GPU of compute capability 7.0 or later: name yours to nvcc, as in -arch=sm_80"
#endif

#if defined(__CUDA_ARCH__)
// An array stays in registers only if every loop over it is unrolled.
#define TRAINKERN_DETAIL_DEVICE_UNROLL _Pragma("unroll")
#else
#define TRAINKERN_DETAIL_DEVICE_UNROLL
#endif

namespace trainkern::detail::gpu {

inline constexpr int warp_threads = 32, block_threads = 256;

/// The launch bound on the blocks of a multiprocessor. Without it, ptxas spills a few registers to fit one more block.
inline constexpr int least_blocks = 2;

/// The threads that share a row of this many parts: a power of two, up to `most`.
inline int lanes_for(Index parts, int most = block_threads) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::clamp<Index>(parts, 1, most))));
}

/// Some neighbouring elements of a row.
struct Place {
  Index row, col;
  int count;
};

/// The threads that work on one row together: a whole block, or a warp or an aligned part of one.
struct Team {
  int lanes, lane;

  /// Gives every thread the same combination of all their values. All must call it.
  template <class T, class Combine>
  [[nodiscard]] __device__ T reduce(T value, Combine combine) const {
    const int width = min_of(lanes, warp_threads);
    const unsigned first_in_warp =
        threadIdx.x % warp_threads / static_cast<unsigned>(width) * static_cast<unsigned>(width);
    const unsigned members = ~0U >> (warp_threads - width) << first_in_warp;
    for (int distance = width / 2; distance > 0; distance /= 2)
      value = combine(value, __shfl_xor_sync(members, value, distance));
    if (lanes <= warp_threads) return value;

    __shared__ T of_warps[block_threads / warp_threads];
    if (lane % warp_threads == 0) of_warps[lane / warp_threads] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < block_threads / warp_threads; ++warp) value = combine(value, of_warps[warp]);
    __syncthreads();  // before the next call writes
    return value;
  }

  template <class T>
  [[nodiscard]] __device__ T sum(T value) const {
    return reduce(value, [](T a, T b) { return a + b; });
  }

  [[nodiscard]] __device__ double sum_of_all(VectorView<const double> values) const {
    double own = 0;
    for (Index i = lane; i < values.size(); i += lanes) own += values[i];
    return sum(own);
  }

  /// For values that are not NaN.
  template <class T>
  [[nodiscard]] __device__ T largest(T value) const {
    return reduce(value, [](T a, T b) { return max_of(a, b); });
  }

  /// Gives every thread the value of `shared`. Only the first reads it, and so may write it while others lag behind.
  template <class T>
  [[nodiscard]] __device__ T read(const T& shared) const {
    return sum(lane == 0 ? shared : T{0});
  }
};

/// `stopped` is null, or tells whether a check of the call has failed.
__device__ inline bool is_stopped(const int* stopped) { return stopped != nullptr && *stopped != 0; }

/// A kernel whose end_block() all threads of a block call, once they have done their work.
template <class Kernel>
concept EndsBlocks = requires {
  &Kernel::end_block;
};

template <class Kernel>
__device__ void end_block(const Kernel& kernel) {
  if constexpr (EndsBlocks<Kernel>) kernel.end_block();
}

template <class Kernel>
__global__ void run_once(const __grid_constant__ Kernel kernel, const int* stopped) {
  if (!is_stopped(stopped)) kernel();
}

template <class Kernel>
__global__ void __launch_bounds__(block_threads, least_blocks)
    run_for_indices(const __grid_constant__ Kernel kernel, const int* stopped, Index count) {
  if (is_stopped(stopped)) return;
  const Index stride = Index{gridDim.x} * block_threads;
  for (Index i = Index{blockIdx.x} * block_threads + threadIdx.x; i < count; i += stride) kernel(i);
  end_block(kernel);
}

/// A block has `lanes` threads across, each with `width` columns, and as many rows as that leaves.
template <int width, class Kernel>
__global__ void __launch_bounds__(block_threads, least_blocks)
    run_for_places(const __grid_constant__ Kernel kernel, const int* stopped, Index rows, Index cols, unsigned lanes) {
  if (is_stopped(stopped)) return;
  const Index block_rows = block_threads / lanes;
  const Index first_col = (Index{blockIdx.x} * lanes + threadIdx.x % lanes) * width;
  for (Index r = blockIdx.y * block_rows + threadIdx.x / lanes; r < rows; r += gridDim.y * block_rows) {
    for (Index c = first_col; c < cols; c += Index{gridDim.x} * lanes * width)
      kernel(Place{.row = r, .col = c, .count = static_cast<int>(min_of<Index>(width, cols - c))});
  }
  end_block(kernel);
}

template <class Kernel>
__global__ void __launch_bounds__(block_threads, least_blocks)
    run_for_teams(const __grid_constant__ Kernel kernel, const int* stopped, Index rows, unsigned lanes) {
  if (is_stopped(stopped)) return;
  const Team team{.lanes = static_cast<int>(lanes), .lane = static_cast<int>(threadIdx.x % lanes)};
  const Index block_rows = block_threads / lanes;
  for (Index r = blockIdx.x * block_rows + threadIdx.x / lanes; r < rows; r += gridDim.x * block_rows) kernel(team, r);
  end_block(kernel);
}

}  // namespace trainkern::detail::gpu
