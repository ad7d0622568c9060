#pragma once

// Reading the files of releases 1.0 and 1.1, in which a table layer had options of its own, and an EmbeddingBagsLayer
// slots too. Both go to the optimizer that is loaded with the table. Below, a fused table is an EmbeddingBagsLayer.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "trainkern/checkpoint/restore.hpp"
#include "trainkern/optim/optimizer_state.hpp"

namespace trainkern::detail {

class TablesOfRelease1 {
 public:
  /// Construct it after the model has claimed its tensors. It takes those that the table layers have left.
  TablesOfRelease1(Restore& restore, const Module& model, bool loads_optimizer)
      : restore_(restore), file_(restore), model_(Listing::of(model)) {
    for (const auto& entry : model_->modules) {
      const std::string path = join_path(restore.options().prefix, entry.path);
      if (is_unclaimed(join_path(path, "options.learning_rate"))) add(path, *entry.module);
    }
    for (const Table& table : tables_) {
      for (const char* name : {"options", "step_count", "slots"}) restore.skip_all(join_path(table.path, name));
    }
    if (!loads_optimizer) tables_.clear();
  }

  /// Whether the optimizer of this module is to take all its options from tables, since `settings` are not for it.
  [[nodiscard]] bool stand_in_for(const StateReader& settings, const AnyOptimizer& optimizer,
                                  const std::string& module_path) const {
    const bool has_settings =
        settings.contains("learning_rate") && read_rule_name(settings) == OptimizerState::name_of(optimizer);
    return !has_settings && table_with_highest_rate(optimizer, module_path) != nullptr;
  }

  /// The options of the optimizer's table with the highest learning rate. Its other tables get groups.
  StoredSettings settings_of(const AnyOptimizer& optimizer, const std::string& module_path) {
    StoredSettings settings{.options = options_of(*table_with_highest_rate(optimizer, module_path)), .groups = {}};
    for (const Table& table : tables_) {
      if (table.is_hashed() && steps(optimizer, module_path, table))
        add_group(settings, table, module_path, group_under_other_rule(optimizer, module_path, table));
    }
    // A part of a model need not have any weight of the file's optimizers.
    if (!restore_.options().prefix.empty()) restore_.skip_all(std::string(settings_path));
    return settings;
  }

  /// Gives an optimizer the slots of the fused tables that it steps, and a group with the rates of each.
  void hand_over_fused(StoredSettings& settings, const AnyOptimizer& optimizer, const std::string& module_path) {
    for (Table& table : tables_) {
      if (table.is_hashed() || !steps(optimizer, module_path, table)) continue;
      add_group(settings, table, module_path, {});
      for (const std::string& weight : table.weights) {
        if (!move_slots(table, weight))
          settings.never_stepped.push_back(join_path(path_within(module_path, table), weight));
      }
      table.handed_over = true;
    }
  }

  /// A hash table keeps its slots whoever steps it. Those of a fused table would be lost.
  void refuse_the_rest() const {
    for (const Table& table : tables_) {
      if (!table.is_hashed() && !table.handed_over && restore_.options().strict) refuse(table);
    }
  }

 private:
  struct Table {
    std::string path, rule;
    std::vector<std::string> weights = {};  // the names of a fused layer's parameters
    bool handed_over = false;

    [[nodiscard]] bool is_hashed() const { return weights.empty(); }
  };

  [[nodiscard]] bool is_unclaimed(const std::string& name) const {
    const NamedTensors::Entry* const entry = restore_.tensors().find(name);
    return entry != nullptr && !entry->claimed;
  }

  void add(const std::string& path, const Module& layer) {
    Table table{.path = path, .rule = read_rule_name(file_.under(path).under("options"))};
    const auto listing = Listing::of(layer);
    for (const auto& entry : listing->trainables) {
      if (entry.parameter != nullptr) table.weights.push_back(entry.path);
    }
    const bool is_table =
        !listing->trainables.empty() && listing->trainables.front().path == (table.is_hashed() ? "" : "0");
    if (is_table) tables_.push_back(table);
  }

  [[nodiscard]] StateReader options_of(const Table& table) const { return file_.under(table.path).under("options"); }

  template <class T = double>
  static T number_in(const StateReader& options, const char* name) {
    T number{};
    read_setting(options, name, number);
    return number;
  }

  template <class T>
  static bool differs(const StateReader& own, const StateReader& common, const char* name) {
    return own.contains(name) && number_in<T>(own, name) != number_in<T>(common, name);
  }

  static bool steps(const AnyOptimizer& optimizer, const std::string& module_path, const Table& table) {
    return lies_under(table.path, module_path) && table.rule == OptimizerState::name_of(optimizer);
  }

  /// The path of a table as the optimizer of that module knows it.
  static std::string path_within(const std::string& module_path, const Table& table) {
    return module_path.empty() ? table.path : table.path.substr(std::min(module_path.size() + 1, table.path.size()));
  }

  [[nodiscard]] const Table* table_with_highest_rate(const AnyOptimizer& optimizer,
                                                     const std::string& module_path) const {
    const auto rate = [&](const Table& table) { return number_in(options_of(table), "learning_rate"); };
    const Table* best = nullptr;
    for (const Table& table : tables_) {
      if (steps(optimizer, module_path, table) && (best == nullptr || rate(table) > rate(*best))) best = &table;
    }
    return best;
  }

  /// An optimizer of another rule stepped a hash table with the table's options, but within its own groups.
  [[nodiscard]] GroupOptions group_under_other_rule(const AnyOptimizer& optimizer, const std::string& module_path,
                                                    const Table& table) const {
    for (std::size_t number = 0; file_.under(settings_path_of(number)).contains("learning_rate"); ++number) {
      const StateReader settings = file_.under(settings_path_of(number));
      if (read_rule_name(settings) == table.rule) continue;
      const Groups groups = load_groups(optimizer.module(), module_path, settings.under("groups"));
      const GroupOptions group = group_of(groups, path_within(module_path, table));
      if (group != GroupOptions{}) return group;
    }
    return {};
  }

  /// A group holds the rate and the decay alone, so a table must have the optimizer's other options.
  void add_group(StoredSettings& settings, const Table& table, const std::string& module_path,
                 const GroupOptions& within) {
    const StateReader own = options_of(table);
    const StateReader& common = settings.options;
    const double rate = number_in(own, "learning_rate") * within.learning_rate_scale.value_or(1);
    const double decay = within.weight_decay.value_or(number_in(own, "weight_decay"));
    const double common_rate = number_in(common, "learning_rate");
    const bool other_options_differ =
        differs<double>(own, common, "beta1") || differs<double>(own, common, "beta2") ||
        differs<double>(own, common, "epsilon") || differs<double>(own, common, "momentum") ||
        differs<bool>(own, common, "nesterov") || differs<int>(own, common, "epsilon_mode") ||
        (!table.is_hashed() && differs<int>(own, common, "bias_correction"));
    const bool no_scale_gives_rate = common_rate == 0 && rate != 0;
    if (other_options_differ || no_scale_gives_rate) return refuse(table);

    const bool as_the_rest = rate == common_rate && decay == number_in(common, "weight_decay");
    if (as_the_rest && settings.groups.empty()) return;
    const std::string layer = glob_for(path_within(module_path, table));
    settings.groups.push_back(
        {.pattern = table.is_hashed() ? layer : join_path(layer, "*"),
         .options = {.learning_rate_scale = rate == common_rate ? 1 : rate / common_rate, .weight_decay = decay}});
  }

  /// Puts a fused table's slots in the place of what the file's optimizer has for that weight. Returns false for a
  /// weight that was always frozen.
  bool move_slots(const Table& table, const std::string& weight) {
    NamedTensors& tensors = restore_.tensors();
    const std::string path = join_path(table.path, weight), to = join_path(slots_path, path);
    NamedTensors::Taken slots = tensors.take_out(join_path(table.path, "slots." + weight));
    const NamedTensors::Entry* const step_count = tensors.find(join_path(table.path, "step_count"));
    if (step_count == nullptr || (slots.empty() && table.rule != SgdRule::kind.name)) return false;
    slots.emplace_back("step_count", *step_count);
    slots.emplace_back("lazy", *step_count);  // only its presence counts
    tensors.take_out(to);
    for (const Listing::Alias& tie : model_->aliases) {
      const std::string& prefix = restore_.options().prefix;
      if (join_path(prefix, tie.path) == path)
        tensors.take_out(join_path(slots_path, join_path(prefix, tie.first_path)));
    }
    tensors.put_in(to, slots, [](const auto&... /*clash*/) {});
    return true;
  }

  void refuse(const Table& table) const {
    options_of(table).refuse("", "are those of a table that stepped itself under " + table.rule +
                                     ": load it with an optimizer of that rule for it alone, or with weights_only");
  }

  Restore& restore_;
  StateReader file_;
  std::shared_ptr<const Listing> model_;
  std::vector<Table> tables_;
};

}  // namespace trainkern::detail
