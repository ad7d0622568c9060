// The stand-in for CUDA's runtime: memory, streams and graphs.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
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
  bool capture_is_spoilt = false;
  int calls_before_failure = -1, architecture = 8;
  long launches = 0;
  bool main_has_ended = false;
};

thread_local cudaError_t last_error = cudaSuccess;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

/// It outlasts all that may hold device memory.
Device& device() {
  static auto* const the_device = new Device;
  if (the_device->main_has_ended) {
    std::fputs("test bed: CUDA was called after main\n", stderr);
    std::abort();
  }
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

bool is_capturing() { return device().capturing != nullptr; }

cudaError_t failure(cudaError_t status) { return last_error = status; }

cudaError_t status_of_call() { return call_fails() ? failure(cudaErrorUnknown) : cudaSuccess; }

cudaError_t spoil_capture() {
  device().capture_is_spoilt = true;
  return failure(cudaErrorStreamCaptureUnsupported);
}

/// CUDA calls allocating and freeing "potentially unsafe", and refuses them during a capture unless told otherwise.
bool is_unsafe_now() { return is_capturing() && capture_mode != cudaStreamCaptureModeRelaxed; }

constexpr std::size_t most_pitch = std::numeric_limits<int>::max();

std::size_t extent(std::size_t pitch, std::size_t width, std::size_t height) { return (height - 1) * pitch + width; }

cudaError_t copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch, std::size_t width,
                      std::size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  if (width == 0 || height == 0) return status_of_call();
  const bool to_fits = is_on_device(to, extent(to_pitch, width, height)) == (kind != cudaMemcpyDeviceToHost);
  const bool from_fits = is_on_device(from, extent(from_pitch, width, height)) == (kind != cudaMemcpyHostToDevice);
  if (!to_fits || !from_fits || width > std::min(to_pitch, from_pitch)) return failure(cudaErrorInvalidValue);
  return enqueue(stream, [=] {
    for (std::size_t row = 0; row < height; ++row)
      std::memcpy(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch, width);
  });
}

cudaError_t fill_rows(void* to, std::size_t pitch, int byte, std::size_t width, std::size_t height,
                      cudaStream_t stream) {
  if (width == 0 || height == 0) return status_of_call();
  if (!is_on_device(to, extent(pitch, width, height)) || width > pitch) return failure(cudaErrorInvalidValue);
  return enqueue(stream, [=] {
    for (std::size_t row = 0; row < height; ++row) std::memset(static_cast<char*>(to) + row * pitch, byte, width);
  });
}

}  // namespace

void fail_after(int calls) { device().calls_before_failure = calls; }
bool failure_is_pending() { return device().calls_before_failure >= 0; }
bool call_fails() { return failure_is_pending() && device().calls_before_failure-- == 0; }
long launches() { return device().launches; }
void set_architecture(int major) { device().architecture = major; }
void end_main() { device().main_has_ended = true; }

std::size_t bytes_in_use() {
  std::size_t sum = 0;
  for (const auto& [data, bytes] : device().allocations) sum += bytes;
  return sum;
}

bool wait_for_device() {
  if (is_capturing()) spoil_capture();
  return !is_capturing();
}

bool is_on_device(const void* data, std::size_t bytes) {
  const auto* const first = static_cast<const char*>(data);
  auto found = device().allocations.upper_bound(first);
  if (found == device().allocations.begin()) return false;
  --found;
  return static_cast<std::size_t>(first - found->first) + bytes <= found->second;
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  if (call_fails()) return failure(cudaErrorUnknown);
  ++device().launches;
  if (!is_capturing()) {
    run(work);
    return cudaSuccess;
  }
  if (stream != device().capturing) return spoil_capture();
  if (device().capture_is_spoilt) return failure(cudaErrorStreamCaptureInvalidated);
  device().captured.work.push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  const bool grid_fits = grid.x >= 1 && grid.x < 1U << 31 && grid.y >= 1 && grid.y <= 65535 && grid.z == 1;
  const bool block_fits = block.x >= 1 && block.x <= 1024 && block.y == 1 && block.z == 1;
  if (!grid_fits || !block_fits) return failure(cudaErrorInvalidConfiguration);
  return enqueue(config.stream, [grid, block, thread = std::move(thread)] { run_grid(grid, block, thread); });
}

}  // namespace bed

using namespace bed;

const char* cudaGetErrorString(cudaError_t status) {
  constexpr const char* texts[]{"no error",
                                "invalid argument",
                                "out of memory",
                                "invalid configuration argument",
                                "invalid pitch argument",
                                "operation not permitted when stream is capturing",
                                "operation failed due to a previous error during capture",
                                "unknown error"};
  return texts[status];
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return status_of_call();
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return status_of_call();
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? multiprocessors : device().architecture;
  return status_of_call();
}

cudaError_t cudaMalloc(void** data, std::size_t bytes) {
  constexpr std::size_t capacity = std::size_t{8} << 30, most_filled = 4 << 20;
  if (is_unsafe_now()) return spoil_capture();
  if (call_fails()) return failure(cudaErrorUnknown);
  *data = bytes <= capacity ? ::operator new(bytes, alignment, std::nothrow) : nullptr;
  if (*data == nullptr) return failure(cudaErrorMemoryAllocation);
  std::memset(*data, 0xFF, std::min(bytes, most_filled));
  device().allocations[static_cast<char*>(*data)] = bytes;
  open_memory(false);
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  if (is_unsafe_now()) return spoil_capture();
  if (device().allocations.erase(static_cast<char*>(data)) == 0) return failure(cudaErrorInvalidValue);
  ::operator delete(data, alignment);
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                              std::size_t width, std::size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  if (std::max(to_pitch, from_pitch) > most_pitch) return failure(cudaErrorInvalidPitchValue);
  return copy_rows(to, to_pitch, from, from_pitch, width, height, kind, stream);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_rows(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemset2DAsync(void* to, std::size_t pitch, int byte, std::size_t width, std::size_t height,
                              cudaStream_t stream) {
  if (pitch > most_pitch) return failure(cudaErrorInvalidPitchValue);
  return fill_rows(to, pitch, byte, width, height, stream);
}

cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t stream) {
  return fill_rows(to, bytes, byte, bytes, 1, stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) {
  return is_capturing() ? spoil_capture() : status_of_call();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (stream == nullptr || is_capturing()) return failure(cudaErrorStreamCaptureUnsupported);
  device().capturing = stream;
  device().capture_is_spoilt = false;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  static_cast<void>(device());
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status =
      is_capturing() && stream == device().capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return status_of_call();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (!is_capturing() || stream != device().capturing) return failure(cudaErrorInvalidValue);
  device().capturing = nullptr;
  CUgraph_st captured = std::exchange(device().captured, {});
  *graph = nullptr;
  if (device().capture_is_spoilt) return failure(cudaErrorStreamCaptureInvalidated);
  *graph = new CUgraph_st(std::move(captured));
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
