#pragma once

// Products of words in vectors. They are the register tiles of float, with one instruction changed.

#include "trainkern/matmul/cpu/methods/words.hpp"

namespace trainkern::detail {

template <class Instructions>
void multiply_pairs(Isa isa, const BlockProduct<float>& job) {
  Instructions::dispatch(isa, [&](auto target) { multiply_block<Instructions>(target, job); });
}

template <class Instructions>
inline constexpr ProductKernels<float> bf16_pairs{.method = ProductMethod::bf16_pairs,
                                                  .terms_per_word = 2,
                                                  .speed = 2,
                                                  .multiply = multiply_pairs<Instructions>,
                                                  .pack_right = pack_right_bf16<Instructions>,
                                                  .pack_left = pack_left_bf16<Instructions>};

}  // namespace trainkern::detail
