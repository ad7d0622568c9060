#pragma once

// An incremental save of one process: a new link beside the path, and then a new head at it.
//
// Saves to one path take no lock. One that may build on links opens the head's partial file before it looks at them,
// and links are removed only while the path has no partial file.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "trainkern/checkpoint/chain/planned_save.hpp"

namespace trainkern::detail {

/// The entries beside `path` for whose name wanted(name) holds.
template <class Wanted>
std::vector<std::filesystem::path> files_beside(const std::filesystem::path& path, const Wanted& wanted) {
  std::vector<std::filesystem::path> found;
  for_each_name_in(path.has_parent_path() ? path.parent_path() : ".", [&](const char* name) {
    if (wanted(name)) found.push_back(path.parent_path() / name);
  });
  return found;
}

/// Removes the links of replaced chains and of killed saves. One that is left over does no harm, so this never fails.
template <class = void>  // so that it can be compiled once for many programs
void remove_stale_links(const std::filesystem::path& path) noexcept {
  try {
    const std::filesystem::path target = follow_symlinks("", path);
    const std::string name = target.filename().string();
    std::vector<std::filesystem::path> stale =
        files_beside(target, [&](std::string_view entry) { return ChainHead::names_a_link(entry, name); });
    if (stale.empty()) return;
    const std::optional<ChainHead> head = ChainHead::read_if_any(target);
    for (std::size_t number = 0; head && number < head->links.size(); ++number) {
      const std::filesystem::path kept = head->file(target, number).filename();
      std::erase_if(stale, [&](const std::filesystem::path& link) { return link.filename() == kept; });
    }
    if (!head || stale.empty()) return;
    const auto is_partial_head = [&](std::string_view entry) {
      const std::optional<PartialName> partial = PartialName::parse(entry);
      return partial && partial->start == PartialName::start_of(name);
    };
    // Another save may need the links: one that is running has a partial head, and one that has ended has changed it.
    if (!files_beside(target, is_partial_head).empty() || ChainHead::read_if_any(target) != head) return;
    std::error_code ignored;
    for (const std::filesystem::path& link : stale) std::filesystem::remove(link, ignored);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next save tries again
  }
}

class ChainSave {
 public:
  ChainSave(const std::filesystem::path& path, PlannedSave<>& state)
      : label_(file_label(function, path)),
        head_file_(function, path),
        target_(follow_symlinks(label_, path)),
        state_(state) {}

  ChainSave(const ChainSave&) = delete;
  ChainSave& operator=(const ChainSave&) = delete;

  ~ChainSave() {
    std::error_code ignored;
    for (const std::filesystem::path& file : uncommitted_) std::filesystem::remove(file, ignored);
  }

  void run(const Metadata& metadata) {
    check_metadata(label_, metadata);
    std::optional<PlannedLink> link = plan_link();
    if (!link) head_.links.clear();
    const std::filesystem::path file = add_link();
    // With its stamp, a link's id stands for the whole state, and not only for its own rows.
    if (link) link->own_keys[stamp_key] = std::to_string(head_.links.back().stamp);
    const FileId id = write_safetensors(function, file, link ? link->tensors : state_.whole(), {},
                                        FileAccess::of(target_), link ? link->own_keys : Metadata());
    head_.links.back().id = id;
    head_.write(head_file_, label_, metadata);
    uncommitted_.clear();
    state_.finish(id);
  }

 private:
  static constexpr const char* function = "save";

  /// Nothing if a new chain is to start. Otherwise head_ has the links before it.
  std::optional<PlannedLink> plan_link() {
    std::optional<Checkpoint> earlier;
    try {
      earlier.emplace(function, target_);
    } catch (const Error&) {
      return std::nullopt;  // there is no file yet, or none to build on
    }
    if (!earlier->id()) return std::nullopt;
    PlannedLink link = state_.link_after(*earlier);
    if (!link.growth.favours_a_link() || std::ssize(earlier->files()) == most_chain_links) return std::nullopt;
    head_ = earlier->head();
    if (head_.links.empty() && !take_as_first_link(*earlier->id())) return std::nullopt;
    return link;
  }

  /// Makes the ordinary checkpoint at the path the first link, by a hard link. False if the file system has none.
  bool take_as_first_link(const FileId& id) {
    const std::filesystem::path file = add_link();
    head_.links.back().id = id;
    std::error_code failure;
    std::filesystem::create_hard_link(target_, file, failure);
    if (failure) return false;
    try {
      return SafetensorsFile({function, file}).id() == id;  // another save may have come between
    } catch (const Error&) {
      return false;
    }
  }

  std::filesystem::path add_link() {
    const auto now = static_cast<std::int64_t>(std::chrono::system_clock::now().time_since_epoch().count());
    const std::uint64_t stamp = hash_key(now) ^ std::random_device()();
    head_.links.push_back({.stamp = static_cast<std::int64_t>(stamp)});
    return uncommitted_.emplace_back(head_.file(target_, head_.links.size() - 1));
  }

  std::string label_;
  AtomicFile head_file_;
  std::filesystem::path target_;
  PlannedSave<>& state_;
  ChainHead head_;
  std::vector<std::filesystem::path> uncommitted_;
};

}  // namespace trainkern::detail
