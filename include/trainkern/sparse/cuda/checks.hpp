#pragma once

// The checks of ids and offsets, which run on the device.

#include "trainkern/core/cuda/call.hpp"
#include "trainkern/sparse/bags.hpp"

namespace trainkern::detail::gpu {

template <class Id>
void check_ids_on_device(Call& call, VectorView<const Id> ids, Index rows) {
  const IntegersBelow<VectorView<const Id>> test{.values = ids, .limit = rows, .exempt = no_row};
  call.check_each(ids.size(), test, [](const Check& check, const Finding& bad) {
    refuse_id(check, bad.position, "", bad.integer, bad.limit);
  });
}

template <class Offset>
struct OffsetsAscend {
  VectorView<const Offset> offsets;
  Index id_count;

  [[nodiscard]] __device__ bool passes(Index i) const {
    if (i == offsets.size() - 1 && offsets[i] != id_count) return false;
    return i == 0 ? offsets[i] == 0 : offsets[i - 1] <= offsets[i] && offsets[i] <= id_count;
  }
  [[nodiscard]] __device__ Finding finding_at(Index i) const {
    return {.position = i, .integer = offsets[i], .limit = id_count};
  }
};

template <class Id, class Offset>
void check_bags_on_device(Call& call, const Bags<float, Id, Offset>& bags, Index rows) {
  check_ids_on_device(call, bags.ids, rows);
  const OffsetsAscend<Offset> test{.offsets = bags.offsets, .id_count = bags.ids.size()};
  call.check_each(bags.offsets.size(), test, [](const Check& check, const Finding& bad) {
    fail(check.function, "offsets[", bad.position, "] is ", bad.integer, ", but offsets must ascend from 0 to the ",
         bad.limit, " ids");
  });
}

}  // namespace trainkern::detail::gpu
