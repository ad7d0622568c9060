#pragma once

// A model as PyTorch's state_dict lists it: a shared module or a tied weight stands under each of its paths.

#include <algorithm>
#include <concepts>
#include <map>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "trainkern/layers/torch_layer.hpp"

namespace trainkern::detail {

class TorchListing final : private TorchNames {
 public:
  struct Weight {
    AnyParameter* parameter;
    std::string name, addend = {};  ///< Without the ending. `addend` is empty unless the parameter is a sum.
    std::string ending = {};        ///< Such as "_l0".
    bool may_be_cell = false;       ///< nn.LSTMCell and nn.GRUCell have these names without the ending.
    TorchLayout layout = {};
    std::string name_in_layer = {};  ///< Empty unless a layer has named it.
  };

  /// A Saved member, or else what a module's save_state() writes.
  struct State {
    std::string path;
    SavedMember* member = nullptr;
    Module* module = nullptr;
  };

  /// Throws Error if PyTorch's layers cannot express the model's.
  template <class Model>
  TorchListing(std::string_view function, const Model& model) : TorchNames(function) {
    add_root(const_cast<Model&>(model));
  }

  std::vector<Weight> weights;
  std::vector<State> states;
  const Module* whole = nullptr;  ///< Unless the model is a list of layers.

 private:
  template <class Model>
  void add_root(Model& model) {
    if constexpr (std::derived_from<Model, Module>) {
      whole = &static_cast<Module&>(AsModel<Module>(model));
      add_tree(model, "");
    } else if constexpr (requires { model.size(); }) {
      name_stack_for_torch(*this, model);
    } else {
      add_root(*model);
    }
  }

  void add_tree(Module& root, const std::string& root_path) {
    const auto listing = Listing::of(root);
    for (const auto& entry : listing->modules) {
      const std::string path = join_path(root_path, entry.path);
      auto* const layer = dynamic_cast<TorchLayer*>(entry.module.get());
      if (layer == nullptr) {
        states.push_back({.path = path, .module = entry.module.get()});
      } else if (!is_part(*entry.module, path)) {
        layer_path_ = path;
        layer->name_for_torch(*this, {});
      }
    }
    const auto add_plain = [&](AnyParameter* parameter, const std::string& path) {
      if (!named_by_layers_.contains(parameter))
        weights.push_back({.parameter = parameter, .name = join_path(root_path, path)});
    };
    for (const auto& entry : listing->parameters) add_plain(entry.parameter, listing->path_of(entry));
    for (const auto& entry : listing->states)
      states.push_back({.path = join_path(root_path, entry.path), .member = entry.member});
    for (const Listing::Alias& alias : listing->aliases) {
      const std::string path = join_path(root_path, alias.path);
      if (alias.parameter != nullptr) add_plain(alias.parameter, alias.path);
      if (alias.module != nullptr && !is_part(*alias.module, path)) add_tree(*alias.module, path);
    }
  }

  /// Whether, at this path, it lies inside a layer that has named its weights.
  [[nodiscard]] bool is_part(const Module& module, const std::string& path) const {
    const auto [first, last] = parts_.equal_range(dynamic_cast<const TorchLayer*>(&module));
    return std::any_of(first, last, [&](const auto& part) { return lies_under(path, part.second); });
  }

  void add(AnyParameter& parameter, const TorchWeight& weight) override {
    named_by_layers_.insert(&parameter);
    Weight& added = weights.emplace_back(
        Weight{.parameter = &parameter, .name = join_path(layer_path_, weight.name), .layout = weight.layout});
    if (!weight.addend.empty()) added.addend = join_path(layer_path_, weight.addend);
    added.name_in_layer = weight.name;
    if (weight.place == nullptr) return;
    added.ending = "_l" + std::to_string(weight.place->layer) + (weight.place->reverse ? "_reverse" : "");
    added.may_be_cell = depth_in_parts_ == 0;
  }

  void add_part(TorchLayer& part, const TorchPlace& place) override {
    parts_.emplace(&part, layer_path_);
    ++depth_in_parts_;
    part.name_for_torch(*this, place);
    --depth_in_parts_;
  }

  std::string layer_path_;
  int depth_in_parts_ = 0;
  std::multimap<const TorchLayer*, std::string> parts_;  // with the path of the layer that each is a part of
  std::unordered_set<const AnyParameter*> named_by_layers_;
};

}  // namespace trainkern::detail
