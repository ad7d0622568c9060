#pragma once

// The links of a chain, read as the one file that a whole save would have written.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/checkpoint/chain/format.hpp"
#include "trainkern/checkpoint/chain/row_runs.hpp"

namespace trainkern::detail {

using TensorsByName = std::map<std::string_view, const TensorInfo*>;

/// It serves the tensors that have patches. The others are read from the link that has them whole.
class JoinedLinks final : public StoredFile {
 public:
  /// Looks at the headers alone, and lists the newest state in `tensors`. Throws Error if a patch does not fit.
  JoinedLinks(const std::list<SafetensorsFile>& links, TensorsByName& tensors) {
    std::map<std::string_view, History> state;
    for (const SafetensorsFile& link : links) state = follow(link, std::move(state));
    patched_.reserve(state.size());
    for (auto& [name, history] : state) {
      if (history.patches.empty()) {
        tensors.emplace(name, history.whole);
        continue;
      }
      Shape shape = history.whole->shape;
      shape.front() = history.rows;
      const Index bytes = byte_size(links.back().label(), name, history.whole->dtype, shape);
      const TensorInfo info{
          .dtype = history.whole->dtype, .shape = shape, .end = bytes, .file = this, .number = patched_.size()};
      patched_.push_back({.info = info, .history = std::move(history)});
      tensors.emplace(name, &patched_.back().info);
    }
  }

  /// Reads which rows the patches have. The links' checksums are verified before.
  void verify_checksum() override {
    for (Patched& tensor : patched_) {
      std::vector<const TensorInfo*> written;
      for (const Patch& patch : tensor.history.patches) written.push_back(patch.written);
      const auto [layout, is_new] = layouts_.try_emplace({rows_of(tensor.history.whole->shape), written});
      if (is_new) layout->second = lay_out(tensor.history.patches);
      tensor.layout = &layout->second;
    }
    piece_.resize_for_overwrite(file_piece_bytes);
  }

  /// All links have checksums, so verifying those has recorded every CRC.
  void record_crc(const TensorInfo& /*tensor*/) override {}

  void read_bytes(const TensorInfo& info, Index first, Index count, void* out) override {
    if (count == 0) return;
    const Patched& tensor = patched_[info.number];
    const Index row_bytes = info.end / rows_of(info.shape);
    for (std::size_t source = 0; source < tensor.layout->size(); ++source) {
      const TensorInfo& stored =
          source == RowRun::earlier ? *tensor.history.whole : *tensor.history.patches[source - 1].rows;
      scatter(stored, (*tensor.layout)[source], row_bytes, {first, first + count}, static_cast<std::byte*>(out));
    }
  }

 private:
  struct Patch {
    const TensorInfo* rows;     ///< The values of the rows that have changed or been added.
    const TensorInfo* written;  ///< Their places in the tensor after the patch.
    const TensorInfo* removed;  ///< The places, before the patch, of the rows that have changed or been removed.
    Index earlier_rows;
  };

  /// A tensor since a link last had it whole.
  struct History {
    const TensorInfo* whole = nullptr;
    std::vector<Patch> patches = {};
    Index rows = 0;
  };

  /// Rows of one source, and their place in the tensor.
  struct PlacedRun {
    Index place, first, count;
  };
  using Layout = std::vector<std::vector<PlacedRun>>;  // by source

  struct Patched {
    TensorInfo info;
    History history;
    const Layout* layout = nullptr;
  };

  static const std::string& label_of(const TensorInfo& stored) {
    return static_cast<SafetensorsFile*>(stored.file)->label();
  }

  /// The state after `link`. A link names all the tensors of its state, so those that it lacks are gone.
  static std::map<std::string_view, History> follow(const SafetensorsFile& link,
                                                    std::map<std::string_view, History> earlier) {
    std::map<std::string_view, History> state;
    std::set<const TensorInfo*> places;
    for (const auto& [key, places_name] : link.all_metadata()) {
      if (!key.starts_with(patch_key_prefix)) continue;
      const std::string_view name = std::string_view(key).substr(patch_key_prefix.size());
      const auto history = earlier.find(name);
      if (history == earlier.end()) fail(link.label(), "it has a patch for ", name, ", which the link before it lacks");
      const Patch patch = find_patch(link, name, places_name, history->second);
      places.insert({patch.written, patch.removed});
      history->second.rows += rows_of(patch.written->shape) - rows_of(patch.removed->shape);
      if (rows_of(patch.written->shape) + rows_of(patch.removed->shape) > 0) history->second.patches.push_back(patch);
      state.emplace(name, std::move(history->second));
    }
    for (const auto& [name, tensor] : link.tensors()) {
      if (!places.contains(&tensor)) state.try_emplace(name, History{.whole = &tensor, .rows = rows_of(tensor.shape)});
    }
    return state;
  }

  static Patch find_patch(const SafetensorsFile& link, std::string_view name, const std::string& places_name,
                          const History& history) {
    const auto find = [&](std::string_view wanted) {
      const auto found = link.tensors().find(wanted);
      return found != link.tensors().end() ? &found->second : nullptr;
    };
    Patch patch{.rows = find(name),
                .written = find(places_name + std::string(written_ending)),
                .removed = find(places_name + std::string(removed_ending)),
                .earlier_rows = history.rows};
    if (patch.removed == nullptr) patch.removed = patch.written;
    const auto holds_places = [](const TensorInfo* places) {
      return places != nullptr && places->shape.size() == 1 &&
             (places->dtype == Dtype::u32 || places->dtype == Dtype::i64);
    };
    if (patch.rows == nullptr || !holds_places(patch.written) || !holds_places(patch.removed))
      fail(link.label(), "the patch for ", name, " lacks its rows or their places");
    Shape shape = history.whole->shape;
    if (!shape.empty()) shape.front() = rows_of(patch.written->shape);
    const bool fits = !shape.empty() && patch.rows->shape == shape && patch.rows->dtype == history.whole->dtype &&
                      info_of(patch.rows->dtype).bytes > 0 && rows_of(patch.removed->shape) <= history.rows;
    if (!fits) fail(link.label(), "the patch for ", name, " does not fit the link before it");
    return patch;
  }

  /// Throws Error unless the places are strictly ascending, and lie below `limit`.
  static std::vector<Index> read_places(const TensorInfo& stored, Index limit) {
    std::vector<Index> places;
    places.reserve(static_cast<std::size_t>(rows_of(stored.shape)));
    const auto take = [&](Index /*done*/, const auto* values, Index count) {
      for (const Index place : std::span(values, values + count)) {
        if (place < (places.empty() ? 0 : places.back() + 1) || place >= limit)
          fail(label_of(stored), "the places of a patch must rise and lie below ", limit, ", but one is ", place);
        places.push_back(place);
      }
    };
    if (stored.dtype == Dtype::u32) for_each_piece<std::uint32_t>(stored, 0, rows_of(stored.shape), take);
    if (stored.dtype == Dtype::i64) for_each_piece<std::int64_t>(stored, 0, rows_of(stored.shape), take);
    return places;
  }

  /// Combines the patches by halves, so that a run is copied only a few times however long the chain is.
  // NOLINTNEXTLINE(misc-no-recursion): six deep
  static RowRuns runs_of(std::span<const Patch> patches, std::size_t first_source) {
    const std::size_t half = patches.size() / 2;
    if (half > 0)
      return runs_of(patches.first(half), first_source).then(runs_of(patches.subspan(half), first_source + half));
    const Patch& patch = patches.front();
    const std::vector<Index> removed = read_places(*patch.removed, patch.earlier_rows);
    const Index rows = patch.earlier_rows - std::ssize(removed) + rows_of(patch.written->shape);
    return RowRuns::of_patch(first_source, patch.earlier_rows, removed, read_places(*patch.written, rows));
  }

  static Layout lay_out(std::span<const Patch> patches) {
    const RowRuns runs = runs_of(patches, 1);
    Layout layout(patches.size() + 1);
    Index place = 0;
    for (const RowRun& run : runs.all()) {
      layout[run.source].push_back({.place = place, .first = run.first, .count = run.count});
      place += run.count;
    }
    return layout;
  }

  /// Copies what one source has of the tensor's bytes in `wanted`. Short runs share a reading.
  void scatter(const TensorInfo& stored, const std::vector<PlacedRun>& runs, Index row_bytes, Range wanted,
               std::byte* out) {
    const auto ends_before = [&](const PlacedRun& run) { return (run.place + run.count) * row_bytes <= wanted.begin; };
    const auto starts_within = [&](const PlacedRun& run) { return run.place * row_bytes < wanted.end; };
    const auto begin = std::partition_point(runs.begin(), runs.end(), ends_before);
    const auto end = std::partition_point(begin, runs.end(), starts_within);
    // The wanted bytes of a run, counted in its source.
    const auto bytes_of = [&](const PlacedRun& run) {
      const Index shift = (run.first - run.place) * row_bytes;
      return Range{std::max(wanted.begin, run.place * row_bytes) + shift,
                   std::min(wanted.end, (run.place + run.count) * row_bytes) + shift};
    };
    Range in_piece;
    for (auto run = begin; run != end; ++run) {
      const Range bytes = bytes_of(*run);
      std::byte* const to = out + std::max<Index>(run->place * row_bytes - wanted.begin, 0);
      if (bytes.size() >= piece_.size()) {
        file_of(stored).read_bytes(stored, bytes.begin, bytes.size(), to);
        continue;
      }
      if (bytes.end > in_piece.end) {
        in_piece = Range{bytes.begin, std::min(bytes.begin + piece_.size(), bytes_of(*(end - 1)).end)};
        file_of(stored).read_bytes(stored, in_piece.begin, in_piece.size(), piece_.data());
      }
      std::memcpy(to, piece_.data() + (bytes.begin - in_piece.begin), static_cast<std::size_t>(bytes.size()));
    }
  }

  std::vector<Patched> patched_;
  // A weight and its slots have the same patches, and share a layout. The key is the number of rows before the first
  // patch, and each patch's `written`.
  std::map<std::pair<Index, std::vector<const TensorInfo*>>, Layout> layouts_;
  Buffer<std::byte> piece_;
};

template <class = void>  // so that it can be compiled once for many programs
std::unique_ptr<StoredFile> join_links(const std::list<SafetensorsFile>& links, TensorsByName& tensors) {
  for (const SafetensorsFile& link : links) {
    const bool is_first = &link == &links.front();
    if (!link.id() || link.is_chained() == is_first)
      fail(link.label(), is_first ? "a chain must start with a whole checkpoint" : "it is not a later link of a chain");
  }
  return std::make_unique<JoinedLinks>(links, tensors);
}

}  // namespace trainkern::detail
