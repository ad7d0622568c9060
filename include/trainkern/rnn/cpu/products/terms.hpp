#pragma once

// Packing the operands of the weight gradients' products, whose rows lie in records all over the tape.

#include <algorithm>

#include "trainkern/matmul/cpu/multiplier.hpp"
#include "trainkern/rnn/cpu/transfer.hpp"

namespace trainkern::detail {

/// One term of the sums over all steps and samples.
template <class T>
struct Term {
  const T* record;
  Index sample;
};

/// Some terms, and where in their records to read.
template <class T>
struct Terms {
  const Term<T>* terms;
  Index count, offset;

  const T* operator[](Index k) const { return terms[k].record + offset; }

  /// What to fetch while term k is packed. Records lie too far apart for the hardware prefetcher.
  [[nodiscard]] const T* to_prefetch(Index k) const {
    constexpr Index distance = 8;
    return (*this)[std::min(k + distance, count - 1)];
  }
};

/// A left operand is packed through this many rows of operand_stride(). They fill a vector of words of two terms.
inline constexpr Index staged_terms = 32;

/// A left operand of `size` elements of each term.
template <class T>
struct LeftTerms {
  Terms<T> terms;
  Index size;
  Masking masking;
  Rows<T> staged;
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/products/terms.inl"
#include "trainkern/simd/for_each_isa.inl"
