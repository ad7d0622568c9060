// The stand-ins for cuBLAS and CUB. They refuse what the documentation of the real ones rules out.

#include <cublas_v2.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <cub/device/device_radix_sort.cuh>
#include <numeric>
#include <utility>
#include <vector>

#include "bed.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the name is cuBLAS's.
struct cublasContext {
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
};

namespace {

cublasStatus_t status_of_call() { return bed::call_fails() ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS; }

struct ColumnMajor {
  const void* data;
  std::size_t rows, cols, leading;

  ColumnMajor(const void* its_data, int its_rows, int its_cols, int its_leading)
      : data(its_data),
        rows(static_cast<std::size_t>(its_rows)),
        cols(static_cast<std::size_t>(its_cols)),
        leading(static_cast<std::size_t>(its_leading)) {}

  [[nodiscard]] bool is_valid() const {
    return leading >= rows && bed::is_on_device(data, ((cols - 1) * leading + rows) * sizeof(float));
  }

  /// Its columns, or else its rows, one after the other. TF32 keeps 10 bits of the fraction.
  [[nodiscard]] std::vector<float> lines(bool columns, bool tf32) const {
    std::vector<float> packed(rows * cols);
    for (std::size_t c = 0; c < cols; ++c) {
      for (std::size_t r = 0; r < rows; ++r) {
        const auto bits = std::bit_cast<std::uint32_t>(static_cast<const float*>(data)[c * leading + r]);
        packed[columns ? c * rows + r : r * cols + c] = std::bit_cast<float>(tf32 ? (bits + 0x1000) & ~0x1FFFU : bits);
      }
    }
    return packed;
  }
};

}  // namespace

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an unsupported value or parameter" : "the function failed to launch";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (bed::is_capturing() || bed::call_fails()) return CUBLAS_STATUS_EXECUTION_FAILED;
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {.stream = stream, .has_workspace = false};
  return status_of_call();
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0 || !bed::is_on_device(workspace, bytes))
    return CUBLAS_STATUS_INVALID_VALUE;
  handle->has_workspace = true;
  return status_of_call();
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
                            int k, const void* alpha, const void* a, cudaDataType /*a_type*/, int lda, const void* b,
                            cudaDataType /*b_type*/, int ldb, const void* beta, void* c, cudaDataType /*c_type*/,
                            int ldc, cublasComputeType_t precision, cublasGemmAlgo_t /*algorithm*/) {
  const ColumnMajor left = transa == CUBLAS_OP_N ? ColumnMajor(a, m, k, lda) : ColumnMajor(a, k, m, lda);
  const ColumnMajor right = transb == CUBLAS_OP_N ? ColumnMajor(b, k, n, ldb) : ColumnMajor(b, n, k, ldb);
  const ColumnMajor out(c, m, n, ldc);
  // Stricter than cuBLAS, which takes empty matrices, and without a workspace may allocate.
  if (std::min({m, n, k}) < 1 || !handle->has_workspace) return CUBLAS_STATUS_INVALID_VALUE;
  if (!left.is_valid() || !right.is_valid() || !out.is_valid()) return CUBLAS_STATUS_INVALID_VALUE;

  const float factor = *static_cast<const float*>(alpha), old_factor = *static_cast<const float*>(beta);
  const cudaError_t status = bed::enqueue(handle->stream, [=] {
    const bool tf32 = precision == CUBLAS_COMPUTE_32F_FAST_TF32;
    const std::vector<float> rows = left.lines(transa == CUBLAS_OP_T, tf32),
                             cols = right.lines(transb == CUBLAS_OP_N, tf32);
    const auto depth = static_cast<std::size_t>(k);
    for (std::size_t j = 0; j < out.cols; ++j) {
      for (std::size_t i = 0; i < out.rows; ++i) {
        const float* const row = rows.data() + i * depth;
        const float product = factor * std::transform_reduce(row, row + depth, cols.data() + j * depth, 0.0F);
        float& result = static_cast<float*>(c)[j * out.leading + i];
        result = old_factor == 0 ? product : product + old_factor * result;
      }
    }
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cudaError_t cub::DeviceRadixSort::SortPairs(void* storage, std::size_t& storage_bytes, const std::uint64_t* keys_in,
                                            std::uint64_t* keys_out, const std::ptrdiff_t* values_in,
                                            std::ptrdiff_t* values_out, std::ptrdiff_t count, int begin_bit,
                                            int end_bit, cudaStream_t stream) {
  const auto size = static_cast<std::size_t>(count);
  const std::size_t needed = 255 + size * (sizeof *keys_in + sizeof *values_in);
  if (storage == nullptr) {
    storage_bytes = needed;
    return bed::call_fails() ? cudaErrorUnknown : cudaSuccess;
  }
  const bool in_place = keys_in == keys_out || values_in == values_out;
  if (in_place || storage_bytes < needed || !bed::is_on_device(storage, needed)) return cudaErrorInvalidValue;
  return bed::enqueue(stream, [=] {
    std::memset(storage, 0xFF, needed);
    std::vector<std::pair<std::uint64_t, std::size_t>> order;
    for (std::size_t i = 0; i < size; ++i)
      order.emplace_back(keys_in[i] << (64 - end_bit) >> (64 - end_bit + begin_bit), i);
    std::sort(order.begin(), order.end());
    for (std::size_t i = 0; i < size; ++i) {
      keys_out[i] = keys_in[order[i].second];
      values_out[i] = values_in[order[i].second];
    }
  });
}
