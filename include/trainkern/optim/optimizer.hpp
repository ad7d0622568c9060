#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <string_view>
#include <unordered_map>

#include "trainkern/module/parameter.hpp"
#include "trainkern/module/strays.hpp"
#include "trainkern/optim/groups.hpp"
#include "trainkern/optim/slots.hpp"
#include "trainkern/sparse/rule.hpp"

namespace trainkern::detail {

struct OptimizerState;
struct SlotTransfer;

/// An optimizer's rule, and what its functions call themselves in an Error.
struct OptimizerKind {
  RuleKind rule;
  std::string_view step, set_options, set_learning_rate, set_group;
};

/// What an optimizer is whatever its rule: a module, groups of its weights, and slots for its parameters.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  [[nodiscard]] const Module& module() const { return *module_; }

  /// The steps that have updated a parameter.
  template <class T>
  [[nodiscard]] std::int64_t step_count(const Parameter<T>& parameter) const {
    const ParameterSlots* const slots = find_slots(parameter);
    return slots != nullptr ? slots->step_count : 0;
  }

 protected:
  Optimizer(Module& module, const OptimizerKind& kind) : module_(&module), kind_(&kind) {}
  Optimizer(const Optimizer&) = default;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  Optimizer& operator=(Optimizer&&) = default;

 private:
  friend struct OptimizerState;
  friend struct SlotTransfer;
  template <class Rule>
  friend class RuleOptimizer;

  /// What a step would otherwise have to look up for a weight.
  struct Binding {
    const Trainable* weight = nullptr;
    const Group* group = nullptr;
    const ParameterStorage* storage = nullptr;  // these two from a parameter's first step on
    ParameterSlots* slots = nullptr;
  };

  /// A Binding for each weight of one listing. They point into their optimizer, so a copy or a move drops them.
  struct Bindings {
    std::weak_ptr<const Listing> listing;
    Buffer<Binding> weights;

    Bindings() = default;
    Bindings(const Bindings& /*other*/) {}
    Bindings(Bindings&& other) noexcept { other.listing.reset(); }
    Bindings& operator=(const Bindings& /*other*/) {  // NOLINT(bugprone-unhandled-self-assignment)
      listing.reset();
      return *this;
    }
    Bindings& operator=(Bindings&& other) noexcept {
      listing.reset();
      other.listing.reset();
      return *this;
    }
  };

  virtual void save_options(const StateWriter& writer) const = 0;
  /// Reads the options, checks them within these groups, and sets them at the commit.
  virtual void load_options(const StateReader& reader, const Groups& groups) = 0;

  /// In the order of the module's walk.
  Buffer<Binding>& bindings() {
    const std::shared_ptr<const Listing> listing = Listing::of(*module_);
    if (bindings_.listing.lock() != listing) bind(listing);
    // Slots outlast a parameter's removal, in case it comes back, but not the parameter.
    if (slots_.size() > listed_slots_)
      std::erase_if(slots_, [](const auto& entry) { return entry.second.outlived_parameter(); });
    return bindings_.weights;
  }

  TRAINKERN_DETAIL_COLD void bind(const std::shared_ptr<const Listing>& listing) {
    refuse_strays(kind_->step, *module_);
    bindings_.weights.resize_for_overwrite(std::ssize(listing->trainables));
    Binding* binding = bindings_.weights.data();
    for (const auto& entry : listing->trainables)
      new (binding++) Binding{.weight = entry.trainable, .group = group_of(groups_, entry.path)};
    listed_slots_ = 0;
    bindings_.listing = listing;
  }

  /// The slots of a listed parameter.
  ParameterSlots& bound_slots(Binding& binding, const AnyParameter& parameter) {
    if (binding.slots == nullptr) {
      binding.slots = &slots_for(parameter);
      binding.storage = storage_of(parameter).get();
      ++listed_slots_;
    }
    return *binding.slots;
  }

  /// A parameter without any gets slots that hold nothing yet.
  TRAINKERN_DETAIL_COLD ParameterSlots& slots_for(const AnyParameter& parameter) {
    const auto& storage = storage_of(parameter);
    return slots_.try_emplace(storage.get(), storage, kind_->rule).first->second;
  }

  [[nodiscard]] const ParameterSlots* find_slots(const AnyParameter& parameter) const {
    const auto found = slots_.find(storage_of(parameter).get());
    return found != slots_.end() ? &found->second : nullptr;
  }

  void groups_changed() { bindings_.listing.reset(); }

  Module* module_;
  const OptimizerKind* kind_;
  Groups groups_;
  std::unordered_map<const void*, ParameterSlots> slots_;
  Bindings bindings_;
  std::size_t listed_slots_ = 0;  // those that a Binding points to
};

}  // namespace trainkern::detail
