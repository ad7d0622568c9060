#pragma once

#include "trainkern/rnn/cuda/cell.hpp"
#include "trainkern/rnn/gru.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/gru.inl"
#include "trainkern/simd/cuda/for_device.inl"

namespace trainkern::cuda {

/// The host's GruCell, between sequences of float or a 16-bit type. Its members are those of detail::gpu::RnnCell.
template <class T>
class GruCell : public detail::gpu::RnnCell<T, detail::GruEquations> {
 public:
  /// Throws Error if a size is below 1.
  GruCell(Index inputs, Index units, const RnnOptions& options = {})
      : GruCell::RnnCell(inputs, units, options, names) {}

 private:
  static constexpr detail::CellNames names{.cell = "cuda::GruCell",
                                           .set_weights = "cuda::GruCell::set_weights",
                                           .forward = "cuda::GruCell::forward",
                                           .backward = "cuda::GruCell::backward"};
};

}  // namespace trainkern::cuda
