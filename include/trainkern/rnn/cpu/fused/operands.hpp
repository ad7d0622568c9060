#pragma once

// How the fused backend's products hold and multiply their operands.
//
// An operand is made of words, which have the size and the type of a float. A word is one term, or two neighbouring
// terms in bfloat16, the first in its low half. Whatever only moves words, such as packing them, serves both. Sums
// are always float. The pairs are also the layout that AMX takes, which would be one more BlockKernel.

#include "trainkern/matmul/cpu/tiles.hpp"

namespace trainkern::detail {

struct OperandFormat {
  bool paired = false;
  BlockKernel<float> multiply = nullptr;

  [[nodiscard]] Index terms_per_word() const { return paired ? 2 : 1; }
  [[nodiscard]] Index words(Index terms) const { return paired ? (terms + 1) / 2 : terms; }
};

#if defined(TRAINKERN_DETAIL_X86)
/// The kind of product whose words are pairs.
struct PairedTerms {};

TRAINKERN_DETAIL_BEGIN_AVX512
namespace avx512 {
TRAINKERN_DETAIL_INLINE F32 add_product(Target /*target*/, PairedTerms /*kind*/, F32 left, F32 right, F32 sum) {
  return mul_add_pairs(left, right, sum);
}
}  // namespace avx512
TRAINKERN_DETAIL_END_TARGET
#endif

/// For a cell whose inputs are T.
template <class T>
OperandFormat operand_format([[maybe_unused]] Isa isa) {
#if defined(TRAINKERN_DETAIL_X86)
  if constexpr (std::is_same_v<T, Eigen::bfloat16>) {
    const auto multiply = [](Isa /*isa*/, const BlockProduct<float>& job) {
      multiply_block<PairedTerms>(avx512::Target{}, job);
    };
    if (isa == Isa::avx512 && has_fast_bf16()) return {.paired = true, .multiply = multiply};
  }
#endif
  return {.multiply = block_kernel<Compute<T>>};
}

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/operands.inl"
#include "trainkern/simd/for_each_isa.inl"
