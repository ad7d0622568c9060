#pragma once

#include "trainkern/rnn/cuda/cell.hpp"
#include "trainkern/rnn/lstm.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/lstm.inl"
#include "trainkern/simd/cuda/for_device.inl"

namespace trainkern::detail::gpu {

struct DeviceLstmEquations : LstmEquations {
  static constexpr const char* name = "cuda::LstmCell";
};

}  // namespace trainkern::detail::gpu

namespace trainkern::cuda {

/// The host's LstmCell, between sequences of float or a 16-bit type.
template <class T>
using LstmCell = RnnCell<T, detail::gpu::DeviceLstmEquations>;

}  // namespace trainkern::cuda
