#pragma once

// Packing the operands of the weight gradients' products, whose rows lie in records all over the tape.

#include "trainkern/rnn/cpu/fused/transfer.hpp"

namespace trainkern::detail {

/// One term of the sums over all steps and samples.
struct Term {
  const float* record;
  Index sample;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/terms.inl"
#include "trainkern/simd/for_each_isa.inl"
