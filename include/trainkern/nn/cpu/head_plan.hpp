#pragma once

// How linear_cross_entropy cuts up its work. Blocks, groups and chunks set the order of its sums, so the shape alone
// decides them.

#include <algorithm>
#include <bit>
#include <cstddef>

#include "trainkern/matmul/cpu/grid.hpp"

namespace trainkern::detail {

/// Some classes whose logits are computed together.
struct HeadChunk {
  Range places;
  Index number, group;
  bool starts_group;

  /// The sample that lies as far into the samples as `place` does into the chunk, at a multiple of the grain.
  [[nodiscard]] Index sample_at(Index place, Index samples, Index grain) const {
    if (place <= places.begin) return 0;
    if (place >= places.end) return samples;
    const Index exact = (place - places.begin) * samples / places.size();
    return std::min(samples, (exact + grain / 2) / grain * grain);
  }
};

/// Samples go through in blocks, one after another. Classes fall into groups, each of which sums a d_x of its own, and
/// a group goes through in chunks, whose logits stay in the second-level cache.
class HeadPlan {
 public:
  /// Blocks are padded to whole vectors, and are cut where they fill whole tiles, on any instruction set.
  static constexpr Index widest_vector = 16, widest_tile = 64;
  /// Chunks fill whole tiles as the rows of a product, and whole vectors as its columns.
  static constexpr Index most_chunk_classes = 192, chunk_grain = 48, group_grain = 6;

  Index block_samples = 0, groups = 0;
  /// Whether a block's exponentials are kept for the gradient. If not, their product is done again, and a thread takes
  /// whole groups.
  bool keeps_logits = false;

  HeadPlan(Index rows, Index inputs, Index classes, Index element_bytes) {
    constexpr Index most_samples = 512, room_for_logits = Index{44} << 20, room_for_groups = Index{8} << 20;
    const Index fitting = room_for_logits / element_bytes / std::max<Index>(classes, 1) - widest_vector;
    const Index wanted = std::min(most_samples, round_up(std::max<Index>(rows, 1), widest_vector));
    keeps_logits = fitting >= std::min(wanted, widest_tile);
    block_samples = keeps_logits && fitting < wanted ? fitting / widest_tile * widest_tile : wanted;

    // With this many classes in a group, adding up the groups' d_x is negligible.
    constexpr Index least_group_classes = 1024, most_groups = 64;
    const Index room = room_for_groups + (keeps_logits ? 0 : room_for_logits);
    const Index affordable = room / element_bytes / block_samples / std::max<Index>(inputs, 1);
    const Index count = std::clamp<Index>(std::min(classes / least_group_classes, affordable), 2, most_groups);
    groups = static_cast<Index>(std::bit_floor(static_cast<std::size_t>(count)));
    set_classes(classes);
  }

  /// Sampled classes may turn out fewer than were planned for. No count below then grows.
  void set_classes(Index classes) {
    classes_ = classes;
    chunks_per_group_ = ceil_div(classes, groups * most_chunk_classes);
  }

  [[nodiscard]] Index blocks(Index samples) const { return ceil_div(samples, block_samples); }
  [[nodiscard]] Range block(Index samples, Index number) const {
    return split(samples, blocks(samples), number, widest_tile);
  }

  /// Where classes are very few, the last groups have none.
  [[nodiscard]] Index groups_in_use() const { return std::min(groups, ceil_div(classes_, group_grain)); }
  [[nodiscard]] Index chunks() const { return groups_in_use() * chunks_per_group_; }

  /// The places of a group's classes.
  [[nodiscard]] Range group(Index number) const { return split(classes_, groups, number, group_grain); }

  /// The places of the classes in a task's share of the groups.
  [[nodiscard]] Range whole_groups(Index tasks, Index task) const {
    const Range share = split(groups_in_use(), tasks, task);
    return share.size() == 0 ? Range{0, 0} : Range{group(share.begin).begin, group(share.end - 1).end};
  }

  /// A run of chunks shares the sums of the softmax. It is one chunk, or a group where those sums would be too many.
  [[nodiscard]] Index runs() const { return keeps_logits ? chunks() : groups_in_use(); }
  [[nodiscard]] Index run_of(const HeadChunk& chunk) const { return keeps_logits ? chunk.number : chunk.group; }
  [[nodiscard]] bool starts_run(const HeadChunk& chunk) const { return keeps_logits || chunk.starts_group; }

  /// Calls visit(chunk), in order, for the chunks that have some of these places.
  template <class Visit>
  void for_each_chunk(Range places, const Visit& visit) const {
    const auto overlaps = [&](Range other) {
      return std::max(places.begin, other.begin) < std::min(places.end, other.end);
    };
    for (Index g = 0; g < groups; ++g) {
      const Range in_group = group(g);
      for (Index i = 0; i < chunks_per_group_ && overlaps(in_group); ++i) {
        const Range part = split(in_group.size(), chunks_per_group_, i, chunk_grain);
        const Range in_chunk{in_group.begin + part.begin, in_group.begin + part.end};
        if (overlaps(in_chunk))
          visit(HeadChunk{.places = in_chunk, .number = g * chunks_per_group_ + i, .group = g, .starts_group = i == 0});
      }
    }
  }

  /// Chooses one grid for every group's d_x. Tasks take equally many parts, and this grid lets them finish soonest.
  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE Grid cut_d_x(const Grid& whole, Index tasks) const {
    constexpr Index most_parts_of_a_task = 4;
    const Index count = groups_in_use();
    const auto time_of = [&](const Grid& grid) { return ceil_div(count * grid.parts(), tasks) * grid.cost(); };
    Grid best = whole;
    for (Index each = 1; each <= most_parts_of_a_task * ceil_div(count, tasks); ++each) {
      const Grid grid = whole.cut_into(each * tasks / count);
      if (time_of(grid) < time_of(best)) best = grid;
    }
    return best;
  }

 private:
  Index classes_ = 0, chunks_per_group_ = 0;
};

}  // namespace trainkern::detail
