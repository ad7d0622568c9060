#pragma once

// What a checkpoint holds of an optimizer. docs/checkpoint.md lists the tensors.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "trainkern/module/state/access.hpp"
#include "trainkern/module/state/settings.hpp"
#include "trainkern/optim/groups_state.hpp"
#include "trainkern/optim/optimizer.hpp"

namespace trainkern::detail {

/// The `slots` of both functions stand at the optimizer's module, whose path in the file is `module_path`.
struct OptimizerState {
  static void save(const Optimizer& optimizer, const StateWriter& settings, const StateWriter& slots,
                   const std::string& module_path) {
    write_rule_name(settings, name_of(optimizer));
    optimizer.save_options(settings);
    save_groups(optimizer.groups_, module_path, settings.under("groups"));

    const auto listing = Listing::of(optimizer.module());
    std::vector<std::int64_t> step_counts(listing->trainables.size());
    for (const auto& entry : listing->parameters)
      step_counts[entry.trainable] = save_slots(optimizer, entry, slots.under(listing->path_of(entry)));
    for (std::size_t i = 0; i < step_counts.size(); ++i) {
      const auto& [path, weight] = listing->trainables[i];
      save_history(TrainableAccess::gradient(*weight), step_counts[i], slots.under(path));
    }
  }

  static void load(Optimizer& optimizer, const StateReader& settings, const StateReader& slots,
                   const std::string& module_path) {
    const bool found = settings.contains("learning_rate");  // a partial load may find no optimizer at all
    const std::string name = read_rule_name(settings);
    if (found && name != name_of(optimizer))
      return settings.refuse("", "are those of " + name + ", but the optimizer is " + std::string(name_of(optimizer)));

    const auto groups = std::make_shared<Groups>(optimizer.groups_);
    if (found) *groups = load_groups(optimizer.module(), module_path, settings.under("groups"));
    optimizer.load_options(settings, *groups);
    settings.on_commit([&optimizer, groups] {
      optimizer.groups_.swap(*groups);
      optimizer.groups_changed();
    });

    const auto listing = Listing::of(optimizer.module());
    StateAccess::merge_paths(slots, *listing);
    std::vector<std::int64_t> step_counts(listing->trainables.size());
    for (const auto& entry : listing->parameters) {
      const std::string& path = listing->path_of(entry);
      const bool skipped =
          StateAccess::plan(slots).is_mismatched(join_path(module_path, path), entry.parameter->shape());
      step_counts[entry.trainable] = load_slots(optimizer, entry, slots.under(path), skipped);
    }
    if (!found) return;
    for (std::size_t i = 0; i < step_counts.size(); ++i) {
      const auto& [path, weight] = listing->trainables[i];
      load_history(TrainableAccess::gradient(*weight), step_counts[i], slots.under(path));
    }
  }

  static std::string_view name_of(const Optimizer& optimizer) { return optimizer.kind_->rule.name; }

  /// As before its first step, with its options and groups as they are.
  static void start_afresh(Optimizer& optimizer) {
    for (auto& entry : optimizer.slots_) entry.second.start_afresh();
  }

 private:
  /// A lazy parameter shows by its row counts, or by a mark where the rule has none.
  static std::string_view lazy_mark(const RuleKind& kind) { return kind.has_row_counts ? "row_counts" : "lazy"; }

  /// Every parameter has a step count, which this returns. Its slots follow only if that is above 0.
  static std::int64_t save_slots(const Optimizer& optimizer, const Listing::ParameterEntry& entry,
                                 const StateWriter& writer) {
    const RuleKind& kind = optimizer.kind_->rule;
    const ParameterSlots* const slots = optimizer.find_slots(*entry.parameter);
    const std::int64_t step_count = slots != nullptr ? slots->step_count : 0;
    write_setting(writer, "step_count", step_count);
    if (step_count == 0) return 0;

    with_compute_type(entry.dtype, [&]<class C>(C /*zero*/) {
      for (std::size_t slot = 0; slot < slots->count(); ++slot)
        writer.write(kind.slot_names[slot], slots->view<C>(slot));
    });
    if (!slots->dense && kind.has_row_counts) writer.write(lazy_mark(kind), slots->row_counts());
    if (!slots->dense && !kind.has_row_counts) write_setting(writer, lazy_mark(kind), true);
    return step_count;
  }

  /// Slots that are there are overwritten in place. New ones are zeros until the commit, which is as good as none.
  static std::int64_t load_slots(Optimizer& optimizer, const Listing::ParameterEntry& entry, const StateReader& reader,
                                 bool weight_is_skipped) {
    const RuleKind& kind = optimizer.kind_->rule;
    ParameterSlots& slots = optimizer.slots_for(*entry.parameter);
    const ParameterStorage& parameter = *storage_of(*entry.parameter);
    // A tied weight may stand under another path, and then only its slots tell.
    if (weight_is_skipped ||
        StateAccess::skips(reader, kind.slot_names[0], {parameter.rows, kind.slot_cols(parameter.cols)})) {
      StateAccess::pass_over(reader, "");
      return slots.step_count;
    }
    const auto stored_count = reader.find<std::int64_t>("step_count", {});
    if (!stored_count) return slots.step_count;
    const std::int64_t step_count = stored_count->value();
    if (step_count < 0) reader.refuse("step_count", "is negative");
    if (step_count <= 0) {
      reader.on_commit([&slots] { slots.start_afresh(); });
      return 0;
    }

    const bool dense = !reader.contains(lazy_mark(kind));
    if (!kind.slots_are_optional || reader.contains(kind.slot_names[0])) {
      slots.reserve(kind.most_slots, dense);
      with_compute_type(entry.dtype, [&]<class C>(C /*zero*/) {
        for (std::size_t slot = 0; slot < kind.most_slots; ++slot)
          reader.read(kind.slot_names[slot], slots.view<C>(slot));
      });
    } else {
      reader.on_commit([&slots] { slots.start_afresh(); });
    }
    if (!dense && kind.has_row_counts) {
      slots.reserve_row_counts();
      reader.read(lazy_mark(kind), slots.row_counts());
    } else if (!dense) {
      static_cast<void>(reader.find<bool>(lazy_mark(kind), {}));
    }
    reader.on_commit([&slots, gradient = parameter.gradient, step_count, dense] {
      slots.step_count = step_count;
      slots.dense = dense;
      gradient->note_step(dense);
    });
    return step_count;
  }

  static void save_history(const AnyGradient& gradient, std::int64_t step_count, const StateWriter& writer) {
    if (gradient.history_follows_from(step_count)) return;
    write_setting(writer, "gradient_received", gradient.history().received);
    write_setting(writer, "gradient_cleared", gradient.history().cleared);
  }

  static void load_history(AnyGradient& gradient, std::int64_t step_count, const StateReader& reader) {
    GradientHistory history{.received = step_count > 0};
    if (reader.contains("gradient_received")) {
      read_setting(reader, "gradient_received", history.received);
      read_setting(reader, "gradient_cleared", history.cleared);
    }
    reader.on_commit([&gradient, history] { gradient.restore(history); });
  }
};

}  // namespace trainkern::detail
