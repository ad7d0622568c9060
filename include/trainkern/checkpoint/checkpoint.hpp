#pragma once

#include <cstddef>
#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "trainkern/checkpoint/chain/joined_links.hpp"
#include "trainkern/checkpoint/index.hpp"
#include "trainkern/checkpoint/manifest.hpp"
#include "trainkern/checkpoint/reader.hpp"
#include "trainkern/sparse/shards.hpp"

namespace trainkern::detail {

/// The tensors that a path stands for. The path is one of:
///
/// - a safetensors file;
/// - an index: a JSON file that names several of those;
/// - the head of a chain: the files ("links") of incremental saves, of which the first is a whole checkpoint;
/// - the manifest of a set: the files of save_sharded, one for each rank. A Checkpoint has the tensors of one rank.
///
/// Only headers are read until verify_checksums().
class Checkpoint {
 public:
  /// For a manifest it opens none of the ranks' files: call of_rank().
  Checkpoint(std::string_view function, std::filesystem::path path)
      : function_(function), path_(std::move(path)), label_(file_label(function, path_)) {
    for (int attempt = 1;; ++attempt) {
      try {
        open();
        return;
      } catch (const Error&) {
        // A save that starts a new chain removes the links of this one.
        const bool replaced = !head_.links.empty() && ChainHead::read_if_any(path_).value_or(head_) != head_;
        if (!replaced || attempt == most_load_attempts) throw;
      }
      head_ = ChainHead();
      tensors_.clear();
      files_.clear();
    }
  }

  /// One rank's files of the set whose manifest lies at `path`.
  Checkpoint(std::string_view function, std::filesystem::path path, const Manifest& set, int rank)
      : function_(function),
        path_(std::move(path)),
        set_(set),
        place_(Shard{.rank = rank, .ranks = static_cast<int>(set.ranks)}) {
    for (const Manifest& link : set.links()) {
      const SafetensorsFile& file = files_.emplace_back(InputFile(function_, link.find_file(function_, path_, rank)));
      if (file.metadata() != link.metadata_of_rank(rank))
        fail(file.label(), "the file belongs to another set than the manifest");
    }
    label_ = files_.back().label();
    list_tensors();
  }

  [[nodiscard]] Checkpoint of_rank(int rank) const { return {function_, path_, set_.value(), rank}; }

  void verify_checksums() {
    for (SafetensorsFile& file : files_) file.verify_checksum();
    if (joined_) joined_->verify_checksum();
  }

  [[nodiscard]] std::list<SafetensorsFile>& files() { return files_; }
  [[nodiscard]] const TensorsByName& tensors() const { return tensors_; }
  /// Identifies the contents of the tensors. Absent for an index, a manifest, and a file of another program.
  [[nodiscard]] std::optional<FileId> id() const {
    const bool is_manifest = set_ && !place_;
    if (has_index_ || is_manifest) return std::nullopt;
    return files_.back().id();
  }
  /// The total size of its files.
  [[nodiscard]] Index bytes() const {
    Index sum = 0;
    for (const SafetensorsFile& file : files_) sum += file.bytes();
    return sum;
  }
  /// It has no links unless the path is the head of a chain.
  [[nodiscard]] const ChainHead& head() const { return head_; }
  /// Whether an incremental save has written it.
  [[nodiscard]] bool is_chain() const { return !head_.links.empty() || (set_ && set_->incremental); }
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
  void open() {
    InputFile input(function_, path_);
    if (starts_as_json(input)) return open_parts(read_index(input));
    SafetensorsFile& file = files_.emplace_back(std::move(input));
    metadata_ = file.metadata();
    if (Manifest::is_in(file)) {
      set_ = Manifest::read(file);
      return;
    }
    if (ChainHead::is_in(file)) {
      head_ = ChainHead::read(file);
      open_links();
    }
    list_tensors();
  }

  void open_links() {
    files_.clear();
    const std::filesystem::path target = follow_symlinks(label_, path_);
    for (std::size_t number = 0; number < head_.links.size(); ++number) {
      const std::filesystem::path link = head_.file(target, number);
      if (std::error_code unknown; !exists(link, unknown) && !unknown) {
        fail(label_, "its link ", link.filename().string(), " is missing: copy, move or rename the files ",
             target.filename().string(), ChainHead::link_mark, "* along with it");
      }
      const SafetensorsFile& file = files_.emplace_back(InputFile(function_, link));
      if (file.id() != head_.links[number].id)
        fail(file.label(), "the link belongs to another chain than ", target.filename().string(),
             ": put back the one that was saved with it");
    }
  }

  void list_tensors() {
    if (files_.size() > 1) {
      joined_ = join_links(files_, tensors_);
      return;
    }
    refuse_lone_link(files_.front());
    for (const auto& [name, tensor] : files_.front().tensors()) tensors_.emplace_hint(tensors_.end(), name, &tensor);
  }

  static void refuse_lone_link(const SafetensorsFile& file) {
    if (file.is_chained())
      fail(file.label(), "the file is only a part of an incremental checkpoint: load the path that it was saved to");
  }

  /// Looks for each part beside the path, and then beside its target. In Hugging Face's cache every file is a symbolic
  /// link to a blob, so there only the first place has them.
  void open_parts(const SplitIndex& index) {
    has_index_ = true;
    metadata_ = index.metadata;
    std::map<std::string_view, const SafetensorsFile*> opened;
    for (const auto& [name, file_name] : index.files) {
      const SafetensorsFile*& file = opened[file_name];
      if (file == nullptr) {
        std::error_code ignored;
        std::filesystem::path part = path_.parent_path() / file_name;
        if (!exists(part, ignored)) part = follow_symlinks(label_, path_).parent_path() / file_name;
        file = &files_.emplace_back(InputFile(function_, part));
        refuse_lone_link(*file);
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
  std::unique_ptr<StoredFile> joined_;
  TensorsByName tensors_;  // they point into files_ and joined_
  ChainHead head_;
  Metadata metadata_;
  bool has_index_ = false;
  std::optional<Manifest> set_;
  std::optional<Shard> place_;
};

}  // namespace trainkern::detail
