#pragma once

// The tensors of one save: all of them, or as a link that follows an earlier state.

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/checkpoint/chain/row_changes.hpp"
#include "trainkern/checkpoint/checkpoint.hpp"

namespace trainkern::detail {

/// An estimate of the size of a file with these tensors.
inline Index file_bytes_for(const std::vector<OutgoingTensor>& tensors) {
  constexpr Index header_bytes_each = 100;
  Index bytes = 0;
  for (const OutgoingTensor& tensor : tensors)
    bytes += header_bytes_each + byte_size("save", tensor.name, tensor.dtype, tensor.shape);
  return bytes;
}

/// What decides between a further link and a new chain. For a sharded set, the bytes are sums over the ranks.
struct ChainGrowth {
  Index stored_bytes = 0;  ///< Of the links so far.
  Index link_bytes = 0, whole_bytes = 0;

  /// A link must save a quarter of the bytes, and keep the chain within twice the size of a whole save.
  [[nodiscard]] bool favours_a_link() const {
    return link_bytes <= whole_bytes / 4 * 3 && stored_bytes + link_bytes <= 2 * whole_bytes;
  }
};

struct PlannedLink {
  std::vector<OutgoingTensor> tensors;
  Metadata own_keys = {{version_key, chain_version}};
  ChainGrowth growth;
};

template <class = void>  // so that it can be compiled once for many programs
class PlannedSave {
 public:
  PlannedSave(OutgoingTensors tensors, bool incremental);

  [[nodiscard]] const std::vector<OutgoingTensor>& whole() const { return tensors_.list; }

  /// A tensor becomes a patch if a watch knows which rows have changed since `earlier`. The others are written whole.
  PlannedLink link_after(const Checkpoint& earlier);

  /// Call it once the state is on disk, with the id of its newest file. It starts the watches, and cannot fail.
  void finish(const FileId& file) {
    const auto lock = lock_watches();
    watches_.start_all(replaced_);
    watches_.confirm(file);
  }

 private:
  /// The changes to the rows of one tracker, and the name of their places.
  struct Patches {
    std::shared_ptr<const RowChanges> changes;
    std::string places_name = {};
  };

  /// Whether `earlier` has this very tensor as it was when the watch started.
  static bool can_patch(const RowWatch& watch, const OutgoingTensor& tensor, const TrackedRows& rows,
                        const Checkpoint& earlier);
  static void add_places(const Patches& patches, PlannedLink& link);

  OutgoingTensors tensors_;
  NewWatches watches_;
  std::optional<FileId> replaced_;
};

template <class Unused>
PlannedSave<Unused>::PlannedSave(OutgoingTensors tensors, bool incremental)
    : tensors_(std::move(tensors)), watches_(incremental) {
  const auto lock = lock_watches();
  std::erase_if(tensors_.tracked, [](const auto& tracked) { return !NewWatches::are_worth_it_for(tracked.rows); });
  for (const auto& [number, rows] : tensors_.tracked) {
    const OutgoingTensor& tensor = tensors_.list[number];
    const HashRecords* const records = rows.records;
    const Index row_limit = records != nullptr ? records->row_limit() : rows_of(tensor.shape);
    SavedRows& saved = *watches_.entry_for(rows, row_limit).saved;
    if (records != nullptr && saved.tensors.empty()) {
      saved.stored_rows = records->size();
      if (records->size() < records->row_limit()) saved.live = records->live_rows();
      if (incremental) saved.digests = digest_exposed_rows(*records, rows.exposed_bytes);
    }
    if (rows.slots != nullptr && !rows.slots->token) rows.slots->token = std::make_shared<char>();
    saved.tensors[tensor.name] = rows.slots != nullptr ? rows.slots->token : nullptr;
  }
}

template <class Unused>
PlannedLink PlannedSave<Unused>::link_after(const Checkpoint& earlier) {
  const auto lock = lock_watches();
  replaced_ = earlier.id();
  PlannedLink link;
  link.tensors = whole();
  std::map<const RowTracker*, Patches> known;
  for (const auto& [number, rows] : tensors_.tracked) {
    const OutgoingTensor& tensor = whole()[number];
    const RowWatch* const watch = replaced_ ? watch_since(*replaced_, rows) : nullptr;
    if (watch == nullptr || !can_patch(*watch, tensor, rows, earlier)) continue;
    const auto [found, is_new] = known.try_emplace(rows.tracker);
    Patches& patches = found->second;
    if (is_new) {
      patches.changes = changes_between(*watch, *watches_.find(rows.tracker)->watch);
      patches.places_name = "__places__." + std::to_string(known.size() - 1);
      if (patches.changes) add_places(patches, link);
    }
    if (!patches.changes) continue;
    link.tensors[number] = written_rows(tensor, rows, patches.changes);
    link.own_keys[std::string(patch_key_prefix) + tensor.name] = patches.places_name;
  }
  link.growth = ChainGrowth{.stored_bytes = earlier.bytes(),
                            .link_bytes = file_bytes_for(link.tensors),
                            .whole_bytes = file_bytes_for(whole())};
  return link;
}

template <class Unused>
bool PlannedSave<Unused>::can_patch(const RowWatch& watch, const OutgoingTensor& tensor, const TrackedRows& rows,
                                    const Checkpoint& earlier) {
  const auto saved = watch.saved->tensors.find(tensor.name);
  const auto stored = earlier.tensors().find(tensor.name);
  if (saved == watch.saved->tensors.end() || stored == earlier.tensors().end()) return false;
  Shape shape = tensor.shape;
  shape.front() = watch.saved->stored_rows;
  const bool same_slots = saved->second == (rows.slots != nullptr ? rows.slots->token : nullptr);
  return same_slots && stored->second->dtype == tensor.dtype && stored->second->shape == shape;
}

template <class Unused>
void PlannedSave<Unused>::add_places(const Patches& patches, PlannedLink& link) {
  const auto add = [&](std::string_view ending, const std::vector<Index>& places) {
    link.tensors.push_back(places_tensor(patches.places_name + std::string(ending), {patches.changes, &places}));
  };
  add(written_ending, patches.changes->written);
  if (patches.changes->removed != patches.changes->written) add(removed_ending, patches.changes->removed);
}

}  // namespace trainkern::detail
