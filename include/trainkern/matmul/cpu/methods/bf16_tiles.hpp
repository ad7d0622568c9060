#pragma once

// Products of words on the matrix unit.

#include "trainkern/matmul/cpu/methods/words.hpp"

#define TRAINKERN_DETAIL_KERNEL "trainkern/matmul/cpu/methods/bf16_tiles.inl"
#include "trainkern/simd/for_each_isa.inl"

namespace trainkern::detail {

/// Inside a ProductScope the tiles are set up already, and this only looks at them.
template <class Instructions, class Tiles>
void multiply_tiles(Isa isa, const BlockProduct<float>& job) {
  TileConfig found;
  set_up_tiles<Tiles>(found);
  Instructions::dispatch(isa, [&](auto target) { multiply_in_tiles<Tiles>(target, job); });
  restore_tiles<Tiles>(found);
}

template <class Instructions, class Tiles>
inline constexpr ProductKernels<float> bf16_tiles{.method = ProductMethod::bf16_tiles,
                                                  .terms_per_word = 2,
                                                  .strip_rows = 2 * tile_side,
                                                  .speed = 4,
                                                  .multiply = multiply_tiles<Instructions, Tiles>,
                                                  .pack_right = pack_right_bf16<Instructions>,
                                                  .pack_left = pack_left_bf16<Instructions>,
                                                  .set_up_thread = set_up_tiles<Tiles>,
                                                  .restore_thread = restore_tiles<Tiles>};

}  // namespace trainkern::detail
