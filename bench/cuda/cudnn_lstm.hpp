#pragma once

// A training step of cuDNN's LSTM, which has no recurrent dropout.

#include <cudnn.h>

#include <cmath>
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "timing.hpp"

namespace cuda_bench {

inline void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}

/// One of cuDNN's handles or descriptors.
template <class Handle>
class Owned {
 public:
  Owned(cudnnStatus_t (*create)(Handle*), cudnnStatus_t (*destroy)(Handle)) : handle_(nullptr, destroy) {
    Handle handle = nullptr;
    check(create(&handle));
    handle_.reset(handle);
  }

  operator Handle() const { return handle_.get(); }

 private:
  std::unique_ptr<std::remove_pointer_t<Handle>, cudnnStatus_t (*)(Handle)> handle_;
};

/// One layer with one bias, as many inputs as units, and time-major sequences of float or bfloat16. The sums are float.
template <class T>
class CudnnLstm {
 public:
  /// Throws std::runtime_error if the algorithm does not take the shape.
  CudnnLstm(Device& device, int steps, int batch, int units, cudnnRNNAlgo_t algorithm) {
    constexpr bool is_float = std::is_same_v<T, float>;
    constexpr cudnnDataType_t type = is_float ? CUDNN_DATA_FLOAT : CUDNN_DATA_BFLOAT16;
    const cudnnMathType_t float_math = device.context.allow_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
    check(cudnnSetStream(handle_, device.context.stream));
    check(cudnnSetDropoutDescriptor(dropout_, handle_, 0, nullptr, 0, 0));
    check(cudnnSetRNNDescriptor_v8(rnn_, algorithm, CUDNN_LSTM, CUDNN_RNN_SINGLE_INP_BIAS, CUDNN_UNIDIRECTIONAL,
                                   CUDNN_LINEAR_INPUT, type, CUDNN_DATA_FLOAT,
                                   is_float ? float_math : CUDNN_TENSOR_OP_MATH, units, units, units, 1, dropout_,
                                   CUDNN_RNN_PADDED_IO_DISABLED));
    if (algorithm == CUDNN_RNN_ALGO_PERSIST_DYNAMIC) check(cudnnBuildRNNDynamic(handle_, rnn_, batch));

    const std::vector<int> lengths(static_cast<std::size_t>(batch), steps);
    lengths_ = device.uploaded(lengths);
    check(cudnnSetRNNDataDescriptor(sequence_, type, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, steps, batch, units,
                                    lengths.data(), nullptr));
    const int sizes[]{1, batch, units}, strides[]{batch * units, units, 1};
    check(cudnnSetTensorNdDescriptor(state_, type, 3, sizes, strides));

    check(cudnnGetRNNWeightSpaceSize(handle_, rnn_, &weight_bytes_));
    check(cudnnGetRNNTempSpaceSizes(handle_, rnn_, CUDNN_FWD_MODE_TRAINING, sequence_, &work_bytes_, &reserve_bytes_));
    weights_ = device.random<T>(1, static_cast<Index>(weight_bytes_ / sizeof(T)), 1 / std::sqrt(units));
    d_weights_ = tk::cuda::Vector<T>(weights_.size());
    work_ = tk::cuda::Vector<std::byte>(static_cast<Index>(work_bytes_));
    reserve_ = tk::cuda::Vector<std::byte>(static_cast<Index>(reserve_bytes_));
  }

  void train(const T* x, T* y, const T* d_y, T* d_x) {
    check(cudnnRNNForward(handle_, rnn_, CUDNN_FWD_MODE_TRAINING, lengths_.data(), sequence_, x, sequence_, y, state_,
                          nullptr, nullptr, state_, nullptr, nullptr, weight_bytes_, weights_.data(), work_bytes_,
                          work_.data(), reserve_bytes_, reserve_.data()));
    check(cudnnRNNBackwardData_v8(handle_, rnn_, lengths_.data(), sequence_, y, d_y, sequence_, d_x, state_, nullptr,
                                  nullptr, nullptr, state_, nullptr, nullptr, nullptr, weight_bytes_, weights_.data(),
                                  work_bytes_, work_.data(), reserve_bytes_, reserve_.data()));
    check(cudnnRNNBackwardWeights_v8(handle_, rnn_, CUDNN_WGRAD_MODE_ADD, lengths_.data(), sequence_, x, state_,
                                     nullptr, sequence_, y, weight_bytes_, d_weights_.data(), work_bytes_, work_.data(),
                                     reserve_bytes_, reserve_.data()));
  }

 private:
  Owned<cudnnHandle_t> handle_{cudnnCreate, cudnnDestroy};
  Owned<cudnnDropoutDescriptor_t> dropout_{cudnnCreateDropoutDescriptor, cudnnDestroyDropoutDescriptor};
  Owned<cudnnRNNDescriptor_t> rnn_{cudnnCreateRNNDescriptor, cudnnDestroyRNNDescriptor};
  Owned<cudnnRNNDataDescriptor_t> sequence_{cudnnCreateRNNDataDescriptor, cudnnDestroyRNNDataDescriptor};
  Owned<cudnnTensorDescriptor_t> state_{cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor};
  std::size_t weight_bytes_ = 0, work_bytes_ = 0, reserve_bytes_ = 0;
  tk::cuda::Vector<int> lengths_;
  tk::cuda::Matrix<T> weights_;
  tk::cuda::Vector<T> d_weights_;
  tk::cuda::Vector<std::byte> work_, reserve_;
};

}  // namespace cuda_bench
