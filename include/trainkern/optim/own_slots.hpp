#pragma once

// How a weight that keeps slots of its own takes part in an optimizer's step.

#include "trainkern/core/context.hpp"
#include "trainkern/module/trainable.hpp"

namespace trainkern::detail {

/// A weight with slots for the rule that has these Options.
template <class Options>
class OwnSlots {
 public:
  /// The update itself, which must not fail. The options are the optimizer's, within the weight's group.
  virtual void step_with(const Options& options, const Context& context) = 0;

 protected:
  ~OwnSlots() = default;
};

/// The step of an optimizer that has these Options, while it collects its weights.
template <class Options>
class StepWith : public WeightCollector {
 public:
  /// The weight is updated once all have been collected without a fault.
  virtual void defer(OwnSlots<Options>& weight) = 0;

  const Context& context;

 protected:
  StepWith(std::string_view function, const Context& step_context) : WeightCollector(function), context(step_context) {}
  ~StepWith() = default;
};

}  // namespace trainkern::detail
