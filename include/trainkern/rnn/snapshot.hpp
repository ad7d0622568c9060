#pragma once

// How a backward pass knows that its tape belongs to the weights at hand.

#include <cstdint>
#include <memory>

#include "trainkern/core/check.hpp"

namespace trainkern::detail {

/// Names one set_weights call of one cell. Holding the token keeps its address from being reused.
struct Snapshot {
  std::shared_ptr<const char> token;
  std::uint64_t version = 0;
};

/// A cell's current Snapshot. A copy of a cell is another cell, so it gets a token of its own.
class OwnSnapshot : public Snapshot {
 public:
  OwnSnapshot() = default;
  OwnSnapshot(const OwnSnapshot& other) : Snapshot{other.token ? std::make_shared<const char>() : nullptr} {}
  OwnSnapshot(OwnSnapshot&&) noexcept = default;
  OwnSnapshot& operator=(const OwnSnapshot& other) { return *this = OwnSnapshot(other); }
  OwnSnapshot& operator=(OwnSnapshot&&) noexcept = default;
  ~OwnSnapshot() = default;

  void check_set(const Check& check) const {
    check.that(token != nullptr, "the weights were never set: call set_weights first");
  }

  /// `recorded` is what a tape was filled under.
  void check_tape(const Check& check, const Snapshot& recorded) const {
    check.that(recorded.token != nullptr,
               "the tape is empty or used up: each backward needs a training call of forward");
    check.that(recorded.token == token, "the tape was filled by another cell");
    check.that(recorded.version == version, "the tape is stale: set_weights was called after it was filled");
  }
};

}  // namespace trainkern::detail
