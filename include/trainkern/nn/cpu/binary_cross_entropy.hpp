#pragma once

#include "trainkern/nn/cpu/element_loss.hpp"
#include "trainkern/simd/activations.hpp"

namespace trainkern::detail {

struct BinaryLoss {
  double ignored, smoothing, gradient_scale;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/binary_cross_entropy.inl"
#include "trainkern/simd/for_each_isa.inl"
