#pragma once

#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/checkpoint/chain/save.hpp"
#include "trainkern/checkpoint/migration/tables.hpp"
#include "trainkern/checkpoint/restore.hpp"
#include "trainkern/checkpoint/torch_mistakes.hpp"
#include "trainkern/checkpoint/writer.hpp"
#include "trainkern/module/state/access.hpp"
#include "trainkern/module/strays.hpp"
#include "trainkern/optim/optimizer_state.hpp"

namespace trainkern {

/// The options of save and save_sharded.
struct SaveOptions {
  /// Kept for read_metadata(). Keys that start with "trainkern." are reserved.
  Metadata metadata = {};
  /// Leaves out the optimizer and the slots and options of hash tables, for serving or a warm start.
  bool weights_only = false;
  /// Writes only the rows of tables that have changed since this run's last save to the path, or its load from there.
  /// The checkpoint is then the path together with the files PATH.link-* beside it.
  bool incremental = false;
};

/// A tensor of a file, as read_tensors lists it.
struct TensorDescription {
  std::string name;
  std::string dtype;  ///< As safetensors spells it: "F32", "BF16", "I64".
  Shape shape;

  bool operator==(const TensorDescription&) const = default;
};

namespace detail {

/// The optimizers of a save or a load, as callers write them: nullptr, &adam, or {&adam, &adagrad}.
template <class Listed>
struct OptimizerList : std::vector<Listed*> {
  OptimizerList() = default;
  OptimizerList(Listed* optimizer) {
    if (optimizer != nullptr) this->push_back(optimizer);
  }
  OptimizerList(std::initializer_list<Listed*> all) : std::vector<Listed*>(all) { std::erase(*this, nullptr); }
};

using SavedOptimizers = OptimizerList<const AnyOptimizer>;
using LoadedOptimizers = OptimizerList<AnyOptimizer>;

/// The path, in the model, of the module that each optimizer steps. Throws Error if it has none, or if one lies within
/// another, since their slots would have the same names.
template <class Listed>
std::vector<std::string> stepped_paths(std::string_view function, const Module& model,
                                       const OptimizerList<Listed>& optimizers) {
  std::vector<std::string> paths;
  for (const AnyOptimizer* optimizer : optimizers) {
    std::optional<std::string> found;
    model.for_each_module([&](const std::string& path, const Module& module) {
      if (&module == &optimizer->module()) found = path;
    });
    if (!found) fail(function, "the optimizer was made for a module that is not part of this model");
    for (std::size_t other = 0; other < paths.size(); ++other) {
      Check{function}.that(!lies_under(*found, paths[other]) && !lies_under(paths[other], *found), "optimizers ", other,
                           " and ", paths.size(), " step the same weights: give each a module of its own");
    }
    paths.push_back(*found);
  }
  return paths;
}

template <class = void>  // so that it can be compiled once for many programs
OutgoingTensors checkpoint_tensors(const Module& model, const SavedOptimizers& optimizers, bool weights_only = false) {
  refuse_strays("save", model);
  OutgoingTensors tensors;
  tensors.omits.slots = weights_only;
  const StateWriter writer(tensors);
  ModuleState::save(model, writer);
  for (const OutgoingTensor& tensor : tensors.list)
    if (lies_under(tensor.name, optimizer_path)) fail("save", "the name ", optimizer_path, " is reserved");
  if (weights_only) return tensors;
  const std::vector<std::string> paths = stepped_paths("save", model, optimizers);
  for (std::size_t i = 0; i < optimizers.size(); ++i) {
    OptimizerState::save(*optimizers[i], writer.under(settings_path_of(i)), writer.under(slots_path).under(paths[i]),
                         paths[i]);
  }
  return tensors;
}

template <class = void>  // so that it can be compiled once for many programs
void run_save(const std::filesystem::path& path, const Module& model, const SavedOptimizers& optimizers,
              const SaveOptions& options) {
  PlannedSave<> state(checkpoint_tensors(model, optimizers, options.weights_only), options.incremental);
  if (options.incremental) {
    ChainSave(path, state).run(options.metadata);
  } else {
    state.finish(write_safetensors("save", path, state.whole(), options.metadata));
  }
  remove_stale_links(path);
}

/// All of a load but its commit. Throws Error if the file does not fit.
template <class = void>  // so that it can be compiled once for many programs
void prepare_load(Restore& restore, Module& model, const LoadedOptimizers& optimizers) {
  const std::string& prefix = restore.options().prefix;
  const std::string slots = join_path(slots_path, prefix);

  refuse_torch_names(restore, model);
  const StateReader reader(restore);
  ModuleState::load(model, reader.under(prefix));
  const bool loads_optimizer = !optimizers.empty() && !restore.options().weights_only;
  const std::vector<std::string> paths = stepped_paths("load", model, optimizers);
  TablesOfRelease1 old_tables(restore, model, loads_optimizer);
  std::size_t settings_taken = 0;
  for (std::size_t i = 0; i < optimizers.size(); ++i) {
    AnyOptimizer& optimizer = *optimizers[i];
    const std::string module_path = join_path(prefix, paths[i]);
    const StateReader next_settings = reader.under(settings_path_of(settings_taken));
    std::optional<StoredSettings> settings;
    if (!loads_optimizer) {
      reader.on_commit([&optimizer] { OptimizerState::start_afresh(optimizer); });
    } else if (old_tables.stand_in_for(next_settings, optimizer, module_path)) {
      settings = old_tables.settings_of(optimizer, module_path);
    } else if (restore.options().strict && restore.tensors().under(std::string(optimizer_path)).empty()) {
      reader.refuse(optimizer_path,
                    "is missing: the file has no optimizer, so load it without one, or with weights_only");
    } else {
      settings = OptimizerState::find_settings(optimizer, next_settings, module_path);
      ++settings_taken;
    }
    if (!settings) continue;
    old_tables.hand_over_fused(*settings, optimizer, module_path);
    OptimizerState::load(optimizer, *settings, reader.under(slots_path).under(module_path), module_path);
  }
  old_tables.refuse_the_rest();
  restore.check([&](const std::string& name) {
    if (!lies_under(name, optimizer_path)) return lies_under(name, prefix);
    return loads_optimizer && (lies_under(name, settings_path) || lies_under(name, slots));
  });
}

}  // namespace detail

/// Writes all that a bit-exact resume needs to a safetensors file: parameters, saved state and, if given, the
/// optimizer: `&adam`, or several for separate parts of the model, `{&adam, &adagrad}`. Gradients, tapes and trainable
/// flags are not saved.
///
/// The path keeps its earlier file until the new one is whole and on disk. Throws Error if the file cannot be
/// written, on a reserved or repeated name, on text that is not UTF-8, if `optimizer` is another model's, or if two
/// optimizers step the same weights.
inline void save(const std::filesystem::path& path, detail::AsModel<const Module> model,
                 const detail::SavedOptimizers& optimizer = {}, const SaveOptions& options = {}) {
  detail::run_save(path, model, optimizer, options);
}

/// Restores a model that has been built with the same structure and, if given, its optimizer, options and
/// groups included. Without `optimizer`, an optimizer in the file is skipped. List several in the order of the save.
///
/// `path` is a safetensors file, the JSON index of several, that of an incremental save, or the manifest of
/// save_sharded, whose shards are joined.
/// Throws Error, with nothing changed, if the file is damaged or does not fit; the message names every tensor that is
/// missing, unexpected or misshapen. Only a file that changes or fails during its second reading can leave the model
/// half loaded, and then the message says so.
inline void load(const std::filesystem::path& path, detail::AsModel<Module> model,
                 const detail::LoadedOptimizers& optimizer = {}, const LoadOptions& options = {}) {
  detail::run_load("load", path, options,
                   [&](detail::Restore& restore) { detail::prepare_load(restore, model, optimizer); });
}

/// The user's metadata of what load() takes. It reads headers alone, so it does not verify the checksum.
///
/// Throws Error if the file cannot be read or breaks the format's rules.
[[nodiscard]] inline Metadata read_metadata(const std::filesystem::path& path) {
  return detail::Checkpoint("read_metadata", path).metadata();
}

/// The tensors of what load() takes, sorted by name; for a sharded checkpoint, those of rank 0.
///
/// It reads headers alone, and throws as read_metadata does.
[[nodiscard]] inline std::vector<TensorDescription> read_tensors(const std::filesystem::path& path) {
  detail::Checkpoint source("read_tensors", path);
  if (source.set()) source = source.of_rank(0);
  std::vector<TensorDescription> listed;
  listed.reserve(source.tensors().size());
  for (const auto& [name, tensor] : source.tensors()) {
    listed.push_back(
        {.name = std::string(name), .dtype = std::string(detail::info_of(tensor->dtype).name), .shape = tensor->shape});
  }
  return listed;
}

}  // namespace trainkern
