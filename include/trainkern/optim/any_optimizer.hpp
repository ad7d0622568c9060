#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <unordered_map>

#include "trainkern/module/parameter.hpp"
#include "trainkern/module/strays.hpp"
#include "trainkern/optim/groups.hpp"
#include "trainkern/rules/slots.hpp"

namespace trainkern::detail {

struct OptimizerState;
struct SlotTransfer;
template <class Rule>
class OptimizerStep;

/// What an optimizer holds for a parameter.
struct ParameterState {
  ParameterState(const std::shared_ptr<ParameterStorage>& storage, const RuleKind& rule)
      : slots(rule, storage->rows, storage->cols, storage->type->compute_bytes), parameter(storage) {}

  /// How many bytes at the start of this object a dense step reads, and so prefetches.
  static constexpr Index bytes_for_a_step = 80;

  void start_afresh() {
    step_count = 0;
    slots.release();
    identity.token.reset();
  }

  std::int64_t step_count = 0;
  bool lazy = false;  ///< Whether the last step was lazy.
  Slots slots;
  std::weak_ptr<const ParameterStorage> parameter;  ///< It also keeps the address from being reused.
  mutable SlotIdentity identity;                    ///< Whatever writes the slots, other than a step, resets it.
};

/// What a step would otherwise have to look up for a weight.
struct Binding {
  std::string_view path;
  KeyedWeight* table = nullptr;  ///< Null for a parameter, which has the next two.
  ParameterStorage* storage = nullptr;
  ParameterState* state = nullptr;
  AnyGradient* gradient = nullptr;
  GroupOptions group = {};
  bool claimed = false;  ///< The weight names this optimizer as its own.
};

/// What an optimizer is whatever its rule: a module, groups of its weights, and the state of its parameters.
class AnyOptimizer {
 public:
  virtual ~AnyOptimizer() = default;

  [[nodiscard]] const Module& module() const { return *module_; }

  /// The steps that have updated a parameter.
  template <class T>
  [[nodiscard]] std::int64_t step_count(const Parameter<T>& parameter) const {
    const ParameterState* const state = find_state(parameter);
    return state != nullptr ? state->step_count : 0;
  }

 protected:
  AnyOptimizer(Module& module, const RuleKind& kind) : module_(&module), kind_(&kind) {
    census_of(module).note_training();
  }
  AnyOptimizer(const AnyOptimizer&) = default;
  AnyOptimizer(AnyOptimizer&&) = default;
  AnyOptimizer& operator=(const AnyOptimizer&) = default;
  AnyOptimizer& operator=(AnyOptimizer&&) = default;

  /// Throws Error, with nothing changed, if the pattern matches no weight.
  template <class = void>
  void put_group(const Check& check, std::string_view pattern, const GroupOptions& options);
  [[nodiscard]] const Groups& groups() const { return groups_; }

 private:
  friend struct OptimizerState;
  friend struct SlotTransfer;
  template <class Rule>
  friend class OptimizerStep;

  /// A Binding for each weight of one listing. They point into their optimizer, so a copy or a move drops them.
  struct Bindings {
    std::weak_ptr<const Listing> listing;
    std::shared_ptr<const void> claim;  // each weight that it has stepped has a weak_ptr to this
    Buffer<Binding> weights;
    bool have_groups = false;

    Bindings() = default;
    Bindings(const Bindings& /*other*/) {}
    Bindings(Bindings&& other) noexcept { other.drop(); }
    Bindings& operator=(const Bindings& /*other*/) {  // NOLINT(bugprone-unhandled-self-assignment)
      drop();
      return *this;
    }
    Bindings& operator=(Bindings&& other) noexcept {
      drop();
      other.drop();
      return *this;
    }

    void drop() {
      listing.reset();
      claim.reset();
    }
  };

  virtual void save_options(const StateWriter& writer) const = 0;
  /// Reads the options, checks them within these groups, and sets them at the commit.
  virtual void load_options(const StateReader& reader, const Groups& groups) = 0;

  /// One for each weight, in the order of the listing. They are made anew if the listing has changed.
  template <class = void>
  Buffer<Binding>& bindings(const Check& check, const std::shared_ptr<const Listing>& listing);
  template <class = void>
  void bind(const Check& check, const std::shared_ptr<const Listing>& listing);

  /// A parameter's state. An empty one is made if it has none.
  TRAINKERN_DETAIL_COLD ParameterState& state_of(const AnyParameter& parameter) {
    const auto& storage = storage_of(parameter);
    return states_.try_emplace(storage.get(), storage, *kind_).first->second;
  }

  [[nodiscard]] const ParameterState* find_state(const AnyParameter& parameter) const {
    const auto found = states_.find(storage_of(parameter).get());
    return found != states_.end() ? &found->second : nullptr;
  }

  Module* module_;
  const RuleKind* kind_;
  Groups groups_;
  std::unordered_map<const void*, ParameterState> states_;
  Bindings bindings_;
  Workspace workspace_;  // for the plan of a step
};

template <class>
void AnyOptimizer::put_group(const Check& check, std::string_view pattern, const GroupOptions& options) {
  bool matched = false;
  module_->for_each_trainable(
      [&](const std::string& path, const Trainable& /*weight*/) { matched = matched || matches_glob(pattern, path); });
  check.that(matched, "the pattern \"", pattern, "\" matches the path of no weight");

  const auto same_pattern = [&](const Group& other) { return other.pattern == pattern; };
  const auto earlier = std::find_if(groups_.begin(), groups_.end(), same_pattern);
  if (earlier == groups_.end()) {
    groups_.push_back({.pattern = std::string(pattern), .options = options});
  } else {
    earlier->options = options;
    std::rotate(earlier, earlier + 1, groups_.end());
  }
  bindings_.have_groups = false;
}

template <class>
Buffer<Binding>& AnyOptimizer::bindings(const Check& check, const std::shared_ptr<const Listing>& listing) {
  if (bindings_.listing.lock() != listing) bind(check, listing);
  Buffer<Binding>& weights = bindings_.weights;
  if (!bindings_.have_groups) {
    for (Index i = 0; i < weights.size(); ++i) weights[i].group = group_of(groups_, weights[i].path);
    bindings_.have_groups = true;
  }
  // The state of a removed parameter is kept, in case it is added again, until the parameter is destroyed.
  if (states_.size() > listing->parameters.size())
    std::erase_if(states_, [](const auto& entry) { return entry.second.parameter.expired(); });
  return weights;
}

/// The weights that have left the module are free for another optimizer, since the claim is made anew.
template <class>
TRAINKERN_DETAIL_COLD void AnyOptimizer::bind(const Check& check, const std::shared_ptr<const Listing>& listing) {
  refuse_strays(check.function, *module_);
  check.that(!listing->trainables.empty(),
             "the module has no weights: a Parameter or a Tracked layer must be made with the module as its owner");
  bindings_.drop();
  bindings_.claim = std::make_shared<char>();
  bindings_.weights.resize_for_overwrite(std::ssize(listing->trainables));
  for (std::size_t i = 0; i < listing->trainables.size(); ++i) {
    const auto& entry = listing->trainables[i];
    Binding* const binding = new (bindings_.weights.data() + i)
        Binding{.path = entry.path, .table = entry.table, .gradient = &TrainableAccess::gradient(*entry.trainable)};
    if (entry.parameter != nullptr) {
      binding->storage = storage_of(*entry.parameter).get();
      binding->state = &state_of(*entry.parameter);
    }
  }
  bindings_.have_groups = false;
  bindings_.listing = listing;
}

}  // namespace trainkern::detail
