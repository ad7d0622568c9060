#pragma once

// The matrix product of one packed block, which matmul and the recurrent cells are built from.

#include <array>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "trainkern/matmul/cpu/panels.hpp"

namespace trainkern::detail {

/// The number of multiply-adds that repays waking a thread.
inline constexpr Index product_task_size = Index{1} << 20;

/// How the left operand of a block lies in memory, and so what its stride leads to: the next row, term or panel.
enum class LeftLayout { plain, transposed, packed };

/// out = a * b, or out += a * b.
///
/// A few rows of a stay in the first-level cache while b streams past them from the second, so a needs no packing
/// unless it is transposed and wide. Each element of out is one sum in order of depth, whatever tile it falls in.
template <class T>
struct BlockProduct {
  Rows<const T> a = {};
  LeftLayout a_layout = LeftLayout::plain;
  Index rows = 0;
  Panels<const T> b = {};
  Rows<T> out = {};
  bool accumulate = false;
  const T* next_b = nullptr;          // if set, a block as large as b to prefetch
  Index next_size = 0;                // if set, its size is this instead
  bool prefetch_a = false;            // for an a that is not packed, and may lie beyond the second-level cache
  const Index* out_rows = nullptr;    // if set, row r of the product is row out_rows[r] of out
  std::span<const Index> terms = {};  // for ListedTerms: term k of a goes with row terms[k] - first_term of b
  Index first_term = 0;
};

// The kinds of product. Each has register tiles of its own, which only the programs that use it compile.

/// Every row of b is a term.
struct AllTerms {};
/// Only the rows of b that BlockProduct::terms lists are terms.
struct ListedTerms {};

/// The code that multiplies a block, for callers that choose it at run time.
template <class T>
using BlockKernel = void (*)(Isa, const BlockProduct<T>&);

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/tiles.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

template <class T, class Kind = AllTerms>
void block_kernel(Isa isa, const BlockProduct<T>& job) {
  dispatch(isa, [&](auto target) { multiply_block<Kind>(target, job); });
}

TRAINKERN_DETAIL_PRECOMPILED(void block_kernel<float, AllTerms>(Isa, const BlockProduct<float>&));
TRAINKERN_DETAIL_PRECOMPILED(void block_kernel<float, ListedTerms>(Isa, const BlockProduct<float>&));

}  // namespace trainkern::detail
