#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "trainkern/checkpoint/index.hpp"
#include "trainkern/checkpoint/manifest.hpp"
#include "trainkern/checkpoint/reader.hpp"
#include "trainkern/sparse/shards.hpp"

namespace trainkern::detail {

/// The tensors that a path stands for: those of a file, of all the files of an index, or of one rank of a set.
///
/// Only headers are read until verify_checksums().
class Checkpoint {
 public:
  /// For a manifest it opens nothing more: call of_rank().
  Checkpoint(std::string_view function, std::filesystem::path path)
      : function_(function), path_(std::move(path)), label_(file_label(function, path_)) {
    InputFile input(function, path_);
    if (holds_json(input)) {
      open_parts(read_index(input));
      return;
    }
    SafetensorsFile& file = files_.emplace_back(std::move(input));
    metadata_ = file.metadata();
    if (Manifest::is_in(file)) {
      set_ = Manifest::read(file);
    } else {
      take_whole(file);
    }
  }

  /// One rank's file of the set whose manifest lies at `path`.
  Checkpoint(std::string_view function, std::filesystem::path path, const Manifest& set, int rank)
      : function_(function),
        path_(std::move(path)),
        set_(set),
        place_(Shard{.rank = rank, .ranks = static_cast<int>(set.ranks)}) {
    const SafetensorsFile& file = files_.emplace_back(InputFile(function_, set.find_file(function_, path_, rank)));
    if (file.metadata() != set.label(rank)) fail(file.label(), "the file belongs to another set than the manifest");
    take_whole(file);
  }

  [[nodiscard]] Checkpoint of_rank(int rank) const { return {function_, path_, set_.value(), rank}; }

  void verify_checksums() {
    for (SafetensorsFile& file : files_) file.verify_checksum();
  }

  [[nodiscard]] std::list<SafetensorsFile>& files() { return files_; }
  [[nodiscard]] const std::map<std::string_view, const TensorInfo*>& tensors() const { return tensors_; }
  /// Without the library's own keys.
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  /// What a message about it starts with.
  [[nodiscard]] const std::string& label() const { return label_; }
  /// Whether its metadata says that it is a state_dict, as that of save_torch does.
  [[nodiscard]] bool is_for_torch() const { return metadata_.contains("format") && metadata_.at("format") == "pt"; }
  [[nodiscard]] bool has_index() const { return has_index_; }
  [[nodiscard]] const std::optional<Manifest>& set() const { return set_; }
  [[nodiscard]] const std::optional<Shard>& place_in_set() const { return place_; }

 private:
  void take_whole(const SafetensorsFile& file) {
    label_ = file.label();
    for (const auto& [name, tensor] : file.tensors()) tensors_.emplace_hint(tensors_.end(), name, &tensor);
  }

  /// Hugging Face's cache links each name of a folder to a blob, so there the parts lie beside the link.
  void open_parts(const SplitIndex& index) {
    has_index_ = true;
    metadata_ = index.metadata;
    std::map<std::string_view, const SafetensorsFile*> opened;
    for (const auto& [name, file_name] : index.files) {
      const SafetensorsFile*& file = opened[file_name];
      if (file == nullptr) {
        std::error_code ignored;
        std::filesystem::path part = path_.parent_path() / file_name;
        if (!exists(part, ignored)) part = behind_links(label_, path_).parent_path() / file_name;
        file = &files_.emplace_back(InputFile(function_, part));
      }
      const auto found = file->tensors().find(name);
      if (found == file->tensors().end()) fail(label_, "the index has ", name, " in ", file_name, ", which lacks it");
      tensors_.emplace(found->first, &found->second);
    }
  }

  std::string_view function_;
  std::filesystem::path path_;
  std::string label_;
  std::list<SafetensorsFile> files_;
  std::map<std::string_view, const TensorInfo*> tensors_;  // they lie in files_
  Metadata metadata_;
  bool has_index_ = false;
  std::optional<Manifest> set_;
  std::optional<Shard> place_;
};

}  // namespace trainkern::detail
