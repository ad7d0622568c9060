#pragma once

// An optimizer's groups in a checkpoint. `module_path` is where the optimizer's module lies in the file.

#include <cstddef>
#include <string>
#include <string_view>

#include "trainkern/module/module.hpp"
#include "trainkern/module/state/settings.hpp"
#include "trainkern/module/state/text.hpp"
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

/// Patterns fit the paths of the module that they were set for. For another part of the model, each weight gets a
/// group of its own, with the options that it had.
inline Groups regroup(const Groups& saved, std::string_view saved_path, const Module& model,
                      std::string_view module_path) {
  Groups groups;
  model.for_each_trainable([&](const std::string& path, const Trainable& /*weight*/) {
    const std::string path_in_file = join_path(module_path, path);
    if (!lies_under(path_in_file, saved_path)) return;
    std::string_view path_then = std::string_view(path_in_file).substr(saved_path.size());
    if (path_then.starts_with('.')) path_then.remove_prefix(1);
    const GroupOptions options = group_of(saved, path_then);
    if (options != GroupOptions{}) groups.push_back({.pattern = glob_for(path), .options = options});
  });
  return groups;
}

/// They are not yet checked.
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

}  // namespace trainkern::detail
