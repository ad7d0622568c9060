#pragma once

// Sparse gradients that are kept unmerged, as a backward left them, so that the optimizer can run the fused update.

#include <memory>
#include <span>
#include <string_view>

#include "trainkern/core/row_tracker.hpp"
#include "trainkern/rules/cpu/weight_updates.hpp"

namespace trainkern::detail {

class AnyGradient;
class PendingBatch;

/// The gradient of one table of a batch.
struct PendingRows {
  std::shared_ptr<PendingBatch> batch;
  Index table = 0;
};

/// What a step needs to update one table from its pending rows.
struct PendingUpdate {
  const PendingRows* gradient;
  std::string_view path;
  WeightUpdate weight;  ///< Its fields `gradient` and `place` are not set.
};

/// One backward of many tables. Behind this interface, only a program that has such tables compiles their update.
class PendingBatch {
 public:
  /// Merges equal ids into the sparse part of a table's gradient.
  virtual void add_to(AnyGradient& gradient, Index table, const Context& context) const = 0;

  /// Does the checks and allocations of a step for some of the batch's tables, so that run_step cannot fail.
  virtual void prepare_step(std::span<const PendingUpdate> updates, const Check& check, bool check_finite,
                            const Context& context) = 0;
  virtual void run_step(AnyRule rule, const Context& context) const = 0;
  /// Marks the rows of a table that a step changes.
  virtual void mark_rows(Index table, RowTracker& tracker) const = 0;

 protected:
  ~PendingBatch() = default;
};

}  // namespace trainkern::detail
