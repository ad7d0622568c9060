#pragma once

#include <cstdint>

#include "trainkern/core/workspace.hpp"
#include "trainkern/sparse/cpu/id_chains.hpp"

namespace trainkern::detail {

/// The positions of a batch, grouped by id, in scratch memory: for callers that visit the groups more than once.
///
/// Group g has the id id(g). Groups stand in order of their first positions.
class IdGroups {
 public:
  /// Takes room for a batch of `count` ids, whatever their values.
  void allocate(Arena& arena, Index count) {
    check_id_count(count);
    ids_ = arena.take<std::int64_t>(count);
    first_ = arena.take<Position>(count);
    links_ = arena.take<Position>(count);
    buckets_ = arena.take<Position>(IdChains::buckets_for(count));
  }

  TRAINKERN_DETAIL_NOINLINE void group(const std::int64_t* ids, Index count) {
    chains_ = IdChains(ids, count, links_, first_);
    chains_.link(buckets_, IdChains::buckets_for(count));
    for (Index group = 0; group < size(); ++group) ids_[group] = ids[first(group)];
  }

  [[nodiscard]] Index size() const { return chains_.groups(); }
  [[nodiscard]] const std::int64_t* ids() const { return ids_; }
  [[nodiscard]] std::int64_t id(Index group) const { return ids_[group]; }
  [[nodiscard]] Position first(Index group) const { return first_[group]; }
  [[nodiscard]] const IdChains& chains() const { return chains_; }

  /// Calls visit(position) for a group's positions, in input order.
  template <class Visit>
  void for_each_position(Index group, const Visit& visit) const {
    for (Position position = first_[group]; position != IdChains::end; position = chains_.next(position))
      visit(Index{position});
  }

  /// How often a group's id comes.
  [[nodiscard]] std::int64_t count(Index group) const {
    std::int64_t count = 0;
    for_each_position(group, [&](Index /*position*/) { ++count; });
    return count;
  }

 private:
  std::int64_t* ids_ = nullptr;
  Position* first_ = nullptr;
  Position* links_ = nullptr;
  Position* buckets_ = nullptr;
  IdChains chains_;
};

}  // namespace trainkern::detail
