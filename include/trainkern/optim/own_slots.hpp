#pragma once

// How a weight that keeps slots of its own takes part in an optimizer's step.

#include "trainkern/core/context.hpp"
#include "trainkern/module/trainable.hpp"
#include "trainkern/optim/groups.hpp"

namespace trainkern::detail {

/// A weight that has planned its own step.
class OwnSlots {
 public:
  /// The update itself, which must not fail.
  virtual void commit_step(const Context& context) = 0;

 protected:
  ~OwnSlots() = default;
};

/// The step of any optimizer, while it collects its weights.
class OptimizerStep : public WeightCollector {
 public:
  /// That of the weight at hand.
  [[nodiscard]] virtual GroupOptions group() const = 0;
  /// The weight is updated once all have been collected without a fault.
  virtual void defer(OwnSlots& weight) = 0;

  const Context& context;

 protected:
  OptimizerStep(const FunctionName& function, const Context& step_context)
      : WeightCollector(function), context(step_context) {}
  ~OptimizerStep() = default;
};

/// The step of an optimizer that has these Options.
template <class Options>
class StepWith : public OptimizerStep {
 public:
  /// The optimizer's, within the group of the weight at hand.
  [[nodiscard]] virtual Options options_in_group() const = 0;

 protected:
  using OptimizerStep::OptimizerStep;
  ~StepWith() = default;
};

}  // namespace trainkern::detail
