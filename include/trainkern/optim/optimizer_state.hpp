#pragma once

// What a checkpoint holds of an optimizer. docs/checkpoint.md lists the tensors. `module_path` is where the
// optimizer's module lies in the file.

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
#include "trainkern/optim/groups.hpp"

namespace trainkern::detail {

inline void save_groups(const Groups& groups, const std::string& module_path, const StateWriter& writer) {
  if (groups.empty()) return;
  write_text(writer, "module", module_path);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const StateWriter own = writer.under(std::to_string(i));
    const GroupOptions& options = groups[i].options;
    write_text(own, "pattern", groups[i].pattern);
    if (options.learning_rate_scale) write_setting(own, "learning_rate_scale", *options.learning_rate_scale);
    if (options.weight_decay) write_setting(own, "weight_decay", *options.weight_decay);
  }
}

/// Patterns are relative to the module that the saved optimizer had. For an optimizer of another part of the model,
/// each weight gets a group of its own, with the options that it had.
inline Groups regroup(const Groups& saved, std::string_view saved_path, const Module& model,
                      std::string_view module_path) {
  Groups groups;
  model.for_each_trainable([&](const std::string& path, const Trainable& /*weight*/) {
    const std::string path_in_file = join_path(module_path, path);
    if (!lies_under(path_in_file, saved_path)) return;
    std::string_view path_when_saved = std::string_view(path_in_file).substr(saved_path.size());
    if (path_when_saved.starts_with('.')) path_when_saved.remove_prefix(1);
    const GroupOptions options = group_of(saved, path_when_saved);
    if (options != GroupOptions{}) groups.push_back({.pattern = glob_for(path), .options = options});
  });
  return groups;
}

/// The groups in a file. Their options are not yet checked.
inline Groups load_groups(const Module& module, const std::string& module_path, const StateReader& reader) {
  Groups groups;
  if (!reader.contains("module")) return groups;
  for (std::size_t i = 0; reader.under(std::to_string(i)).contains("pattern"); ++i) {
    const StateReader own = reader.under(std::to_string(i));
    Group group{.pattern = read_text(own, "pattern"), .options = {}};
    read_setting(own, "learning_rate_scale", group.options.learning_rate_scale);
    read_setting(own, "weight_decay", group.options.weight_decay);
    groups.push_back(group);
  }
  const std::string saved_path = read_text(reader, "module");
  return saved_path == module_path ? groups : regroup(groups, saved_path, module, module_path);
}

/// Where a file has an optimizer's options, and the groups that go with them. They are not yet checked.
struct StoredSettings {
  StateReader options;
  Groups groups;
  std::vector<std::string> never_stepped = {};  ///< The paths of parameters whose step count may be missing.
};

/// Saves and loads an optimizer. The `slots` writer or reader is positioned at the path of the optimizer's module.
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
      // By default, a load gives a zero gradient to exactly the weights that have stepped. Only exceptions are written.
      if (has_gradient == has_stepped && !gradient.cleared()) continue;
      write_setting(own, "gradient_received", has_gradient && !gradient.cleared());
      write_setting(own, "gradient_cleared", gradient.cleared());
    }
  }

  /// Returns nullopt, and reports the mismatch to the reader, if the file has the settings of another rule.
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
      GradientKind gradient_kind = GradientKind::sparse;  // as for a hash table
      const bool never_stepped =
          std::count(settings.never_stepped.begin(), settings.never_stepped.end(), entry.path) > 0;
      if (never_stepped && !own.contains("step_count")) {
        own.on_commit([&state = optimizer.state_of(*entry.parameter)] { state.start_afresh(); });
        gradient_kind = GradientKind::none;
      } else if (entry.parameter != nullptr) {
        const bool skipped =
            StateAccess::plan(slots).is_mismatched(join_path(module_path, entry.path), entry.parameter->shape());
        gradient_kind = load_state(optimizer, *entry.parameter, own, skipped);
      }
      AnyGradient& gradient = TrainableAccess::gradient(*entry.trainable);
      std::optional<bool> has_gradient, cleared;
      read_setting(own, "gradient_received", has_gradient);
      read_setting(own, "gradient_cleared", cleared);
      if (has_gradient == false) gradient_kind = GradientKind::none;
      if (has_gradient == true && gradient_kind == GradientKind::none) gradient_kind = gradient.usual_kind();
      own.on_commit([&gradient, gradient_kind, cleared] { gradient.restore(gradient_kind, cleared.value_or(false)); });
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
    const ParameterStorage& storage = *storage_of(parameter);
    const auto track_last = [&](const auto* array, Index stride) {
      StateAccess::track_last(writer, storage.tracked_rows(array, stride, &state->identity));
    };
    with_compute_type(storage.dtype, [&]<class C>(C /*zero*/) {
      for (std::size_t slot = 0; slot < slots.count(); ++slot) {
        const MatrixView<C> values = slots.view<C>(slot);
        writer.write(optimizer.kind_->slot_names[slot], values);
        track_last(values.data(), values.row_stride());
      }
    });
    // Row counts imply that the last step was lazy, and their absence that it was dense. Only exceptions are written.
    const bool has_row_counts = slots.row_counts().size() > 0;
    if (has_row_counts) {
      writer.write("row_counts", slots.row_counts());
      track_last(slots.row_counts().data(), 1);
    }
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
    // A tied weight may be stored under another path. Then only the shape of its slots shows a mismatch.
    if (weight_is_skipped ||
        StateAccess::skips(reader, kind.slot_names[0], {storage.rows, kind.slot_cols(storage.cols)})) {
      StateAccess::skip_all(reader, "");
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
    for (const char* mark : {"lazy", "dense"}) StateAccess::skip_all(reader, mark);
    Slots& slots = state.slots;
    reader.on_commit([&state] { state.identity.token.reset(); });
    const TrackedRows tracked{.tracker = &storage.tracker, .parameter = &storage, .slots = &state.identity};
    if (!kind.slots_are_optional || reader.contains(kind.slot_names[0])) {
      slots.reserve(kind.most_slots, lazy ? SlotLayout::by_row : SlotLayout::by_slot);
      with_compute_type(storage.dtype, [&]<class C>(C /*zero*/) {
        for (std::size_t slot = 0; slot < kind.most_slots; ++slot)
          reader.read(kind.slot_names[slot], slots.view<C>(slot));
      });
      for (std::size_t slot = 0; slot < kind.most_slots; ++slot)
        StateAccess::track(reader, kind.slot_names[slot], tracked);
    } else {
      reader.on_commit([&slots] { slots.release(); });
    }
    if (has_row_counts) {
      slots.reserve_row_counts();
      reader.read("row_counts", slots.row_counts());
      StateAccess::track(reader, "row_counts", tracked);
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
