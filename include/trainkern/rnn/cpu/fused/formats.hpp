#pragma once

// The formats of operands: floats, and pairs of bfloat16.

#include <algorithm>
#include <span>
#include <type_traits>

#include "trainkern/rnn/cpu/fused/masked_weights.hpp"
#include "trainkern/rnn/cpu/fused/terms.hpp"

namespace trainkern::detail {

template <bool paired>
void pack_weights(const PackedLayout<float>& layout, Rows<const float> from, Index terms, bool transposed, float* to) {
  if constexpr (paired) {
    for (Index i = 0, k = 0; k < terms; ++i) {
      const Panels<float> block = layout.block(to, i);
      const Index count = std::min(2 * block.depth, terms - k);
      dispatch(layout.isa(), [&](auto target) {
        if (transposed) return pack_right_pairs_transposed(target, from.from(0, k), count, block);
        pack_right_pairs(target, from.from(k), count, block);
      });
      k += count;
    }
  } else {
    layout.pack(from, transposed, {0, layout.cols()}, to);
  }
}

template <bool paired>
OperandFormat format_of(BlockKernel<float> multiply) {
  return {.paired = paired,
          .multiply = multiply,
          .pack_weights = pack_weights<paired>,
          .pack_kept_terms = pack_kept_terms<paired>,
          .make_operand = make_operand<paired, float>,
          .pack_left_terms = pack_left_terms<paired>,
          .pack_right_terms = pack_right_terms<paired>};
}

TRAINKERN_DETAIL_PRECOMPILED(OperandFormat format_of<false>(BlockKernel<float>));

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
    if (isa == Isa::avx512 && has_fast_bf16()) return format_of<true>(multiply);
  }
#endif
  return format_of<false>(block_kernel<Compute<T>>);
}

}  // namespace trainkern::detail
