#pragma once

// Rounding operands to words of bfloat16 while they are packed, which pairs and tiles share.

#include "trainkern/matmul/cpu/product_kernels.hpp"
#include "trainkern/simd/bf16.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/methods/words.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <class Instructions>
void pack_right_bf16(Isa isa, const Operand<float>& b, const Panels<float>& panels) {
  Instructions::dispatch(isa, [&](auto target) { round_right<Instructions>(target, b, panels); });
}

template <class Instructions>
void pack_left_bf16(Isa isa, const Operand<float>& a, Rows<float> words) {
  Instructions::dispatch(isa, [&](auto target) { round_left<Instructions>(target, a, words); });
}

}  // namespace trainkern::detail
