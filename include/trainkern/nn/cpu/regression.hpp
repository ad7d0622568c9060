#pragma once

#include "trainkern/nn/cpu/element_loss.hpp"

namespace trainkern::detail {

enum class Penalty { squared, absolute, huber };

struct RegressionLoss {
  Penalty penalty;
  double delta, gradient_scale;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/nn/cpu/regression.inl"
#include "trainkern/simd/for_each_isa.inl"
