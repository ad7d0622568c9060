#pragma once

// A training step of cuDNN's LSTM, which has no recurrent dropout.

#include <cudnn.h>

#include <cmath>
#include <cstddef>
#include <vector>

#include "timing.hpp"

namespace cuda_bench {

inline void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}

/// One layer with one bias, as many inputs as units, and time-major sequences of float.
class CudnnLstm {
 public:
  CudnnLstm(Device& device, int steps, int batch, int units) : lengths_(batch) {
    check(cudnnCreate(&handle_));
    check(cudnnSetStream(handle_, device.context.stream));
    check(cudnnCreateDropoutDescriptor(&dropout_));
    check(cudnnSetDropoutDescriptor(dropout_, handle_, 0, nullptr, 0, 0));
    check(cudnnCreateRNNDescriptor(&rnn_));
    const cudnnMathType_t math = device.context.allow_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
    check(cudnnSetRNNDescriptor_v8(rnn_, CUDNN_RNN_ALGO_STANDARD, CUDNN_LSTM, CUDNN_RNN_SINGLE_INP_BIAS,
                                   CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, math,
                                   units, units, units, 1, dropout_, CUDNN_RNN_PADDED_IO_DISABLED));

    const std::vector<int> lengths(static_cast<std::size_t>(batch), steps);
    tk::cuda::upload(lengths, lengths_, device.context);
    check(cudnnCreateRNNDataDescriptor(&sequence_));
    check(cudnnSetRNNDataDescriptor(sequence_, CUDNN_DATA_FLOAT, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, steps, batch,
                                    units, lengths.data(), nullptr));
    const int sizes[]{1, batch, units}, strides[]{batch * units, units, 1};
    check(cudnnCreateTensorDescriptor(&state_));
    check(cudnnSetTensorNdDescriptor(state_, CUDNN_DATA_FLOAT, 3, sizes, strides));

    check(cudnnGetRNNWeightSpaceSize(handle_, rnn_, &weight_bytes_));
    check(cudnnGetRNNTempSpaceSizes(handle_, rnn_, CUDNN_FWD_MODE_TRAINING, sequence_, &work_bytes_, &reserve_bytes_));
    weights_ = device.random(1, static_cast<Index>(weight_bytes_ / sizeof(float)), 1 / std::sqrt(units));
    d_weights_ = tk::cuda::Vector<float>(weights_.size());
    work_ = tk::cuda::Vector<std::byte>(static_cast<Index>(work_bytes_));
    reserve_ = tk::cuda::Vector<std::byte>(static_cast<Index>(reserve_bytes_));
  }

  CudnnLstm(const CudnnLstm&) = delete;
  CudnnLstm& operator=(const CudnnLstm&) = delete;
  ~CudnnLstm() {
    cudnnDestroyTensorDescriptor(state_);
    cudnnDestroyRNNDataDescriptor(sequence_);
    cudnnDestroyRNNDescriptor(rnn_);
    cudnnDestroyDropoutDescriptor(dropout_);
    cudnnDestroy(handle_);
  }

  void train(const float* x, float* y, const float* d_y, float* d_x) {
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
  cudnnHandle_t handle_ = nullptr;
  cudnnDropoutDescriptor_t dropout_ = nullptr;
  cudnnRNNDescriptor_t rnn_ = nullptr;
  cudnnRNNDataDescriptor_t sequence_ = nullptr;
  cudnnTensorDescriptor_t state_ = nullptr;
  std::size_t weight_bytes_ = 0, work_bytes_ = 0, reserve_bytes_ = 0;
  tk::cuda::Vector<int> lengths_;
  tk::cuda::Matrix<float> weights_;
  tk::cuda::Vector<float> d_weights_;
  tk::cuda::Vector<std::byte> work_, reserve_;
};

}  // namespace cuda_bench
