#pragma once

// How the device's resources are given back. A destructor cannot choose when it runs, and CUDA has two bad times:
//
// - After main, any call is undefined. So a thread that is ending frees nothing, and leaves its memory to the others.
// - During a capture, a call that waits for the device spoils the graph. cudaFree has a mode in which it does not, but
//   cublasDestroy has none. So cuBLAS's handles are kept for the next workspace, until the program releases them.

#include <cuda_runtime.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace trainkern::detail::gpu {

/// A handle of cuBLAS. It has no type here, so that only programs with products link that library.
struct BlasHandle {
  int device = 0;
  std::unique_ptr<void, void (*)(void*)> handle{nullptr, nullptr};
};

/// A destructor cannot throw, so a failure is ignored here. CUDA keeps the error, and reports it at the next call.
inline void free_now(void* data) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode));
  static_cast<void>(cudaFree(data));
  static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode));
}

/// What has no owner any more, but could not be given back yet.
class Leftovers {
 public:
  /// It is never destroyed: the end of the process gives all back.
  static Leftovers& of_process() {
    static auto* const leftovers = new Leftovers;
    return *leftovers;
  }

  void keep_memory(void* data) {
    const std::scoped_lock lock(mutex_);
    memory_.push_back(data);
  }

  void free_memory() {
    const std::scoped_lock lock(mutex_);
    for (void* data : memory_) free_now(data);
    memory_.clear();
  }

  void keep_handle(std::unique_ptr<BlasHandle> handle) {
    const std::scoped_lock lock(mutex_);
    handles_.push_back(std::move(handle));
  }

  /// Null if none of that device is kept.
  std::unique_ptr<BlasHandle> take_handle(int device) {
    const std::scoped_lock lock(mutex_);
    const auto found =
        std::find_if(handles_.begin(), handles_.end(), [&](const auto& kept) { return kept->device == device; });
    if (found == handles_.end()) return nullptr;
    std::unique_ptr<BlasHandle> handle = std::move(*found);
    handles_.erase(found);
    return handle;
  }

  void destroy_handles(int device) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(handles_, [&](const auto& kept) { return kept->device == device; });
  }

 private:
  std::mutex mutex_;
  std::vector<void*> memory_;
  std::vector<std::unique_ptr<BlasHandle>> handles_;
};

/// Declare one thread_local: its destructor notes that the thread is ending.
///
/// The main thread's is destroyed before any static object.
class EndOfThread {
 public:
  EndOfThread() = default;
  EndOfThread(const EndOfThread&) = delete;
  EndOfThread& operator=(const EndOfThread&) = delete;
  ~EndOfThread() { flag() = true; }

  [[nodiscard]] static bool has_come() { return flag(); }

 private:
  static bool& flag() {
    thread_local bool has_come = false;
    return has_come;
  }
};

struct FreeOnDevice {
  void operator()(void* data) const {
    if (EndOfThread::has_come()) {
      Leftovers::of_process().keep_memory(data);
    } else {
      free_now(data);
    }
  }
};

struct KeepForReuse {
  void operator()(BlasHandle* handle) const {
    Leftovers::of_process().keep_handle(std::unique_ptr<BlasHandle>(handle));
  }
};

}  // namespace trainkern::detail::gpu
