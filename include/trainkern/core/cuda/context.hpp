#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "trainkern/core/context.hpp"
#include "trainkern/core/cuda/faults.hpp"
#include "trainkern/core/cuda/memory.hpp"

namespace trainkern {
namespace detail::gpu {
class Blas;
class Call;
}  // namespace detail::gpu

namespace cuda {

using trainkern::Precision;

/// Scratch memory on the device, cuBLAS's handle, and the flag of the checks that run there.
///
/// It serves one stream at a time, on the device where it was first used. It grows to the largest need that it meets,
/// and must outlive the graphs that were captured with it.
class Workspace {
 public:
  /// The scratch memory held, without cuBLAS's.
  [[nodiscard]] Index bytes() const { return scratch_.bytes(); }

 private:
  friend class detail::gpu::Blas;
  friend class detail::gpu::Call;

  int device_ = -1;
  detail::gpu::GrowingMemory scratch_;
  detail::gpu::DevicePointer<detail::gpu::FaultState> faults_;
  std::unique_ptr<detail::gpu::BlasHandle, detail::gpu::KeepForReuse> blas_;
  detail::gpu::DevicePointer<std::byte> blas_memory_;
};

/// Where a kernel runs: the last argument of each. The default is the default stream of the current device.
struct Context {
  cudaStream_t stream = {};
  /// Without one, each host thread has one for each stream, until the thread ends or calls release_workspace.
  Workspace* workspace = nullptr;
  /// In device memory. A kernel adds it to the stream of its RandomKey as it runs, so that a graph draws new masks.
  const std::uint64_t* key_offset = nullptr;
  /// Lets products round their operands to TF32, which has 10 bits of fraction.
  bool allow_tf32 = false;
  /// As on the host: Precision::bf16 lets products round their operands for the tensor cores, and sums stay float.
  Precision precision = Precision::inherit;
};

}  // namespace cuda
}  // namespace trainkern
