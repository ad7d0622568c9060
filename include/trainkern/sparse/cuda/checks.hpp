#pragma once

// The check of ids and offsets, which is one launch on the device.

#include <string>

#include "trainkern/sparse/cuda/tables.hpp"
#include "trainkern/sparse/table_bags.hpp"

namespace trainkern::detail::gpu {

enum BagRule { offsets_ascend, ids_are_rows };

/// The offsets come first, since bad ones may give an id to the wrong table.
template <class Tables, class Bags>
struct BagsAreValid {
  Tables tables;
  Bags bags;

  [[nodiscard]] __device__ bool passes(Index i) const {
    return i < bags.offsets.size() ? offset_passes(i) : id_passes(i - bags.offsets.size());
  }

  [[nodiscard]] __device__ Finding finding_at(Index i) const {
    if (i < bags.offsets.size())
      return {.position = i, .integer = bags.offsets[i], .limit = bags.ids.size(), .rule = offsets_ascend};
    const Index position = i - bags.offsets.size();
    const auto& table = tables.of_position(bags, position);
    return {.position = position,
            .integer = bags.ids[position],
            .limit = table.weights.rows(),
            .rule = ids_are_rows,
            .table = table.number,
            .position_in_table = position - tables.first_position(bags, table)};
  }

  [[nodiscard]] __device__ bool offset_passes(Index i) const {
    const Index offset = bags.offsets[i];
    if (i == bags.size() && offset != bags.ids.size()) return false;
    return i == 0 ? offset == 0 : bags.offsets[i - 1] <= offset && offset <= bags.ids.size();
  }

  [[nodiscard]] __device__ bool id_passes(Index position) const {
    const Index id = bags.ids[position];
    return id >= no_row && id < tables.of_position(bags, position).weights.rows();
  }
};

inline void refuse_bags(const Check& check, const Finding& bad) {
  check.that(bad.rule != offsets_ascend, "offsets[", bad.position, "] is ", bad.integer,
             ", but offsets must ascend from 0 to the ", bad.limit, " ids");
  const std::string place = bad.table < 0 ? "" : place_of_id(bad.table, bad.position_in_table);
  refuse_id(check, bad.position, place, bad.integer, bad.limit);
}

template <class Tables, class Bags>
void check_bags_on_device(Call& call, const Tables& tables, const Bags& bags) {
  const BagsAreValid<Tables, Bags> rule{.tables = tables, .bags = bags};
  call.check_each(bags.offsets.size() + bags.ids.size(), rule, refuse_bags);
}

}  // namespace trainkern::detail::gpu
