#pragma once

// The ways in which an exchange with PyTorch would go wrong in silence, or with a message that hides the cause.

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "trainkern/checkpoint/restore.hpp"
#include "trainkern/checkpoint/torch_listing.hpp"

namespace trainkern::detail {

inline std::string_view last_part(std::string_view path) { return path.substr(path.rfind('.') + 1); }

/// Throws Error if load finds a weight only under PyTorch's name, or load_torch only under ours.
inline void refuse_wrong_loader(const Restore& restore, const Module& model, const TorchListing& torch) {
  if (!restore.options().rename.empty()) return;
  const auto in_file = [&](const std::string& name) {
    return restore.contains(join_path(restore.options().prefix, name));
  };
  std::multimap<const AnyParameter*, std::string> torch_names;  // that the file has
  for (const TorchListing::Weight& weight : torch.weights) {
    for (const std::string& name : {weight.name, weight.name + weight.ending})
      if (in_file(name)) torch_names.emplace(weight.parameter, name);
  }
  const auto listing = Listing::of(model);
  for (const auto& entry : listing->parameters) {
    const std::string& path = listing->path_of(entry);
    const auto found = torch_names.find(entry.parameter);
    // A name that ends as the path does, such as "bias", may be another path to a shared module.
    const bool only_torch_name =
        found != torch_names.end() && !in_file(path) && last_part(found->second) != last_part(path);
    const bool only_own_name = found == torch_names.end() && in_file(path);
    if (restore.is_for_torch() ? only_own_name : only_torch_name) restore.fail_as_wrong_loader();
  }
}

/// The same for load, which takes any model.
inline void refuse_torch_names(const Restore& restore, const Module& model) {
  const auto listing = Listing::of(model);
  const auto in_file = [&](const Listing::ParameterEntry& entry) {
    return restore.contains(join_path(restore.options().prefix, listing->path_of(entry)));
  };
  if (std::all_of(listing->parameters.begin(), listing->parameters.end(), in_file)) return;
  std::optional<TorchListing> torch;
  try {
    torch.emplace("load", model);
  } catch (const Error&) {
    return;  // load_torch would not take the model either
  }
  refuse_wrong_loader(restore, model, *torch);
}

/// Throws Error if a new tensor seems meant to replace one of the base that has another name: a tensor under `root`
/// that would be kept, and has the same sizes in some order.
inline void refuse_stale_tensors(const Checkpoint& base, const std::vector<OutgoingTensor>& tensors,
                                 const std::set<std::string, std::less<>>& replaced, const std::string& root) {
  for (const OutgoingTensor& added : tensors) {
    if (added.shape.empty() || base.tensors().contains(added.name)) continue;
    for (const auto& [name, kept] : base.tensors()) {
      if (!lies_under(name, root) || replaced.contains(name)) continue;
      if (!std::is_permutation(added.shape.begin(), added.shape.end(), kept->shape.begin(), kept->shape.end()))
        continue;
      fail(base.label(), "the base would keep its ", name, " and gain ", added.name, " of that shape beside it. To ",
           "replace it, save that layer with the prefix that it has in the base. To add a layer, save it by itself ",
           "with a new prefix");
    }
  }
}

/// Throws Error if `path` has a model of which `root` is only a part, since a save without a base would drop the rest.
template <class = void>  // so that it can be compiled once for many programs
void refuse_dropping_the_rest(const std::filesystem::path& path, const std::string& root) {
  if (root.empty()) return;
  std::optional<Checkpoint> earlier;
  try {
    earlier.emplace("save_torch", path);
  } catch (const Error&) {
    return;  // there is no model to lose
  }
  const auto is_part = [&](const auto& entry) { return lies_under(entry.first, root); };
  const auto& tensors = earlier->tensors();
  const auto other = std::find_if_not(tensors.begin(), tensors.end(), is_part);
  if (other == tensors.end() || std::none_of(tensors.begin(), tensors.end(), is_part)) return;
  fail(earlier->label(), "the file has more than ", root, ", such as ", other->first,
       ", which would be lost: give the file as SaveTorchOptions::base, or save to another path");
}

}  // namespace trainkern::detail
