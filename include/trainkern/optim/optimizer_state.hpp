#pragma once

// What a checkpoint holds of an optimizer. docs/checkpoint.md lists the tensors.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trainkern/module/state/access.hpp"
#include "trainkern/module/state/settings.hpp"
#include "trainkern/optim/any_optimizer.hpp"
#include "trainkern/optim/groups_state.hpp"

namespace trainkern::detail {

/// Where a file has an optimizer's options, and the groups that go with them. They are not yet checked.
struct StoredSettings {
  StateReader options;
  Groups groups;
  std::vector<std::string> never_stepped = {};  ///< The paths of parameters that the file need have no count for.
};

/// The `slots` of these functions stand at the optimizer's module, whose path in the file is `module_path`.
struct OptimizerState {
  static void save(const AnyOptimizer& optimizer, const StateWriter& settings, const StateWriter& slots,
                   const std::string& module_path) {
    write_rule_name(settings, name_of(optimizer));
    optimizer.save_options(settings);
    save_groups(optimizer.groups_, module_path, settings.under("groups"));

    for (const auto& entry : Listing::of(optimizer.module())->trainables) {
      const StateWriter own = slots.under(entry.path);
      const bool has_stepped = entry.table != nullptr || save_state(optimizer, *entry.parameter, own) > 0;
      const AnyGradient& gradient = TrainableAccess::gradient(*entry.trainable);
      const bool has_gradient = gradient.kind() != GradientKind::none;
      if (has_gradient == has_stepped && !gradient.cleared()) continue;
      write_setting(own, "gradient_received", has_gradient && !gradient.cleared());
      write_setting(own, "gradient_cleared", gradient.cleared());
    }
  }

  /// Nothing, with the fault noted, if they are of another rule.
  static std::optional<StoredSettings> find_settings(const AnyOptimizer& optimizer, const StateReader& settings,
                                                     const std::string& module_path) {
    // A partial load may find no optimizer at all.
    if (!settings.contains("learning_rate")) return StoredSettings{settings, optimizer.groups_};
    const std::string name = read_rule_name(settings);
    if (name == name_of(optimizer))
      return StoredSettings{settings, load_groups(optimizer.module(), module_path, settings.under("groups"))};
    settings.refuse("", "are those of " + name + ", but the optimizer is " + std::string(name_of(optimizer)));
    return std::nullopt;
  }

  static void load(AnyOptimizer& optimizer, const StoredSettings& settings, const StateReader& slots,
                   const std::string& module_path) {
    optimizer.load_options(settings.options, settings.groups);
    slots.on_commit([&optimizer, groups = std::make_shared<Groups>(settings.groups)] {
      optimizer.groups_.swap(*groups);
      optimizer.bindings_.have_groups = false;
    });

    const auto listing = Listing::of(optimizer.module());
    StateAccess::merge_paths(slots, *listing);
    for (const auto& entry : listing->trainables) {
      const StateReader own = slots.under(entry.path);
      GradientKind zeros = GradientKind::sparse;
      if (std::count(settings.never_stepped.begin(), settings.never_stepped.end(), entry.path) > 0 &&
          !own.contains("step_count")) {
        own.on_commit([&state = optimizer.state_of(*entry.parameter)] { state.start_afresh(); });
        zeros = GradientKind::none;
      } else if (entry.parameter != nullptr) {
        const bool skipped =
            StateAccess::plan(slots).is_mismatched(join_path(module_path, entry.path), entry.parameter->shape());
        zeros = load_state(optimizer, *entry.parameter, own, skipped);
      }
      AnyGradient& gradient = TrainableAccess::gradient(*entry.trainable);
      std::optional<bool> has_gradient, cleared;
      read_setting(own, "gradient_received", has_gradient);
      read_setting(own, "gradient_cleared", cleared);
      if (has_gradient == false) zeros = GradientKind::none;
      if (has_gradient == true && zeros == GradientKind::none) zeros = gradient.usual_kind();
      own.on_commit([&gradient, zeros, cleared] { gradient.restore(zeros, cleared.value_or(false)); });
    }
  }

  static std::string_view name_of(const AnyOptimizer& optimizer) { return optimizer.kind_->name; }

  /// As before its first step, with its options and groups as they are.
  static void start_afresh(AnyOptimizer& optimizer) {
    for (auto& entry : optimizer.states_) entry.second.start_afresh();
  }

 private:
  /// Every parameter has a step count, which this returns. Its slots follow only if that is above 0.
  static std::int64_t save_state(const AnyOptimizer& optimizer, const AnyParameter& parameter,
                                 const StateWriter& writer) {
    const ParameterState* const state = optimizer.find_state(parameter);
    const std::int64_t step_count = state != nullptr ? state->step_count : 0;
    write_setting(writer, "step_count", step_count);
    if (step_count == 0) return 0;

    const Slots& slots = state->slots;
    with_compute_type(storage_of(parameter)->dtype, [&]<class C>(C /*zero*/) {
      for (std::size_t slot = 0; slot < slots.count(); ++slot)
        writer.write(optimizer.kind_->slot_names[slot], slots.view<C>(slot));
    });
    // Row counts stand for a lazy step, unless a mark says otherwise.
    const bool has_row_counts = slots.row_counts().size() > 0;
    if (has_row_counts) writer.write("row_counts", slots.row_counts());
    if (state->lazy != has_row_counts) write_setting(writer, state->lazy ? "lazy" : "dense", true);
    return step_count;
  }

  /// Slots that are there are overwritten in place. New ones are zeros until the commit, which is as good as none.
  ///
  /// Returns the kind of gradient that the parameter's last step had.
  static GradientKind load_state(AnyOptimizer& optimizer, const AnyParameter& parameter, const StateReader& reader,
                                 bool weight_is_skipped) {
    const RuleKind& kind = *optimizer.kind_;
    ParameterState& state = optimizer.state_of(parameter);
    const ParameterStorage& storage = *storage_of(parameter);
    // A tied weight may stand under another path, and then only its slots tell.
    if (weight_is_skipped ||
        StateAccess::skips(reader, kind.slot_names[0], {storage.rows, kind.slot_cols(storage.cols)})) {
      StateAccess::pass_over(reader, "");
      return GradientKind::none;
    }
    const auto stored_count = reader.find<std::int64_t>("step_count", {});
    if (!stored_count) return GradientKind::none;
    const std::int64_t step_count = stored_count->value();
    if (step_count < 0) reader.refuse("step_count", "is negative");
    if (step_count <= 0) {
      reader.on_commit([&state] { state.start_afresh(); });
      return GradientKind::none;
    }

    const bool has_row_counts = kind.has_row_counts && reader.contains("row_counts");
    const bool lazy = reader.contains("lazy") || (has_row_counts && !reader.contains("dense"));
    for (const char* mark : {"lazy", "dense"}) StateAccess::pass_over(reader, mark);
    Slots& slots = state.slots;
    if (!kind.slots_are_optional || reader.contains(kind.slot_names[0])) {
      slots.reserve(kind.most_slots, lazy ? SlotLayout::by_row : SlotLayout::by_slot);
      with_compute_type(storage.dtype, [&]<class C>(C /*zero*/) {
        for (std::size_t slot = 0; slot < kind.most_slots; ++slot)
          reader.read(kind.slot_names[slot], slots.view<C>(slot));
      });
    } else {
      reader.on_commit([&slots] { slots.release(); });
    }
    if (has_row_counts) {
      slots.reserve_row_counts();
      reader.read("row_counts", slots.row_counts());
    }
    reader.on_commit([&state, step_count, lazy, has_row_counts] {
      state.step_count = step_count;
      state.lazy = lazy;
      if (!has_row_counts) state.slots.release_row_counts();
    });
    return lazy ? GradientKind::sparse : GradientKind::dense;
  }
};

}  // namespace trainkern::detail
