#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "trainkern/core/seed_generator.hpp"

namespace trainkern::detail {

/// The generators for the parts of one Bidirectional or Stacked.
///
/// They are forks of the caller's generator, and a fork draws nothing. So that a second such layer does not repeat the
/// weights and masks of the first, the generator counts those that it has seeded, apart from its keys.
class PartSeeds {
 public:
  /// The two kinds fork by different labels, so each has a count of its own.
  enum Kind : std::size_t { bidirectional, stacked };

  PartSeeds(const SeedGenerator& seeds, Kind kind)
      : count_(seeds.layers_seeded_[kind]), own_(for_layer(seeds, count_)) {}

  template <class Label>
  [[nodiscard]] SeedGenerator fork(const Label& label) const {
    return own_.fork(label);
  }

  /// Call it once the layer is whole, so that a refused layer leaves the generator as it was.
  void commit() const { ++count_; }

 private:
  static SeedGenerator for_layer(const SeedGenerator& seeds, std::uint32_t earlier_layers) {
    if (earlier_layers == 0) return SeedGenerator(seeds.state().seed);
    return seeds.child(UINT64_MAX - 2, earlier_layers);
  }

  std::atomic<std::uint32_t>& count_;
  SeedGenerator own_;
};

}  // namespace trainkern::detail
