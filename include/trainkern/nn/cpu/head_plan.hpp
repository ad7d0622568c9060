#pragma once

// How linear_cross_entropy cuts up its work. This sets the order of its sums, so the shape alone decides it.

#include <algorithm>
#include <bit>
#include <cstddef>

#include "trainkern/core/parallel.hpp"

namespace trainkern::detail {

/// Samples go through in blocks, one after another. Classes fall into groups, which threads share, and a group goes
/// through in chunks, whose logits stay in the second-level cache.
struct HeadPlan {
  /// Blocks are padded to whole vectors, and are cut where they fill whole tiles, on any instruction set.
  static constexpr Index widest_vector = 16, widest_tile = 64;
  /// Chunks fill whole tiles as the rows of a product, and whole vectors as its columns.
  static constexpr Index most_chunk_classes = 192, chunk_grain = 48, group_grain = 6;

  Index block_samples = 0, groups = 0;
  /// Whether a block's exponentials are kept for the gradient. If not, their product is done again.
  bool keeps_logits = false;

  HeadPlan(Index rows, Index inputs, Index classes, Index element_bytes) {
    constexpr Index most_samples = 512, room_for_logits = Index{44} << 20, room_for_groups = Index{8} << 20;
    const Index fitting = room_for_logits / element_bytes / std::max<Index>(classes, 1) - widest_vector;
    const Index wanted = std::min(most_samples, round_up(std::max<Index>(rows, 1), widest_vector));
    keeps_logits = fitting >= std::min(wanted, widest_tile);
    block_samples = keeps_logits && fitting < wanted ? fitting / widest_tile * widest_tile : wanted;

    // Each group sums a d_x of its own. With this many classes in one, adding those up is negligible.
    constexpr Index least_group_classes = 1024, most_groups = 32;
    const Index affordable = room_for_groups / element_bytes / block_samples / std::max<Index>(inputs, 1);
    const Index count = std::clamp<Index>(std::min(classes / least_group_classes, affordable), 2, most_groups);
    groups = static_cast<Index>(std::bit_floor(static_cast<std::size_t>(count)));
  }

  [[nodiscard]] Index chunks_per_group(Index classes) const { return ceil_div(classes, groups * most_chunk_classes); }

  [[nodiscard]] Range chunk(Index classes, Index number) const {
    const Index per_group = chunks_per_group(classes);
    const Range group = split(classes, groups, number / per_group, group_grain);
    const Range part = split(group.size(), per_group, number % per_group, chunk_grain);
    return {group.begin + part.begin, group.begin + part.end};
  }

  [[nodiscard]] Index blocks(Index samples) const { return ceil_div(samples, block_samples); }
  [[nodiscard]] Range block(Index samples, Index number) const {
    return split(samples, blocks(samples), number, widest_tile);
  }
};

}  // namespace trainkern::detail
