#pragma once

// Packing the operands of the weight gradients' products, whose rows lie in records all over the tape.

#include <algorithm>

#include "trainkern/rnn/cpu/fused/transfer.hpp"

namespace trainkern::detail {

/// One term of the sums over all steps and samples.
struct Term {
  const float* record;
  Index sample;
};

/// Some terms, and where in their records to read.
struct Terms {
  const Term* terms;
  Index count, offset;

  const float* operator[](Index k) const { return terms[k].record + offset; }

  /// What to fetch while term k is packed. Records lie too far apart for the CPU to see the next one coming.
  [[nodiscard]] const float* coming(Index k) const {
    constexpr Index distance = 8;
    return (*this)[std::min(k + distance, count - 1)];
  }
};

/// A left operand is packed through this many rows of operand_stride().
inline constexpr Index staged_terms = 2 * left_pack_terms;

/// Makes a left operand from `size` elements of each term.
struct LeftTerms {
  Terms terms;
  Index size;
  Masking masking;
  Rows<float> staged;
  Panels<float> panels;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/terms.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <bool paired>
void pack_left_terms(Isa isa, const LeftTerms& job) {
  dispatch(isa, [&](auto target) { pack_left_words<paired>(target, job); });
}

template <bool paired>
void pack_right_terms(Isa isa, const Terms& terms, const Panels<float>& panels) {
  dispatch(isa, [&](auto target) { pack_right_words<paired>(target, terms, panels); });
}

}  // namespace trainkern::detail
