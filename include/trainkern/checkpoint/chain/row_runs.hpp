#pragma once

// Where each row of a patched tensor lies.

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "trainkern/core/types.hpp"

namespace trainkern::detail {

/// Rows that follow each other both in a tensor and in their source.
struct RowRun {
  /// The source that is the tensor as it was before some patches. Patch k, counted from 1, is the source k.
  static constexpr std::size_t earlier = 0;

  std::size_t source;
  Index first, count;
};

/// The runs that make up a tensor, from its first row to its last.
class RowRuns {
 public:
  /// The runs after one patch. Both lists are ascending; `removed` lies below `earlier_rows`, and `written` below the
  /// number of rows that results.
  static RowRuns of_patch(std::size_t source, Index earlier_rows, std::span<const Index> removed,
                          std::span<const Index> written) {
    const Index rows = earlier_rows - std::ssize(removed) + std::ssize(written);
    RowRuns runs;
    Index earlier_row = 0, patch_row = 0;
    for (Index row = 0; row < rows;) {
      if (!written.empty() && written.front() == row) {
        runs.append({.source = source, .first = patch_row++, .count = 1});
        written = written.subspan(1);
        ++row;
      } else if (!removed.empty() && removed.front() == earlier_row) {
        removed = removed.subspan(1);
        ++earlier_row;
      } else {
        const Index count = std::min((written.empty() ? rows : written.front()) - row,
                                     (removed.empty() ? earlier_rows : removed.front()) - earlier_row);
        runs.append({.source = RowRun::earlier, .first = earlier_row, .count = count});
        earlier_row += count;
        row += count;
      }
    }
    return runs;
  }

  /// The runs after these patches and then the later ones.
  [[nodiscard]] RowRuns then(const RowRuns& later) const {
    RowRuns both;
    auto own = runs_.begin();
    Index own_start = 0;
    for (RowRun run : later.runs_) {
      if (run.source != RowRun::earlier) {
        both.append(run);
        continue;
      }
      // The later patches have left these rows alone, so they come from where our own runs say.
      while (run.count > 0) {
        for (; own_start + own->count <= run.first; ++own) own_start += own->count;
        const Index skipped = run.first - own_start, count = std::min(run.count, own->count - skipped);
        both.append({.source = own->source, .first = own->first + skipped, .count = count});
        run.first += count;
        run.count -= count;
      }
    }
    return both;
  }

  [[nodiscard]] const std::vector<RowRun>& all() const { return runs_; }

 private:
  void append(const RowRun& run) {
    const bool goes_on =
        !runs_.empty() && runs_.back().source == run.source && runs_.back().first + runs_.back().count == run.first;
    if (goes_on) {
      runs_.back().count += run.count;
    } else {
      runs_.push_back(run);
    }
  }

  std::vector<RowRun> runs_;
};

}  // namespace trainkern::detail
