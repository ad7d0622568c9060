#pragma once

#include "trainkern/rnn/cuda/cell.hpp"
#include "trainkern/rnn/lstm.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/lstm.inl"
#include "trainkern/simd/cuda/for_device.inl"

namespace trainkern::cuda {

/// The host's LstmCell, between sequences of float or a 16-bit type. Its members are those of detail::gpu::RnnCell.
template <class T>
class LstmCell : public detail::gpu::RnnCell<T, detail::LstmEquations> {
 public:
  /// Throws Error if a size is below 1.
  LstmCell(Index inputs, Index units, const RnnOptions& options = {})
      : LstmCell::RnnCell(inputs, units, options, names) {}

 private:
  static constexpr detail::CellNames names{.cell = "cuda::LstmCell",
                                           .set_weights = "cuda::LstmCell::set_weights",
                                           .forward = "cuda::LstmCell::forward",
                                           .backward = "cuda::LstmCell::backward"};
};

}  // namespace trainkern::cuda
