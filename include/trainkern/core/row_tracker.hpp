#pragma once

// Which rows of a table have changed since it was saved. A checkpoint starts a watch, and code that writes to a
// row marks it.

#include <cstdint>
#include <memory>
#include <utility>

#include "trainkern/core/row_set.hpp"

namespace trainkern::detail {

struct SavedRows;

/// The changes since one save or load.
struct RowWatch {
  TRAINKERN_DETAIL_NOINLINE ~RowWatch() = default;  // or every owner of a tracker would compile the walk down the list

  Index rows = 0;  ///< The table's rows when the watch began. Any later row is new, and needs no mark.
  RowSet changed;
  Index marks_left = 0;  ///< The watch is dropped when more rows than this have been marked.
  std::shared_ptr<SavedRows> saved;
  std::unique_ptr<RowWatch> next;
};

/// The watches on one table, the newest first. Without any, a mark costs one comparison. No call allocates.
struct RowTracker {
  [[nodiscard]] bool is_watched() const { return first != nullptr; }

  void mark(std::int64_t row) {
    if (is_watched()) mark_all(&row, 1);
  }

  /// Negative rows are skipped.
  template <class Row>
  void mark_all(const Row* rows, Index count) {
    for (std::unique_ptr<RowWatch>* place = &first; *place != nullptr;) {
      RowWatch& watch = **place;
      watch.marks_left -= count;
      if (watch.marks_left < 0) {
        *place = std::move(watch.next);
        continue;
      }
      const auto limit = static_cast<std::uint64_t>(watch.rows);
      for (Index i = 0; i < count; ++i) {
        if (static_cast<std::uint64_t>(rows[i]) < limit) watch.changed.insert(rows[i]);
      }
      place = &watch.next;
    }
  }

  /// Drops all watches. Call it when any row may have changed.
  void end_watches() { first.reset(); }

  std::unique_ptr<RowWatch> first;
};

}  // namespace trainkern::detail
