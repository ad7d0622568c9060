#pragma once

// How a cell knows that a tape belongs to its weights, and that those are still its layer's.

#include <cstdint>
#include <memory>

#include "trainkern/core/check.hpp"

namespace trainkern::detail {

/// Names one set_weights call of one cell. Holding the token keeps its address from being reused.
struct Snapshot {
  std::shared_ptr<const char> token;
  std::uint64_t version = 0;
};

/// A layer, whose cell holds a copy of its weights.
class WeightOwner {
 public:
  /// Whether they have changed since the cell took its copy. Many threads may ask at once.
  [[nodiscard]] virtual bool weights_changed() const = 0;

 protected:
  ~WeightOwner() = default;
};

/// A cell's current Snapshot. A copy of a cell is another cell, so it gets a token of its own, and has no owner.
class OwnSnapshot : public Snapshot {
 public:
  OwnSnapshot() = default;
  OwnSnapshot(const OwnSnapshot& other) : Snapshot{other.token ? std::make_shared<const char>() : nullptr} {
    if (token != nullptr) other.check_current({"RnnCell"});
  }
  OwnSnapshot(OwnSnapshot&&) noexcept = default;
  OwnSnapshot& operator=(const OwnSnapshot& other) { return *this = OwnSnapshot(other); }
  OwnSnapshot& operator=(OwnSnapshot&&) noexcept = default;
  ~OwnSnapshot() = default;

  [[nodiscard]] bool is_current() const { return token != nullptr && (owner == nullptr || !owner->weights_changed()); }

  void check_current(const Check& check) const {
    check.that(token != nullptr, "the weights were never set: call set_weights first");
    check.that(is_current(), "the weights of this cell's layer have changed: call the layer's cell() again");
  }

  /// Throws Error unless a tape, which was filled under `recorded`, belongs to the current weights.
  void check_tape(const Check& check, const Snapshot& recorded) const {
    check.that(recorded.token != nullptr,
               "the tape is empty or used up: each backward needs a training call of forward");
    check.that(recorded.token == token, "the tape was filled by another cell or layer");
    check.that(recorded.version == version,
               "the tape is stale: the weights have changed, or were set again, since it was filled");
  }

  const WeightOwner* owner = nullptr;
};

}  // namespace trainkern::detail
