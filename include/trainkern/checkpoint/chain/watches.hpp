#pragma once

// After a save or a load, tables are watched, so that the next incremental save knows which rows the file has already.
//
// A watch names the file by its contents and not by its path. So whoever has written to a path since, a save builds
// only on the very state that it knows.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "trainkern/checkpoint/header.hpp"
#include "trainkern/module/storage.hpp"
#include "trainkern/sparse/cpu/hash_records.hpp"

namespace trainkern::detail {

/// Nothing marks a write through a view of a hash table's row, so the weights of such rows are compared.
struct RowDigest {
  Index row;
  std::uint64_t digest;

  auto operator<=>(const RowDigest&) const = default;
};

/// What a file has of the rows that one watch follows.
struct SavedRows {
  std::optional<FileId> file;  ///< Absent until the save or the load has succeeded.
  bool for_chain = false;
  Index stored_rows = 0;
  std::uint64_t unmarked_changes = 0;  ///< Of a parameter.
  std::optional<RowSet> live;          ///< Of a hash table that had free rows, which a file leaves out.
  std::vector<RowDigest> digests;
  /// By their names in the file. Slots have the token of their SlotIdentity.
  std::map<std::string, std::shared_ptr<const void>, std::less<>> tensors;
};

/// A save takes a const model, which other threads may be saving too.
inline std::scoped_lock<std::mutex> lock_watches() {
  static std::mutex watches;
  return std::scoped_lock(watches);
}

/// Calls visit(i) for each bit that is set, from the lowest.
template <class Visit>
void for_each_bit(std::uint64_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(std::countr_zero(bits));
}

inline std::vector<RowDigest> digest_exposed_rows(const HashRecords& records, Index bytes) {
  std::vector<RowDigest> digests;
  for (Index word = 0; word * RowSet::word_rows < records.row_limit(); ++word) {
    for_each_bit(records.exposed_rows().word(word), [&](int bit) {
      const Index row = word * RowSet::word_rows + bit;
      const auto* const weights = reinterpret_cast<const std::byte*>(records.at(row) + 1);
      std::uint64_t digest = 0;
      for (Index done = 0; done < bytes; done += size_of<std::uint32_t>) {
        std::uint32_t part = 0;
        std::memcpy(&part, weights + done, sizeof part);
        digest += hash_key(done << 32 | part);
      }
      digests.push_back({.row = row, .digest = digest});
    });
  }
  return digests;
}

/// Whether the watch's save or load has succeeded, and the watch has seen every change since.
inline bool is_complete(const RowWatch& watch, const TrackedRows& rows) {
  return watch.saved->file &&
         (rows.parameter == nullptr || rows.parameter->unmarked_changes() == watch.saved->unmarked_changes);
}

/// The complete watch that started when the rows were as in `file`, or null.
inline const RowWatch* watch_since(const FileId& file, const TrackedRows& rows) {
  for (const RowWatch* watch = rows.tracker->first.get(); watch != nullptr; watch = watch->next.get()) {
    if (watch->saved->file == file && is_complete(*watch, rows)) return watch;
  }
  return nullptr;
}

/// The watches that one save or load starts. All their memory is allocated beforehand.
class NewWatches {
 public:
  struct Entry {
    TrackedRows rows;
    std::shared_ptr<SavedRows> saved;
    std::unique_ptr<RowWatch> watch;  ///< Null once it has started.
  };

  /// Each watch costs every step a mark for each id, so a table keeps only the newest.
  static constexpr int most_chains = 4;

  /// `for_chain` is false after an ordinary save or load, which an incremental save may never follow. A table has at
  /// most one such watch, and it ends before its marks have taken a few percent of the time of a save.
  explicit NewWatches(bool for_chain) : for_chain_(for_chain) {}

  /// A small matrix is written in less time than it takes to describe its changes.
  static bool are_worth_it_for(const TrackedRows& rows) {
    constexpr Index least_bytes = 2048;
    return rows.parameter == nullptr || (rows.parameter->rows > 1 && rows.parameter->values.size() >= least_bytes);
  }

  /// The entry for the tracker of these rows, whose numbers lie below `limit`.
  Entry& entry_for(const TrackedRows& rows, Index limit) {
    Entry& entry = entries_.try_emplace(rows.tracker, Entry{.rows = rows, .saved = {}, .watch = {}}).first->second;
    if (entry.saved) return entry;
    entry.saved = std::make_shared<SavedRows>();
    entry.saved->for_chain = for_chain_;
    entry.saved->stored_rows = limit;
    constexpr Index least_marks = Index{1} << 16;
    entry.watch = std::make_unique<RowWatch>();
    entry.watch->rows = limit;
    entry.watch->changed = RowSet(limit);
    entry.watch->marks_left = for_chain_ ? std::numeric_limits<Index>::max() : std::max(limit, least_marks);
    entry.watch->saved = entry.saved;
    return entry;
  }

  /// Call it when the rows are as in the file. It ends the watch since `replaced`, and those that are of no more use.
  void start(Entry& entry, const std::optional<FileId>& replaced = {}) const {
    const ParameterStorage* const parameter = entry.rows.parameter;
    if (!entry.watch || (parameter != nullptr && parameter->edits.any())) return;
    if (parameter != nullptr) entry.saved->unmarked_changes = parameter->unmarked_changes();
    const RowWatch* const used_up = replaced ? watch_since(*replaced, entry.rows) : nullptr;
    std::unique_ptr<RowWatch>& first = entry.rows.tracker->first;
    int chains = for_chain_ ? 1 : 0;
    for (std::unique_ptr<RowWatch>* place = &first; *place != nullptr;) {
      RowWatch& watch = **place;
      bool keep = &watch != used_up && is_complete(watch, entry.rows);
      if (keep && watch.saved->for_chain) {
        ++chains;
        keep = chains <= most_chains;
      } else if (!for_chain_) {
        keep = false;  // a table has at most one watch that is not for a chain
      }
      if (keep) {
        place = &watch.next;
      } else {
        *place = std::move(watch.next);
      }
    }
    entry.watch->next = std::move(first);
    first = std::move(entry.watch);
  }

  /// For a save that has succeeded.
  void start_all(const std::optional<FileId>& replaced) {
    for (auto& [tracker, entry] : entries_) start(entry, replaced);
  }

  /// Tells the watches their file. Until then no save builds on them.
  void confirm(const FileId& file) {
    for (auto& [tracker, entry] : entries_) entry.saved->file = file;
  }

  [[nodiscard]] const Entry* find(const RowTracker* tracker) const {
    const auto found = entries_.find(tracker);
    return found != entries_.end() ? &found->second : nullptr;
  }

 private:
  bool for_chain_;
  std::map<const RowTracker*, Entry> entries_;
};

}  // namespace trainkern::detail
