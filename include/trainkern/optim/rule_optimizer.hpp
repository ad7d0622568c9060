#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "trainkern/module/state/settings.hpp"
#include "trainkern/optim/cpu/updates.hpp"
#include "trainkern/optim/optimizer.hpp"
#include "trainkern/optim/own_slots.hpp"

namespace trainkern::detail {

/// An update rule over a whole Module: the public face of Adam and Sgd.
template <class Rule>
class RuleOptimizer : public Optimizer {
  using Options = typename Rule::Options;

 public:
  /// Updates each weight that is not frozen and has a gradient, and leaves the gradients as they are: see zero_grads.
  ///
  /// Throws Error, with nothing changed, if a sparse gradient names a row that its parameter lacks.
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

  /// Where a planned step leaves its marks.
  struct Stepped {
    ParameterStorage* parameter;
    ParameterSlots* slots;
    bool dense;
  };

  struct Deferred {
    OwnSlots<Options>* weight;
    Options options;
  };

  void run_step(const Context& context);
  void change_options(const Check& check, const Options& options);
  static void check_options(const Check& check, const Options& options, const Groups& groups);
  void save_options(const StateWriter& writer) const override;
  void load_options(const StateReader& reader, const Groups& groups) override;

  Rule rule_;
  // A step's plan. They are members only to keep their memory.
  std::vector<ParameterUpdate<Rule>> updates_;
  std::vector<Stepped> stepped_;
  std::vector<Deferred> deferred_;
};

/// One step. It first collects the weights, which is all that can fail, and then updates them.
template <class Rule>
class RuleOptimizer<Rule>::Step final : public StepWith<Options> {
 public:
  Step(RuleOptimizer& optimizer, const Context& step_context)
      : StepWith<Options>(optimizer.kind_->step, step_context), optimizer_(optimizer), rule_(optimizer.rule_) {}

  void collect() {
    std::vector<Binding>& bindings = optimizer_.bindings();
    optimizer_.updates_.clear();
    optimizer_.stepped_.clear();
    optimizer_.deferred_.clear();
    binding_ = bindings.data();
    optimizer_.module_->for_each_trainable([&](const std::string& weight_path, Trainable& weight) {
      this->path = weight_path;
      TrainableAccess::join_step(weight, *this);
      ++binding_;
    });
  }

  void commit() const {
    run_updates<Rule>(optimizer_.updates_, this->context);
    for (const auto& [parameter, slots, dense] : optimizer_.stepped_) {
      parameter->raise_version();
      parameter->gradient->note_step(dense);
      slots->dense = dense;
      ++slots->step_count;
    }
    for (const auto& [weight, options] : optimizer_.deferred_) weight->step_with(options, this->context);
  }

 private:
  void add(AnyParameter& parameter) override {
    const std::int64_t position = parameters_seen_++;
    ParameterStorage& storage = *storage_of(parameter);
    ParameterSlots& slots = optimizer_.bound_slots(*binding_, parameter);
    if (!storage.trainable || !storage.gradient->due(slots.step_count > 0)) return;
    storage.gradient->check_ids(this->check, this->path);

    const Options options = options_in_group();
    ParameterUpdate<Rule> update{.step = {.rule = &rule_,
                                          .learning_rate = options.learning_rate,
                                          .weight_decay = options.weight_decay,
                                          .number = next_step(this->check, slots.step_count),
                                          .rounding_seed = options.rounding_seed ^ hash_key(position)},
                                 .dtype = storage.dtype,
                                 .cols = storage.cols,
                                 .weights = storage.values.data(),
                                 .gradient = storage.gradient->rows_for_step(slots.dense)};
    const bool dense = update.gradient.dense;
    slots.reserve(rule_.slot_count(), dense);
    for (std::size_t slot = 0; slot < rule_.slot_count(); ++slot) update.slots[slot] = slots.data(slot);
    update.slot_stride = slots.row_stride();
    if (!dense && optimizer_.kind_->has_row_counts) slots.reserve_row_counts();
    if (!dense && rule_.counts_rows()) update.row_counts = slots.row_counts().data();
    update.join_rows();

    optimizer_.updates_.push_back(update);
    optimizer_.stepped_.push_back({.parameter = &storage, .slots = &slots, .dense = dense});
  }

  void defer(OwnSlots<Options>& weight) override {
    optimizer_.deferred_.push_back({.weight = &weight, .options = options_in_group()});
  }

  [[nodiscard]] Options options_in_group() const {
    return binding_->group != nullptr ? in_group(rule_.options(), binding_->group->options) : rule_.options();
  }

  RuleOptimizer& optimizer_;
  const Rule& rule_;
  Binding* binding_ = nullptr;  // of the weight at hand
  std::int64_t parameters_seen_ = 0;
};

template <class Rule>
RuleOptimizer<Rule>::RuleOptimizer(Module& module, const Options& options, const OptimizerKind& kind)
    : Optimizer(module, kind), rule_(options) {
  Rule::check_options({kind.name}, options);
}

template <class Rule>
void RuleOptimizer<Rule>::run_step(const Context& context) {
  check_context(kind_->step, context);
  Step step(*this, context);
  step.collect();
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
