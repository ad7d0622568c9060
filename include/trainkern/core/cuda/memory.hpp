#pragma once

// Device memory, and the check of the runtime's statuses.

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/core/check.hpp"
#include "trainkern/core/cuda/leftovers.hpp"

namespace trainkern::detail::gpu {

/// Throws Error unless `operation` has succeeded.
inline void check_status(const Check& check, std::string_view operation, cudaError_t status) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // or the program's next check of it would report this one again
  fail(check.function, operation, " failed: ", cudaGetErrorString(status));
}

inline int current_device(const Check& check) {
  int device = 0;
  check_status(check, "cudaGetDevice", cudaGetDevice(&device));
  return device;
}

inline void wait_for(const Check& check, cudaStream_t stream) {
  check_status(check, "cudaStreamSynchronize", cudaStreamSynchronize(stream));
}

inline bool is_capturing(const Check& check, cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check_status(check, "cudaStreamIsCapturing", cudaStreamIsCapturing(stream, &capture));
  return capture != cudaStreamCaptureStatusNone;
}

inline void check_not_capturing(const Check& check, cudaStream_t stream) {
  check.that(!is_capturing(check, stream),
             "this call has to allocate or wait, which a graph cannot hold: if it is part of a step, run that once "
             "before the capture, with the same shapes, stream and workspace");
}

template <class T>
using DevicePointer = std::unique_ptr<T, FreeOnDevice>;

/// Uninitialised elements, or null for none.
template <class T>
DevicePointer<T> allocate(const Check& check, Index count) {
  const Index bytes = checked_product(check.function, count, size_of<T>);
  thread_local const EndOfThread for_static_owners;
  Leftovers::of_process().free_memory();
  void* data = nullptr;
  if (bytes > 0) check_status(check, "cudaMalloc", cudaMalloc(&data, static_cast<std::size_t>(bytes)));
  return DevicePointer<T>(static_cast<T*>(data));
}

/// It waits, so that every stream finds the zeros.
template <class T>
DevicePointer<T> allocate_zeros(const Check& check, Index count) {
  DevicePointer<T> zeros = allocate<T>(check, count);
  if (count == 0) return zeros;
  const auto bytes = static_cast<std::size_t>(count * size_of<T>);
  check_status(check, "cudaMemsetAsync", cudaMemsetAsync(zeros.get(), 0, bytes, cudaStream_t{}));
  wait_for(check, cudaStream_t{});
  return zeros;
}

/// Memory that grows to the largest need that it meets. A block that a graph has captured lives as long as this does.
class GrowingMemory {
 public:
  /// Returns at least `bytes`, of which the first `kept` stay as they are. A failure leaves all as it was.
  std::byte* reserve(const Check& check, cudaStream_t stream, Index bytes, Index kept = 0) {
    if (bytes > this->bytes()) grow(check, stream, bytes, kept);
    captured_ = captured_ || is_capturing(check, stream);
    return block_.get();
  }

  [[nodiscard]] std::byte* data() const { return block_.get(); }
  [[nodiscard]] Index bytes() const { return block_ ? bytes_ : 0; }

 private:
  void grow(const Check& check, cudaStream_t stream, Index bytes, Index kept) {
    check_not_capturing(check, stream);
    DevicePointer<std::byte> larger = allocate<std::byte>(check, bytes);
    if (kept > 0) {
      const auto size = static_cast<std::size_t>(kept);
      check_status(check, "cudaMemcpyAsync",
                   cudaMemcpyAsync(larger.get(), block_.get(), size, cudaMemcpyDeviceToDevice, stream));
    }
    wait_for(check, stream);  // its kernels may still use the old block
    if (captured_) outgrown_.push_back(std::move(block_));
    block_ = std::move(larger);
    bytes_ = bytes;
    captured_ = false;
  }

  DevicePointer<std::byte> block_;
  Index bytes_ = 0;
  bool captured_ = false;
  std::vector<DevicePointer<std::byte>> outgrown_;
};

}  // namespace trainkern::detail::gpu
