// The stand-in for CUDA's runtime: memory, streams and graphs.

#include <algorithm>
#include <cstring>
#include <map>
#include <new>
#include <vector>

#include "bed.hpp"
#include "sanitizer.hpp"

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
struct CUstream_st {};
struct CUgraph_st {
  std::vector<std::function<void()>> work;
};
struct CUgraphExec_st : CUgraph_st {};
// NOLINTEND(readability-identifier-naming)

namespace bed {
namespace {

constexpr std::align_val_t alignment{256};
constexpr int multiprocessors = 1;  // so that kernels have to stride

struct Device {
  std::map<const char*, std::size_t> allocations;
  cudaStream_t capturing = nullptr;
  CUgraph_st captured;
  int calls_before_failure = -1;
};

/// It outlasts all that may hold device memory.
Device& device() {
  static auto* const the_device = new Device;
  return *the_device;
}

/// The start of each allocation is enough to show that the host follows a pointer to the device.
void open_memory([[maybe_unused]] bool open) {
#if defined(BED_HAS_ASAN)
  for (const auto& [data, bytes] : device().allocations)
    (open ? __asan_unpoison_memory_region : __asan_poison_memory_region)(data, std::min<std::size_t>(bytes, 4096));
#endif
}

void run(const std::function<void()>& work) {
  open_memory(true);
  work();
  open_memory(false);
}

cudaError_t status_of_call() { return call_fails() ? cudaErrorUnknown : cudaSuccess; }

/// For what is not allowed during a capture.
cudaError_t status_of_eager_call() { return is_capturing() ? cudaErrorStreamCaptureUnsupported : status_of_call(); }

std::size_t extent(std::size_t pitch, std::size_t width, std::size_t height) { return (height - 1) * pitch + width; }

}  // namespace

void fail_after(int calls) { device().calls_before_failure = calls; }
bool failure_is_pending() { return device().calls_before_failure >= 0; }
bool call_fails() { return failure_is_pending() && device().calls_before_failure-- == 0; }
bool is_capturing() { return device().capturing != nullptr; }

bool is_on_device(const void* data, std::size_t bytes) {
  const auto* const first = static_cast<const char*>(data);
  auto found = device().allocations.upper_bound(first);
  if (found == device().allocations.begin()) return false;
  --found;
  return static_cast<std::size_t>(first - found->first) + bytes <= found->second;
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  if (call_fails()) return cudaErrorUnknown;
  if (!is_capturing()) {
    run(work);
    return cudaSuccess;
  }
  if (stream != device().capturing) return cudaErrorStreamCaptureUnsupported;
  device().captured.work.push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  const bool grid_fits = grid.x >= 1 && grid.x < 1U << 31 && grid.y >= 1 && grid.y <= 65535 && grid.z == 1;
  const bool block_fits = block.x >= 1 && block.x <= 1024 && block.y == 1 && block.z == 1;
  if (!grid_fits || !block_fits) return cudaErrorInvalidConfiguration;
  return enqueue(config.stream, [grid, block, thread = std::move(thread)] { run_grid(grid, block, thread); });
}

}  // namespace bed

using namespace bed;

const char* cudaGetErrorString(cudaError_t status) {
  constexpr const char* texts[]{"no error",
                                "invalid argument",
                                "out of memory",
                                "invalid configuration argument",
                                "operation not permitted when stream is capturing",
                                "unknown error"};
  return texts[status];
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return status_of_call();
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return status_of_call();
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*attribute*/, int /*device*/) {
  *value = multiprocessors;
  return status_of_call();
}

cudaError_t cudaMalloc(void** data, std::size_t bytes) {
  constexpr std::size_t capacity = std::size_t{8} << 30, most_filled = 4 << 20;
  if (const cudaError_t status = status_of_eager_call(); status != cudaSuccess) return status;
  *data = bytes <= capacity ? ::operator new(bytes, alignment, std::nothrow) : nullptr;
  if (*data == nullptr) return cudaErrorMemoryAllocation;
  std::memset(*data, 0xFF, std::min(bytes, most_filled));
  device().allocations[static_cast<char*>(*data)] = bytes;
  open_memory(false);
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  if (device().allocations.erase(static_cast<char*>(data)) == 0) return cudaErrorInvalidValue;
  ::operator delete(data, alignment);
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                              std::size_t width, std::size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  if (width == 0 || height == 0) return status_of_call();
  const bool to_fits = is_on_device(to, extent(to_pitch, width, height)) == (kind != cudaMemcpyDeviceToHost);
  const bool from_fits = is_on_device(from, extent(from_pitch, width, height)) == (kind != cudaMemcpyHostToDevice);
  if (!to_fits || !from_fits || width > std::min(to_pitch, from_pitch)) return cudaErrorInvalidValue;
  return enqueue(stream, [=] {
    for (std::size_t row = 0; row < height; ++row)
      std::memcpy(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch, width);
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemset2DAsync(void* to, std::size_t pitch, int byte, std::size_t width, std::size_t height,
                              cudaStream_t stream) {
  if (width == 0 || height == 0) return status_of_call();
  if (!is_on_device(to, extent(pitch, width, height)) || width > pitch) return cudaErrorInvalidValue;
  return enqueue(stream, [=] {
    for (std::size_t row = 0; row < height; ++row) std::memset(static_cast<char*>(to) + row * pitch, byte, width);
  });
}

cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t stream) {
  return cudaMemset2DAsync(to, bytes, byte, bytes, 1, stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) { return status_of_eager_call(); }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (stream == nullptr || is_capturing()) return cudaErrorStreamCaptureUnsupported;
  device().capturing = stream;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status =
      is_capturing() && stream == device().capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return status_of_call();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (!is_capturing() || stream != device().capturing) return cudaErrorInvalidValue;
  device().capturing = nullptr;
  *graph = new CUgraph_st(std::exchange(device().captured, {}));
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return enqueue(stream, [executable] {
    for (const auto& work : executable->work) work();
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
