#pragma once

// What a save or a load is told of a tensor whose changed rows are known, so that later saves can leave out the rest.

#include <memory>

#include "trainkern/core/row_tracker.hpp"

namespace trainkern::detail {

struct ParameterStorage;
class HashRecords;

/// Identifies an optimizer's slots for as long as only steps change them. Copying or assigning them drops the token.
struct SlotIdentity {
  SlotIdentity() = default;
  SlotIdentity(const SlotIdentity& /*other*/) noexcept {}
  SlotIdentity& operator=(const SlotIdentity& /*other*/) noexcept {  // NOLINT(bugprone-unhandled-self-assignment)
    token.reset();
    return *this;
  }

  std::shared_ptr<const void> token;  ///< A save or a load makes it.
};

/// Several tensors share a tracker if their rows change together, as a weight's and its slots' do.
struct TrackedRows {
  RowTracker* tracker;
  const ParameterStorage* parameter = nullptr;  ///< If the tracker is a parameter's.
  SlotIdentity* slots = nullptr;                ///< If the tensor is an optimizer's.

  // A save also needs to know where a row lies: in an array, or within a record.
  const void* array = nullptr;
  Index stride_bytes = 0;
  const HashRecords* records = nullptr;
  Index offset_bytes = 0;
  Index exposed_bytes = 0;  ///< What a view of an exposed record can write, from the end of its head.
};

}  // namespace trainkern::detail
