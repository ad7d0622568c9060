#pragma once

// The save_torch of releases 1.0 and 1.1 called table i of an EmbeddingBagsLayer "i", where PyTorch has "i.weight".

#include <optional>
#include <string>

#include "trainkern/checkpoint/torch_listing.hpp"
#include "trainkern/module/state/access.hpp"

namespace trainkern::detail {

/// Nothing for a weight whose name is still the same.
inline std::optional<std::string> name_in_release_1(const TorchListing::Weight& weight) {
  if (!weight.name_in_layer.ends_with(".weight")) return std::nullopt;
  return weight.name.substr(0, weight.name.rfind('.'));
}

/// Renames the weights that the file has under such a name.
inline void follow_names_of_release_1(TorchListing& model, const StateReader& file) {
  for (TorchListing::Weight& weight : model.weights) {
    const std::optional<std::string> old_name = name_in_release_1(weight);
    if (!old_name || !file.contains(*old_name)) continue;
    StateAccess::skip_all(file, weight.name);  // if the file has this name too, it is a stale copy from a base
    weight.name = *old_name;
  }
}

}  // namespace trainkern::detail
