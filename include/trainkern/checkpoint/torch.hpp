#pragma once

// PyTorch's state_dict, as a safetensors file. See docs/porting.md.

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>

#include "trainkern/checkpoint/torch_tensors.hpp"
#include "trainkern/layers/recurrent/bidirectional.hpp"
#include "trainkern/layers/recurrent/stacked.hpp"
#include "trainkern/module/strays.hpp"

namespace trainkern {

/// The options of save_torch.
struct SaveTorchOptions {
  /// A file or an index whose other tensors, and metadata, go into the new file too. A file may be the path itself.
  std::filesystem::path base = {};
};

/// Writes the weights of `model` under PyTorch's names, each after `prefix` and a dot if a prefix is given.
///
/// model is a layer, a TrackedVector of recurrent layers, or any Module, whose layers, parameters and Saved members
/// then stand under each of their paths. An LSTM's bias becomes bias_ih, and bias_hh is zeros. The save is atomic.
/// Throws Error if a file cannot be read or written, or if PyTorch has no such layer: other activations, reset_after
/// false, reverse, another merge, or an uneven stack. It also throws if a new tensor seems meant to replace one of the
/// base that has another name, and if a save with a prefix and no base would overwrite a file that has tensors both
/// under that prefix and outside it.
template <class Model>
void save_torch(const std::filesystem::path& path, const Model& model, std::string_view prefix = {},
                const SaveTorchOptions& options = {}) {
  using namespace detail;
  constexpr std::string_view function = "save_torch";
  const std::string root = without_final_dot(prefix);
  TorchListing listing(function, model);
  if (listing.whole != nullptr) refuse_strays(function, *listing.whole);
  if (options.base.empty()) {
    refuse_dropping_the_rest(path, root);
    write_safetensors(function, path, torch_tensors(listing, root), {{"format", "pt"}});
    return;
  }

  Checkpoint base(function, options.base);
  if (base.set()) fail(base.label(), "the base is a sharded checkpoint, and no state_dict");
  if (std::error_code absent; base.has_index() && equivalent(path, options.base, absent))
    fail(base.label(), "the path is the index of the base, which one file would replace: save to another");
  base.verify_checksums();
  Metadata metadata = base.metadata();
  metadata.try_emplace("format", "pt");
  write_safetensors(function, path, torch_tensors(listing, root, base), metadata);
}

/// Loads weights that PyTorch saved into `model`, which is as for save_torch. An LSTM's two biases are summed, and a
/// single Lstm or Gru also takes those of a cell.
///
/// Throws Error, with nothing changed, as load() and save_torch() do. For a layer within a larger state_dict,
/// give its name as options.prefix.
template <class Model>
void load_torch(const std::filesystem::path& path, Model& model, const LoadOptions& options = {}) {
  static_assert(!std::is_const_v<Model>, "load_torch writes to the model");
  using namespace detail;
  const TorchListing listing("load_torch", model);
  run_load("load_torch", path, options, [&](Restore& restore) { prepare_torch_load(restore, listing); });
}

}  // namespace trainkern
