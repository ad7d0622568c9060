#pragma once

// Masks of one bit per element: drawing and applying them, once the arguments are checked.

#include <cstdint>

#include "trainkern/dropout/cpu/draws.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/dropout/cpu/mask.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Sets the bits of the kept elements in `words`, which are zero beforehand.
template <class Word>
void draw_stored_mask(const MaskRule& rule, Index rows, Index cols, Word* words, const Context& context) {
  const Index words_per_row = ceil_div(cols, mask_word_bits);
  for_each_patch(context, rows, cols, [&](Patch patch) {
    dispatch(context.isa, [&](auto target) { draw_mask(target, rule, patch, words, words_per_row); });
  });
}

template <class X, class Out>
void apply_stored_mask(const MaskRows& mask, MatrixView<const X> x, MatrixView<Out> out, const Context& context) {
  for_each_patch(context, x.rows(), x.cols(), [&](Patch patch) {
    const Index c = patch.cols.begin;  // it starts a word
    MaskRows from_c = mask;
    from_c.words += c / mask_word_bits;
    dispatch(context.isa, [&](auto target) {
      for (Index r = patch.rows.begin; r < patch.rows.end; ++r)
        apply_mask(target, from_c, r, row_data(x, r) + c, row_data(out, r) + c, patch.cols.size());
    });
  });
}

TRAINKERN_DETAIL_PRECOMPILED(void draw_stored_mask(const MaskRule&, Index, Index, std::uint32_t*, const Context&));
TRAINKERN_DETAIL_PRECOMPILED(void apply_stored_mask(const MaskRows&, MatrixView<const float>, MatrixView<float>,
                                                    const Context&));

}  // namespace trainkern::detail
