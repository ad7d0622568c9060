#pragma once

// A stream and a graph, in CUDA's own terms.

#include <cuda_runtime.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace cuda_language_model {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

template <class Handle>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

/// The default stream cannot be captured.
inline Owner<cudaStream_t> make_stream() {
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status != cudaSuccess) throw std::runtime_error(std::string("there is no GPU: ") + cudaGetErrorString(status));
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

/// Does the same work on a stream again and again: plainly at first, which allocates, and from then on as a graph.
class RepeatedWork {
 public:
  template <class Work>
  void run(cudaStream_t stream, const Work& work) {
    if (!warmed_up_) {
      work();
      warmed_up_ = true;
      return;
    }
    if (!executable_) capture(stream, work);
    check(cudaGraphLaunch(executable_.get(), stream));
  }

 private:
  template <class Work>
  void capture(cudaStream_t stream, const Work& work) {
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(stream, &graph));
    const Owner<cudaGraph_t> owner(graph, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph));
    executable_.reset(executable);
  }

  bool warmed_up_ = false;
  Owner<cudaGraphExec_t> executable_{nullptr, cudaGraphExecDestroy};
};

}  // namespace cuda_language_model
