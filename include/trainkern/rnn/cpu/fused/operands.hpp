#pragma once

// How the fused backend's products hold and multiply their operands.
//
// An operand is made of words, which have the size and the type of a float. A word is one term, or two neighbouring
// terms in bfloat16, the first in its low half. Whatever only moves words, such as packing them, serves both. Sums
// are always float. The pairs are also the layout that AMX takes, which would be one more BlockKernel.

#include <span>

#include "trainkern/matmul/cpu/packed_layout.hpp"

namespace trainkern::detail {

template <class T>
struct KeptPacking;
struct LeftTerms;
template <class From>
struct OperandTransfer;
struct Records;
struct Terms;

/// The kernels that depend on what a word is. They are chosen in formats.hpp, so that a program compiles only those of
/// the formats that its cells can have.
struct OperandFormat {
  bool paired = false;
  BlockKernel<float> multiply = nullptr;
  void (*pack_weights)(const PackedLayout<float>&, Rows<const float> from, Index terms, bool transposed,
                       float* to) = nullptr;
  void (*pack_kept_terms)(const KeptPacking<float>&, std::span<const Index> kept) = nullptr;
  void (*make_operand)(Isa, const Records&, const OperandTransfer<float>&) = nullptr;
  void (*pack_left_terms)(Isa, const LeftTerms&) = nullptr;
  void (*pack_right_terms)(Isa, const Terms&, const Panels<float>&) = nullptr;

  [[nodiscard]] Index terms_per_word() const { return paired ? 2 : 1; }
  [[nodiscard]] Index words(Index terms) const { return paired ? (terms + 1) / 2 : terms; }
};

}  // namespace trainkern::detail

#define TRAINKERN_DETAIL_KERNEL "trainkern/rnn/cpu/fused/operands.inl"
#include "trainkern/simd/for_each_isa.inl"
