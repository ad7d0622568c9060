#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <string>
#include <string_view>

#include "trainkern/module/state/settings.hpp"
#include "trainkern/optim/cpu/updates.hpp"
#include "trainkern/optim/optimizer.hpp"
#include "trainkern/optim/own_slots.hpp"

namespace trainkern::detail {

/// An update rule over a whole Module: the public face of Adam, Sgd and RowwiseAdagrad.
template <class Rule>
class RuleOptimizer : public Optimizer {
  using Options = typename Rule::Options;

 public:
  /// Updates each weight that is not frozen and has a gradient, and leaves the gradients as they are: see zero_grads.
  ///
  /// Throws Error if a sparse gradient names a row that its parameter lacks, and NonFiniteGradient if a gradient or its
  /// square is not finite. Then nothing has changed.
  template <class = void>
  void step(const Context& context = {}) {
    run_step(context);
  }

  /// Each throws Error on a value that is out of range, also within a group, with nothing changed.
  void set_options(const Options& options) { change_options({kind_->set_options}, options); }
  void set_learning_rate(double learning_rate) {
    change_options({kind_->set_learning_rate}, with_learning_rate(options(), learning_rate));
  }

  /// Gives other options to the weights whose paths match a glob, such as "*bias", and to those that come later.
  ///
  /// Of the groups that match a path, the one set last holds alone. Setting a pattern again replaces its group. Throws
  /// Error, with nothing changed, if the pattern matches no weight or an option is out of range.
  void set_group(std::string_view pattern, const GroupOptions& group);

  [[nodiscard]] const Options& options() const { return rule_.options(); }

 protected:
  RuleOptimizer(Module& module, const Options& options, const OptimizerKind& kind);

 private:
  class Step;

  void run_step(const Context& context);
  void change_options(const Check& check, const Options& options);
  static void check_options(const Check& check, const Options& options, const Groups& groups);
  void save_options(const StateWriter& writer) const override;
  void load_options(const StateReader& reader, const Groups& groups) override;

  Rule rule_;
  Workspace workspace_;  // for the plan of a step
};

/// One step. It first collects and checks the weights, which is all that can fail, and then updates them.
template <class Rule>
class RuleOptimizer<Rule>::Step final : public StepWith<Options> {
 public:
  Step(RuleOptimizer& optimizer, const Context& step_context)
      : StepWith<Options>(optimizer.kind_->step, step_context), optimizer_(optimizer), rule_(optimizer.rule_) {}

  void collect() {
    Buffer<Binding>& bindings = optimizer_.bindings();
    Arena::allocate(optimizer_.workspace_, [&](Arena& arena) {
      updates_ = arena.take<ParameterUpdate>(bindings.size());
      stepped_ = arena.take<Stepped>(bindings.size());
      deferred_ = arena.take<Deferred>(bindings.size());
    });
    binding_ = bindings.data();
    const Binding* const end = binding_ + bindings.size();
    optimizer_.module_->for_each_trainable([&](const std::string& weight_path, Trainable& weight) {
      if (end - binding_ > prefetch_distance) prefetch_weight(binding_[prefetch_distance]);
      this->path = weight_path;
      TrainableAccess::join_step(weight, *this);
      ++binding_;
    });
  }

  /// Only if the quick pass over all gradients finds a fault are they read again, to name it.
  void check_gradients() const {
    if (!rule_.options().check_finite || gradients_within_limits(updates_, update_count_, this->context)) return;
    for (Index i = 0; i < update_count_; ++i) {
      const ParameterUpdate& update = updates_[i];
      const FiniteCheck finite{
          .function = this->check.function, .path = stepped_[i].path, .limit = update.gradient_limit};
      update.check_gradient(finite, stepped_[i].parameter->cols);
    }
  }

  void commit() const {
    run_updates(rule_, updates_, update_count_, this->context);
    for (Index i = 0; i < update_count_; ++i) {
      if (i + prefetch_distance < update_count_) prefetch_marks(stepped_[i + prefetch_distance]);
      const auto& [weight_path, parameter, gradient, slots, dense] = stepped_[i];
      parameter->raise_version();
      gradient->note_step(dense);
      slots->dense = dense;
      ++slots->step_count;
    }
    for (Index i = 0; i < deferred_count_; ++i) deferred_[i].weight->commit_step(this->context);
  }

 private:
  /// Where a planned step leaves its marks.
  struct Stepped {
    std::string_view path;
    ParameterStorage* parameter;
    AnyGradient* gradient;
    ParameterSlots* slots;
    bool dense;
  };

  struct Deferred {
    OwnSlots* weight;
  };

  // Parameters lie all over the heap, and a small one costs little more than its cache misses.
  static constexpr Index prefetch_distance = 8;

  static void prefetch_weight(const Binding& binding) {
    prefetch_bytes(binding.weight, 2 * size_of<void*>);
    if (binding.storage == nullptr) return;
    prefetch_bytes(&binding.storage->known_version, ParameterStorage::bytes_for_a_step);
    prefetch_bytes(binding.slots, ParameterSlots::bytes_for_a_step);
  }

  static void prefetch_marks(const Stepped& stepped) {
    prefetch(&stepped.parameter->known_version);
    prefetch(stepped.gradient, size_of<void*>);
    prefetch(stepped.slots);
  }

  void add(AnyParameter& parameter) override {
    const std::int64_t position = parameters_seen_++;
    ParameterStorage& storage = *storage_of(parameter);
    ParameterSlots& slots = optimizer_.bound_slots(*binding_, parameter);
    if (!storage.trainable || !storage.gradient->due(slots.step_count > 0)) return;
    storage.gradient->check_ids(this->check, this->path);

    const std::int64_t number = next_step(this->check, slots.step_count);
    ParameterUpdate& update = *new (updates_ + update_count_) ParameterUpdate(storage, slots.dense);
    const bool dense = update.gradient.dense;
    slots.reserve(rule_.slot_count(), dense);
    if (!dense && Rule::kind.has_row_counts) slots.reserve_row_counts();

    const Options options = options_in_group();
    update.step = RuleStep{.learning_rate = options.learning_rate,
                           .weight_decay = options.weight_decay,
                           .number = number,
                           .rounding_seed = options.rounding_seed ^ hash_key(position)};
    if (options.check_finite) {
      check_decay(this->check, options.learning_rate, options.weight_decay);
      update.set_gradient_limit<Rule>();
    }
    for (std::size_t slot = 0; slot < rule_.slot_count(); ++slot) update.slots[slot] = slots.data(slot);
    update.slot_stride = slots.row_stride();
    update.whole_rows = Rule::kind.slots_are_per_row;
    if (!dense && rule_.counts_rows()) update.row_counts = slots.row_counts().data();
    update.lay_out(total_cost_);
    total_cost_ = update.place.end;

    new (stepped_ + update_count_) Stepped{
        .path = this->path, .parameter = &storage, .gradient = storage.gradient, .slots = &slots, .dense = dense};
    ++update_count_;
  }

  void defer(OwnSlots& weight) override { new (deferred_ + deferred_count_++) Deferred{&weight}; }

  [[nodiscard]] Options options_in_group() const override { return in_group(rule_.options(), group()); }

  [[nodiscard]] GroupOptions group() const override {
    return binding_->group != nullptr ? binding_->group->options : GroupOptions{};
  }

  RuleOptimizer& optimizer_;
  const Rule& rule_;
  Binding* binding_ = nullptr;  // of the weight at hand
  std::int64_t parameters_seen_ = 0;
  ParameterUpdate* updates_ = nullptr;
  Stepped* stepped_ = nullptr;  // one for each update
  Deferred* deferred_ = nullptr;
  Index update_count_ = 0, deferred_count_ = 0, total_cost_ = 0;
};

template <class Rule>
RuleOptimizer<Rule>::RuleOptimizer(Module& module, const Options& options, const OptimizerKind& kind)
    : Optimizer(module, kind), rule_(options) {
  Rule::check_options({kind.rule.name}, options);
}

template <class Rule>
void RuleOptimizer<Rule>::run_step(const Context& context) {
  check_context(kind_->step, context);
  Step step(*this, context);
  step.collect();
  step.check_gradients();
  step.commit();
}

template <class Rule>
void RuleOptimizer<Rule>::set_group(std::string_view pattern, const GroupOptions& group) {
  const Check check{kind_->set_group};
  check_group<Rule>(check, options(), pattern, group);
  bool matched = false;
  module_->for_each_trainable(
      [&](const std::string& path, const Trainable& /*weight*/) { matched = matched || matches_glob(pattern, path); });
  check.that(matched, "the pattern \"", pattern, "\" matches the path of no weight");

  const auto same_pattern = [&](const Group& other) { return other.pattern == pattern; };
  const auto earlier = std::find_if(groups_.begin(), groups_.end(), same_pattern);
  if (earlier == groups_.end()) {
    groups_.push_back({.pattern = std::string(pattern), .options = group});
  } else {
    earlier->options = group;
    std::rotate(earlier, earlier + 1, groups_.end());
  }
  groups_changed();
}

template <class Rule>
void RuleOptimizer<Rule>::change_options(const Check& check, const Options& options) {
  check_options(check, options, groups_);
  rule_ = Rule(options);
}

template <class Rule>
void RuleOptimizer<Rule>::check_options(const Check& check, const Options& options, const Groups& groups) {
  Rule::check_options(check, options);
  for (const Group& group : groups) check_group<Rule>(check, options, group.pattern, group.options);
}

template <class Rule>
TRAINKERN_DETAIL_COLD void RuleOptimizer<Rule>::save_options(const StateWriter& writer) const {
  write_options<Rule>(writer, options());
}

template <class Rule>
TRAINKERN_DETAIL_COLD void RuleOptimizer<Rule>::load_options(const StateReader& reader, const Groups& groups) {
  const Options loaded = read_options<Rule>(reader, options());
  if (passes(reader, "", [&](const Check& check) { check_options(check, loaded, groups); }))
    reader.on_commit([this, loaded] { rule_ = Rule(loaded); });
}

}  // namespace trainkern::detail
