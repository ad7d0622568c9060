#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/checkpoint/reader.hpp"
#include "trainkern/checkpoint/writer.hpp"
#include "trainkern/module/state/tree.hpp"
#include "trainkern/optim/optimizer_state.hpp"

namespace trainkern {

struct SaveOptions {
  /// Kept for read_metadata(). Keys that start with "trainkern." are reserved.
  Metadata metadata = {};
};

namespace detail {

inline constexpr std::string_view optimizer_path = "__optimizer__";
inline constexpr std::string_view settings_path = "__optimizer__.settings";
inline constexpr std::string_view slots_path = "__optimizer__.slots";

/// The path, in the model, of the module that `optimizer` steps. Throws Error if it has none.
inline std::string stepped_path(std::string_view function, const Module& model, const Optimizer& optimizer) {
  std::optional<std::string> found;
  model.for_each_module([&](const std::string& path, const Module& module) {
    if (&module == &optimizer.module()) found = path;
  });
  if (!found) fail(function, "the optimizer was made for a module that is not part of this model");
  return *found;
}

inline std::vector<OutgoingTensor> checkpoint_tensors(const Module& model, const Optimizer* optimizer) {
  OutgoingTensors tensors;
  const StateWriter writer(tensors);
  ModuleState::save(model, writer);
  for (const OutgoingTensor& tensor : tensors.list)
    if (lies_under(tensor.name, optimizer_path)) fail("save", "the name ", optimizer_path, " is reserved");
  if (optimizer != nullptr) {
    const std::string module_path = stepped_path("save", model, *optimizer);
    OptimizerState::save(*optimizer, writer.under(settings_path), writer.under(slots_path).under(module_path),
                         module_path);
  }
  return std::move(tensors.list);
}

/// All of a load but its commit. Throws Error if the file does not fit.
inline void prepare_load(Restore& restore, Module& model, Optimizer* optimizer) {
  const std::string& prefix = restore.options().prefix;
  const std::string slots = join_path(slots_path, prefix);

  const TensorTable& tensors = restore.source().tensors();
  const StateReader reader(restore);
  ModuleState::load(model, reader.under(prefix));
  if (optimizer != nullptr) {
    const std::string module_path = join_path(prefix, stepped_path("load", model, *optimizer));
    const auto is_optimizers = [](const auto& entry) { return lies_under(entry.first, optimizer_path); };
    if (restore.options().strict && std::none_of(tensors.begin(), tensors.end(), is_optimizers)) {
      reader.refuse(optimizer_path, "is missing: the file has no optimizer, so load it without one");
    } else {
      OptimizerState::load(*optimizer, reader.under(settings_path), reader.under(slots_path).under(module_path),
                           module_path);
    }
  }
  restore.check([&](const std::string& name) {
    if (!lies_under(name, optimizer_path)) return lies_under(name, prefix);
    return optimizer && (lies_under(name, settings_path) || lies_under(name, slots));
  });
}

}  // namespace detail

/// Writes all that a bit-exact resume needs to a safetensors file: parameters, saved state and, if given, the
/// optimizer, which is an Adam or an Sgd. Gradients, tapes and trainable flags are not saved.
///
/// The path keeps its earlier file until the new one is whole and on disk. Throws Error if the file cannot be
/// written, on a reserved or repeated name, on text that is not UTF-8, or if `optimizer` is another model's.
inline void save(const std::filesystem::path& path, const Module& model, const detail::Optimizer* optimizer = nullptr,
                 const SaveOptions& options = {}) {
  detail::write_safetensors("save", path, detail::checkpoint_tensors(model, optimizer), options.metadata);
}

/// Restores a model that has been built with the same structure and, if given, its optimizer, options and
/// groups included. Without `optimizer`, an optimizer in the file is passed over.
///
/// Throws Error, with nothing changed, if the file is damaged or does not fit; the message names every tensor
/// that is missing, unexpected or misshapen. Only a file that becomes unreadable between its check and its
/// reading can leave the model half loaded.
inline void load(const std::filesystem::path& path, Module& model, detail::Optimizer* optimizer = nullptr,
                 const LoadOptions& options = {}) {
  const detail::SafetensorsFile file("load", path);
  detail::Restore restore(file, options);
  detail::prepare_load(restore, model, optimizer);
  restore.commit();
}

/// The user's metadata of a safetensors file. It reads the header alone, so it does not verify the checksum.
///
/// Throws Error if the file cannot be read or breaks the format's rules.
[[nodiscard]] inline Metadata read_metadata(const std::filesystem::path& path) {
  return detail::SafetensorsFile("read_metadata", path, detail::SafetensorsFile::Verify::header).metadata();
}

}  // namespace trainkern
