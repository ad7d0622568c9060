#pragma once

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trainkern/checkpoint/names.hpp"
#include "trainkern/optim/any_optimizer.hpp"

namespace trainkern::detail {

/// The optimizers of a save or a load, as callers write them: nullptr, &adam, or {&adam, &adagrad}.
template <class Listed>
class OptimizerList {
 public:
  OptimizerList() = default;
  OptimizerList(Listed* optimizer) {
    if (optimizer != nullptr) list_.push_back(optimizer);
  }
  OptimizerList(std::initializer_list<Listed*> optimizers) : list_(optimizers) { std::erase(list_, nullptr); }

  [[nodiscard]] bool empty() const { return list_.empty(); }
  [[nodiscard]] std::size_t size() const { return list_.size(); }
  Listed& operator[](std::size_t number) const { return *list_[number]; }

 private:
  std::vector<Listed*> list_;
};

using SavedOptimizers = OptimizerList<const AnyOptimizer>;
using LoadedOptimizers = OptimizerList<AnyOptimizer>;

/// Where a file has the options of an optimizer, by its place in the list.
inline std::string settings_path_of(std::size_t number) {
  return join_path(settings_path, number == 0 ? "" : std::to_string(number));
}

/// The path, in the model, of the module that `optimizer` steps. Throws Error if it has none.
inline std::string stepped_path(std::string_view function, const Module& model, const AnyOptimizer& optimizer) {
  std::optional<std::string> found;
  model.for_each_module([&](const std::string& path, const Module& module) {
    if (&module == &optimizer.module()) found = path;
  });
  if (!found) fail(function, "the optimizer was made for a module that is not part of this model");
  return *found;
}

/// The path of each. Throws Error if one lies within another, since their slots would have the same names.
template <class Listed>
std::vector<std::string> stepped_paths(std::string_view function, const Module& model,
                                       const OptimizerList<Listed>& optimizers) {
  std::vector<std::string> paths;
  for (std::size_t number = 0; number < optimizers.size(); ++number) {
    const std::string path = stepped_path(function, model, optimizers[number]);
    for (std::size_t other = 0; other < number; ++other) {
      Check{function}.that(!lies_under(path, paths[other]) && !lies_under(paths[other], path), "optimizers ", other,
                           " and ", number, " step the same weights: give each a module of its own");
    }
    paths.push_back(path);
  }
  return paths;
}

}  // namespace trainkern::detail
