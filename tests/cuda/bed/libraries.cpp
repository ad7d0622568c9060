// The stand-ins for cuBLAS and CUB. They refuse what the documentation of the real ones rules out.

#include <cublas_v2.h>

#include <Eigen/Core>
#include <algorithm>
#include <bit>
#include <cstring>
#include <cub/device/device_radix_sort.cuh>
#include <limits>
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

int handle_count = 0;

cublasStatus_t status_of_call() { return bed::call_fails() ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS; }

struct ColumnMajor {
  const void* data;
  cudaDataType type;
  std::size_t rows, cols, leading;

  ColumnMajor(const void* its_data, cudaDataType its_type, int its_rows, int its_cols, int its_leading)
      : data(its_data),
        type(its_type),
        rows(static_cast<std::size_t>(its_rows)),
        cols(static_cast<std::size_t>(its_cols)),
        leading(static_cast<std::size_t>(its_leading)) {}

  [[nodiscard]] bool is_valid() const {
    const std::size_t element_bytes = type == CUDA_R_32F ? 4 : 2;
    return leading >= rows && bed::is_on_device(data, ((cols - 1) * leading + rows) * element_bytes);
  }

  [[nodiscard]] float element(std::size_t i) const {
    if (type == CUDA_R_32F) return static_cast<const float*>(data)[i];
    const std::uint16_t bits = static_cast<const std::uint16_t*>(data)[i];
    if (type == CUDA_R_16F) return static_cast<float>(Eigen::numext::bit_cast<Eigen::half>(bits));
    return std::bit_cast<float>(std::uint32_t{bits} << 16);
  }

  /// Its columns, or else its rows, one after the other. TF32 keeps 10 bits of the fraction.
  [[nodiscard]] std::vector<float> lines(bool columns, bool tf32) const {
    std::vector<float> packed(rows * cols);
    for (std::size_t c = 0; c < cols; ++c) {
      for (std::size_t r = 0; r < rows; ++r) {
        const auto bits = std::bit_cast<std::uint32_t>(element(c * leading + r));
        packed[columns ? c * rows + r : r * cols + c] = std::bit_cast<float>(tf32 ? (bits + 0x1000) & ~0x1FFFU : bits);
      }
    }
    return packed;
  }
};

}  // namespace

int bed::handles_in_use() { return handle_count; }

const char* cublasGetStatusString(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return "the requested functionality is not supported";
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an unsupported value or parameter" : "the function failed to launch";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (!bed::wait_for_device() || bed::call_fails()) return CUBLAS_STATUS_EXECUTION_FAILED;
  *handle = new cublasContext;
  ++handle_count;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  if (!bed::wait_for_device()) return CUBLAS_STATUS_EXECUTION_FAILED;
  delete handle;
  --handle_count;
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
                            int k, const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t precision, cublasGemmAlgo_t /*algorithm*/) {
  const ColumnMajor left =
      transa == CUBLAS_OP_N ? ColumnMajor(a, a_type, m, k, lda) : ColumnMajor(a, a_type, k, m, lda);
  const ColumnMajor right =
      transb == CUBLAS_OP_N ? ColumnMajor(b, b_type, k, n, ldb) : ColumnMajor(b, b_type, n, k, ldb);
  const ColumnMajor out(c, c_type, m, n, ldc);
  int major = 0;
  if (cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0) != cudaSuccess)
    return CUBLAS_STATUS_EXECUTION_FAILED;
  const bool types_fit =
      a_type == b_type && c_type == CUDA_R_32F && (a_type == CUDA_R_32F || precision == CUBLAS_COMPUTE_32F);
  if (!types_fit || (a_type == CUDA_R_16BF && major < 8)) return CUBLAS_STATUS_NOT_SUPPORTED;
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

template <class Key>
cudaError_t cub::DeviceRadixSort::SortPairs(void* storage, std::size_t& storage_bytes, const Key* keys_in,
                                            Key* keys_out, const int* values_in, int* values_out, int count,
                                            int begin_bit, int end_bit, cudaStream_t stream) {
  const auto size = static_cast<std::size_t>(count);
  const std::size_t needed = 255 + size * (sizeof *keys_in + sizeof *values_in);
  if (storage == nullptr) {
    storage_bytes = needed;
    return bed::call_fails() ? cudaErrorUnknown : cudaSuccess;
  }
  const bool in_place = keys_in == keys_out || values_in == values_out;
  const bool bits_fit = begin_bit >= 0 && begin_bit < end_bit && end_bit <= std::numeric_limits<Key>::digits;
  if (in_place || !bits_fit || storage_bytes < needed || !bed::is_on_device(storage, needed))
    return cudaErrorInvalidValue;

  // CUB's sort of a large array has a fill and a kernel for each pass over 8 bits, and two of each before those.
  const int passes = (end_bit - begin_bit + 7) / 8, launches = 2 * (2 + passes);
  for (int launch = 1; launch < launches; ++launch) bed::enqueue(stream, [] {});
  bed::enqueue(stream, [=] {
    std::memset(storage, 0xFF, needed);
    std::vector<std::pair<std::uint64_t, std::size_t>> order;
    for (std::size_t i = 0; i < size; ++i)
      order.emplace_back(std::uint64_t{keys_in[i]} << (64 - end_bit) >> (64 - end_bit + begin_bit), i);
    std::sort(order.begin(), order.end());
    for (std::size_t i = 0; i < size; ++i) {
      keys_out[i] = keys_in[order[i].second];
      values_out[i] = values_in[order[i].second];
    }
  });
  return cudaPeekAtLastError();  // as CUB does, so it also reports what failed before the call
}

template cudaError_t cub::DeviceRadixSort::SortPairs(void*, std::size_t&, const std::uint32_t*, std::uint32_t*,
                                                     const int*, int*, int, int, int, cudaStream_t);
template cudaError_t cub::DeviceRadixSort::SortPairs(void*, std::size_t&, const std::uint64_t*, std::uint64_t*,
                                                     const int*, int*, int, int, int, cudaStream_t);
