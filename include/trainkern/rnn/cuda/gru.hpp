#pragma once

#include "trainkern/rnn/cuda/cell.hpp"
#include "trainkern/rnn/gru.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/gru.inl"
#include "trainkern/simd/cuda/for_device.inl"

namespace trainkern::detail::gpu {

struct DeviceGruEquations : GruEquations {
  static constexpr const char* name = "cuda::GruCell";
};

}  // namespace trainkern::detail::gpu

namespace trainkern::cuda {

/// The host's GruCell, between sequences of float or a 16-bit type.
template <class T>
using GruCell = RnnCell<T, detail::gpu::DeviceGruEquations>;

}  // namespace trainkern::cuda
