#pragma once

// The products, which cuBLAS does.

#include <cublas_v2.h>

#include <cstddef>
#include <limits>
#include <memory>
#include <string_view>
#include <type_traits>

#include "trainkern/core/cuda/arrays.hpp"
#include "trainkern/matmul/cpu/product.hpp"

namespace trainkern::detail::gpu {

/// The workspace's handle, set up for one call.
///
/// With memory of our own, cuBLAS allocates nothing, in a graph or outside, and repeats its bits from run to run
/// whatever other streams do.
class Blas {
 public:
  explicit Blas(Call& call) : call_(call) {
    std::shared_ptr<void>& kept = call.workspace().blas_;
    if (!kept) kept = make_state();
    const State& state = *static_cast<State*>(kept.get());
    handle_ = state.handle.get();
    // In this order, since setting the stream goes back to cuBLAS's own memory.
    succeeds("cublasSetStream", cublasSetStream(handle_, call.context.stream));
    succeeds("cublasSetWorkspace", cublasSetWorkspace(handle_, state.memory.get(), memory_bytes));
  }

  /// Without the bias and the activation. A failed check does not stop it.
  void multiply(const Product<float>& job) const {
    if (job.out.size() == 0) return;
    if (job.depth() == 0) {
      if (!job.accumulate) zero_matrix(call_, job.out);
      return;
    }
    // cuBLAS is column-major, so it sees each matrix transposed, and computes the transposed product.
    const auto operation = [](bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; };
    const cublasComputeType_t precision = call_.context.allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    const float alpha = 1, beta = job.accumulate ? 1 : 0;
    succeeds("cublasGemmEx",
             cublasGemmEx(handle_, operation(job.transpose_b), operation(job.transpose_a), narrow(job.out.cols()),
                          narrow(job.out.rows()), narrow(job.depth()), &alpha, job.b.data(), CUDA_R_32F,
                          narrow(job.b.row_stride()), job.a.data(), CUDA_R_32F, narrow(job.a.row_stride()), &beta,
                          job.out.data(), CUDA_R_32F, narrow(job.out.row_stride()), precision, CUBLAS_GEMM_DEFAULT));
  }

 private:
  /// What NVIDIA recommends for Hopper, and more than for earlier GPUs.
  static constexpr Index memory_bytes = Index{32} << 20;

  struct Destroy {
    void operator()(cublasHandle_t handle) const { static_cast<void>(cublasDestroy(handle)); }
  };

  struct State {
    DevicePointer<std::byte> memory;
    std::unique_ptr<std::remove_pointer_t<cublasHandle_t>, Destroy> handle;
  };

  [[nodiscard]] std::shared_ptr<State> make_state() const {
    check_not_capturing(call_.check, call_.context.stream);
    auto state = std::make_shared<State>();
    state->memory = allocate<std::byte>(call_.check, memory_bytes);
    cublasHandle_t handle = nullptr;
    succeeds("cublasCreate", cublasCreate(&handle));
    state->handle.reset(handle);
    return state;
  }

  void succeeds(std::string_view operation, cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS)
      fail(call_.check.function, operation, " failed: ", cublasGetStatusString(status));
  }

  [[nodiscard]] int narrow(Index size) const {
    call_.check.that(size <= std::numeric_limits<int>::max(), "a product has the size or stride ", size,
                     ", but cuBLAS takes less than 2^31");
    return static_cast<int>(size);
  }

  const Call& call_;
  cublasHandle_t handle_ = nullptr;
};

}  // namespace trainkern::detail::gpu
