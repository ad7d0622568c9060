#pragma once

// The products, which cuBLAS does.

#include <cublas_v2.h>

#include <cstddef>
#include <limits>
#include <memory>
#include <string_view>

#include "trainkern/core/cuda/arrays.hpp"
#include "trainkern/matmul/cuda/operand.hpp"

namespace trainkern::detail::gpu {

/// out = a * b, added to the old out if it accumulates. a and b have one format, and the sums are float.
struct BlasProduct {
  OperandMatrix a, b;
  MatrixView<float> out;
  bool transpose_a = false, transpose_b = false, accumulate = false;

  [[nodiscard]] Index depth() const { return transpose_a ? a.rows : a.cols; }
};

/// The workspace's handle, set up for one call.
///
/// With memory of our own, cuBLAS allocates nothing, in a graph or outside, and repeats its bits from run to run
/// whatever other streams do.
class Blas {
 public:
  explicit Blas(Call& call) : call_(call) {
    cuda::Workspace& workspace = call.workspace();
    if (!workspace.blas_) {
      check_not_capturing(call.check, call.context.stream);
      workspace.blas_memory_ = allocate<std::byte>(call.check, memory_bytes);
      workspace.blas_.reset(handle_for(call.device()).release());
    }
    handle_ = static_cast<cublasHandle_t>(workspace.blas_->handle.get());
    // In this order, since setting the stream goes back to cuBLAS's own memory.
    succeeds("cublasSetStream", cublasSetStream(handle_, call.context.stream));
    succeeds("cublasSetWorkspace", cublasSetWorkspace(handle_, workspace.blas_memory_.get(), memory_bytes));
  }

  /// A failed check does not stop it.
  void multiply(const BlasProduct& job) const {
    if (job.out.size() == 0) return;
    if (job.depth() == 0) {
      if (!job.accumulate) zero_matrix(call_, job.out);
      return;
    }
    // cuBLAS is column-major, so it sees each matrix transposed, and computes the transposed product.
    const auto operation = [](bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; };
    const bool in_tf32 = job.a.format == Format::f32 && call_.context.allow_tf32;
    const cublasComputeType_t sums = in_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    const float alpha = 1, beta = job.accumulate ? 1 : 0;
    succeeds("cublasGemmEx",
             cublasGemmEx(handle_, operation(job.transpose_b), operation(job.transpose_a), narrow(job.out.cols()),
                          narrow(job.out.rows()), narrow(job.depth()), &alpha, job.b.data, type_of(job.b),
                          narrow(job.b.row_stride), job.a.data, type_of(job.a), narrow(job.a.row_stride), &beta,
                          job.out.data(), CUDA_R_32F, narrow(job.out.row_stride()), sums, CUBLAS_GEMM_DEFAULT));
  }

 private:
  /// What NVIDIA recommends for Hopper, and more than for earlier GPUs.
  static constexpr Index memory_bytes = Index{32} << 20;

  static cudaDataType type_of(const OperandMatrix& operand) {
    if (operand.format == Format::f16) return CUDA_R_16F;
    return operand.format == Format::bf16 ? CUDA_R_16BF : CUDA_R_32F;
  }

  static void destroy(void* handle) { static_cast<void>(cublasDestroy(static_cast<cublasHandle_t>(handle))); }

  [[nodiscard]] std::unique_ptr<BlasHandle> handle_for(int device) const {
    if (std::unique_ptr<BlasHandle> left_over = Leftovers::of_process().take_handle(device)) return left_over;
    auto fresh = std::make_unique<BlasHandle>();
    cublasHandle_t handle = nullptr;
    succeeds("cublasCreate", cublasCreate(&handle));
    fresh->device = device;
    fresh->handle = {handle, destroy};
    return fresh;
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
