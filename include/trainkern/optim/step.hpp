#pragma once

// One step of an optimizer over a module.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <utility>

#include "trainkern/optim/any_optimizer.hpp"

namespace trainkern::detail {

/// prepare() does all that can fail and changes no weight. run() cannot fail.
template <class Rule>
class OptimizerStep {
 public:
  OptimizerStep(AnyOptimizer& optimizer, const Rule& rule, const Context& context)
      : optimizer_(optimizer), rule_(rule), context_(context), listing_(Listing::of(optimizer.module())) {}

  void prepare() {
    check_context(check_.function, context_);
    Buffer<Binding>& bindings = optimizer_.bindings(check_, listing_);
    Arena::allocate(optimizer_.workspace_, [&](Arena& arena) {
      stepped_.room = arena.take<Stepped>(bindings.size());
      updates_.room = arena.take<WeightUpdate>(bindings.size());
      pending_.room = arena.take<PendingUpdate>(bindings.size());
    });
    std::int64_t parameter_number = 0;
    for (Index i = 0; i < bindings.size(); ++i) {
      if (i + prefetch_distance < bindings.size()) prefetch_weight(bindings[i + prefetch_distance]);
      if (bindings[i].table != nullptr) {
        prepare_table(bindings[i]);
      } else {
        prepare_parameter(bindings[i], parameter_number++);
      }
    }
    for_each_batch([&](PendingBatch& batch, std::span<const PendingUpdate> updates) {
      batch.prepare_step(updates, check_, checks_finite(), context_);
    });
    if (checks_finite() && !gradients_within_limits(updates_.all(), context_)) name_bad_gradient();
  }

  void run() {
    run_updates(rule_, updates_.all(), context_);
    for_each_batch(
        [&](PendingBatch& batch, std::span<const PendingUpdate> /*updates*/) { batch.run_step(&rule_, context_); });
    const std::span<Stepped> stepped = stepped_.all();
    for (std::size_t i = 0; i < stepped.size(); ++i) {
      if (i + prefetch_distance < stepped.size()) prefetch_weight(*stepped[i + prefetch_distance].binding);
      Binding& binding = *stepped[i].binding;
      if (binding.table != nullptr) {
        binding.table->run_step(&rule_, context_);
      } else {
        count_step(binding, stepped[i].lazy);
        if (stepped[i].lazy && binding.storage->tracker.is_watched()) mark_rows(binding, stepped[i].update);
      }
      binding.gradient->mark_used();
      if (!std::exchange(binding.claimed, true)) binding.gradient->optimizer = optimizer_.bindings_.claim;
    }
  }

 private:
  /// A list in the workspace, with room for one element per weight.
  template <class Element>
  struct List {
    Element* room = nullptr;
    std::size_t size = 0;

    Element& add() { return *new (room + size++) Element; }
    Element& add(const Element& element) { return *new (room + size++) Element(element); }
    [[nodiscard]] std::span<Element> all() const { return {room, size}; }
  };

  struct Stepped {
    Binding* binding;
    bool lazy = true;
    const WeightUpdate* update = nullptr;  // if it is one of updates_
  };

  // Parameters lie all over the heap, and a small one costs little more than its cache misses.
  static constexpr Index prefetch_distance = 8;

  static void prefetch_weight(const Binding& binding) {
    if (binding.storage == nullptr) return;
    prefetch_bytes(&binding.storage->changes, ParameterStorage::bytes_for_a_step);
    prefetch_bytes(binding.state, ParameterState::bytes_for_a_step);
  }

  [[nodiscard]] bool checks_finite() const { return rule_.options().check_finite; }

  /// The step for a weight, with its group's options. Throws Error if another optimizer has it, or on too much decay.
  [[nodiscard]] RuleStep step_for(const Binding& binding, std::int64_t number) const {
    if (!binding.claimed) check_no_other_optimizer(check_, binding.path, *binding.gradient);
    const RuleStep step = in_group(step_of(rule_, number), binding.group);
    if (checks_finite()) check_decay(check_, step.learning_rate, step.weight_decay);
    return step;
  }

  void prepare_table(Binding& binding) {
    KeyedWeight& table = *binding.table;
    if (!table.trainable()) return;
    check_.that(table.rule_name() == Rule::kind.name, "the hash table \"", binding.path, "\" has the slots of ",
                table.rule_name(), ": give it an optimizer of that rule, and the rest of the model another");
    if (binding.gradient->kind() == GradientKind::none) return;
    table.prepare_step(check_, binding.path, &rule_, step_for(binding, 0), context_);
    stepped_.add({.binding = &binding});
  }

  void prepare_parameter(Binding& binding, std::int64_t parameter_number) {
    ParameterStorage& storage = *binding.storage;
    const GradientKind kind = storage.trainable ? binding.gradient->kind() : GradientKind::none;
    if (kind == GradientKind::none) return;
    const bool lazy = kind == GradientKind::sparse;
    const PendingRows* const pending = lazy ? binding.gradient->only_pending_rows() : nullptr;
    WeightUpdate& update = pending != nullptr ? pending_.add({pending, binding.path, {}}).weight : updates_.add();
    update.type = storage.type;
    update.rows = storage.rows;
    update.cols = storage.cols;
    update.weights = storage.values.data();
    update.step = step_for(binding, next_step(check_, binding.state->step_count));
    update.step.rounding_seed ^= hash_key(parameter_number);
    update.gradient_limit =
        std::min(storage.type->largest_gradient, Rule::gradient_limit(update.step, storage.type->largest_weight));
    give_slots(update, *binding.state, lazy);
    stepped_.add({.binding = &binding, .lazy = lazy, .update = pending != nullptr ? nullptr : &update});
    if (pending != nullptr) return;
    // In place: a copy would wait for the stores that it reads, which costs a small weight a tenth of its step.
    new (&update.gradient) GradientRows(binding.gradient->rows_for_step(check_, binding.path, context_));
    update.lay_out(total_cost_);
    total_cost_ = update.place.end;
  }

  void give_slots(WeightUpdate& update, ParameterState& state, bool lazy) const {
    Slots& slots = state.slots;
    slots.reserve(rule_.slot_count(), lazy ? SlotLayout::by_row : SlotLayout::by_slot);
    // Any steps before the first lazy one have updated every row.
    if (lazy && Rule::kind.has_row_counts) slots.reserve_row_counts(rule_.counts_rows() ? state.step_count : 0);
    for (std::size_t slot = 0; slot < rule_.slot_count(); ++slot) update.slots[slot] = slots.data(slot);
    update.slot_stride = slots.row_stride();
    update.whole_rows = Rule::kind.slots_are_per_row;
    if (lazy && rule_.counts_rows()) update.row_counts = slots.row_counts().data();
  }

  void count_step(const Binding& binding, bool lazy) const {
    ++binding.storage->changes;
    ++binding.state->step_count;
    binding.state->lazy = lazy;
    if (lazy || !rule_.counts_rows()) return;
    for (std::int64_t& count : binding.state->slots.row_counts()) count = next_count(count);
  }

  /// Marks the rows that changed, for the next incremental save. `update` is null if the gradient is PendingRows.
  static void mark_rows(const Binding& binding, const WeightUpdate* update) {
    ParameterStorage& storage = *binding.storage;
    ++storage.marked_changes;
    if (update != nullptr) return storage.tracker.mark_all(update->gradient.ids, update->gradient.count);
    const PendingRows& pending = *binding.gradient->only_pending_rows();
    pending.batch->mark_rows(pending.table, storage.tracker);
  }

  /// Calls visit(batch, its updates) for each batch. It first moves them together, since a tied table may come at
  /// another place in the listing than the rest of its batch.
  template <class Visit>
  void for_each_batch(const Visit& visit) const {
    for (std::span<PendingUpdate> rest = pending_.all(); !rest.empty();) {
      PendingBatch& batch = *rest.front().gradient->batch;
      std::size_t count = 0;
      for (PendingUpdate& update : rest) {
        if (update.gradient->batch.get() == &batch) std::swap(update, rest[count++]);
      }
      visit(batch, rest.first(count));
      rest = rest.subspan(count);
    }
  }

  /// Reads the gradients again to throw NonFiniteGradient with the path and the row, once the quick check has failed.
  TRAINKERN_DETAIL_COLD void name_bad_gradient() const {
    for (const auto& [binding, lazy, update] : stepped_.all()) {
      if (update == nullptr) continue;
      const FiniteCheck finite{.function = check_.function, .path = binding->path, .limit = update->gradient_limit};
      update->check_gradient(finite, binding->storage->cols);
    }
  }

  const Check check_{Rule::kind.name, "step"};
  AnyOptimizer& optimizer_;
  const Rule& rule_;
  const Context context_;
  std::shared_ptr<const Listing> listing_;
  List<Stepped> stepped_;
  List<WeightUpdate> updates_;
  List<PendingUpdate> pending_;
  Index total_cost_ = 0;
};

}  // namespace trainkern::detail
