#pragma once

// The merge of a batch's equal ids.
//
// A stable sort brings each id's entries together, as a segment. A long one is added up as a tree: each aligned run
// of 32 entries with one id has a partial sum, then each run of 32 of those, and so on. So no thread adds more than
// 62 terms a level, and the order depends on the ids alone.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cub/device/device_radix_sort.cuh>

#include "trainkern/simd/cuda/fragment.hpp"

namespace trainkern::detail::gpu {

/// What kernels see of the sorted entries. A `Source` gives the gradient at a position of the batch: source(place).
struct Segments {
  static constexpr int level_bits = 5, run = 1 << level_bits;

  Index count = 0;
  std::uint64_t skipped = 0;  // the key of the entries that name no row, which is above all others
  std::uint64_t* keys = nullptr;
  Index* positions = nullptr;
  MatrixView<float> partial_sums = {};  // level after level, from level 1

  [[nodiscard]] __device__ bool is_head(Index entry) const {
    return keys[entry] != skipped && (entry == 0 || keys[entry - 1] != keys[entry]);
  }

  /// The number of entries in a run of that level. Those of level 0 are the entries themselves.
  TRAINKERN_DETAIL_HOST_DEVICE static Index span_of(int level) { return Index{1} << level * level_bits; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index runs_of(int level) const { return count >> level * level_bits; }

  /// The row of partial_sums at which a level starts.
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index first_row_of(int level) const {
    Index row = 0;
    for (int lower = 1; lower < level; ++lower) row += runs_of(lower);
    return row;
  }

  /// Whether a run of that level starts at this entry, and has one key.
  [[nodiscard]] __device__ bool has_sum(int level, Index entry) const {
    const Index span = span_of(level);
    return (entry & (span - 1)) == 0 && entry + span <= count && keys[entry + span - 1] == keys[entry];
  }

  template <class Source>
  [[nodiscard]] __device__ Fragment sum_of_run(const Source& source, int level, Place at) const {
    if (level == 0) return source(in_row(positions[at.row], at));
    return load(partial_sums, in_row(first_row_of(level) + (at.row >> level * level_bits), at));
  }

  /// The gradient of the segment whose head is at.row.
  template <class Source>
  [[nodiscard]] __device__ Fragment merged(const Source& source, Place at) const {
    Fragment sum = filled_with(0);
    for (Index entry = at.row; entry < count && keys[entry] == keys[at.row];) {
      int level = 0;
      while (has_sum(level + 1, entry)) ++level;
      sum = sum + sum_of_run(source, level, in_row(entry, at));
      entry += span_of(level);
    }
    return sum;
  }
};

/// id_at(position) is a row, or -1 for none.
template <class IdAt>
struct WriteKeys {
  Segments unsorted;
  IdAt id_at;

  __device__ void operator()(Index position) const {
    const std::int64_t id = id_at(position);
    unsorted.keys[position] = id < 0 ? unsorted.skipped : static_cast<std::uint64_t>(id);
    unsorted.positions[position] = position;
  }
};

template <class Source>
struct SumRuns {
  Segments segments;
  Source source;
  int level;

  __device__ void operator()(Place at) const {
    const Index first = at.row * Segments::span_of(level);
    if (segments.keys[first] == segments.skipped || !segments.has_sum(level, first)) return;
    Fragment sum = filled_with(0);
    for (int part = 0; part < Segments::run; ++part)
      sum = sum + segments.sum_of_run(source, level - 1, in_row(first + part * Segments::span_of(level - 1), at));
    store(segments.partial_sums, in_row(segments.first_row_of(level) + at.row, at), sum);
  }
};

/// Makes the Segments of one call.
class Merge {
 public:
  /// For `count` ids of a table of rows x cols. Those that are known to be unique are left in their order.
  Merge(Call& call, Index count, Index rows, Index cols, bool unique_ids)
      : call_(call),
        unsorted_{.count = count, .skipped = static_cast<std::uint64_t>(rows)},
        cols_(cols),
        sorts_(!unique_ids && count > 1) {
    while (sorts_ && unsorted_.runs_of(levels_ + 1) > 0) ++levels_;
    if (sorts_) sort();  // without storage it only says how much it needs
  }

  void allocate(Arena& arena) {
    take_entries(arena, unsorted_);
    sorted_ = unsorted_;
    if (!sorts_) return;
    take_entries(arena, sorted_);
    sorted_.partial_sums = take_matrix<float>(arena, sorted_.first_row_of(levels_ + 1), cols_);
    storage_ = arena.take<std::byte>(static_cast<Index>(storage_bytes_));
  }

  template <class IdAt, class Source>
  Segments run(const IdAt& id_at, const Source& source) {
    call_.for_indices(unsorted_.count, WriteKeys<IdAt>{.unsorted = unsorted_, .id_at = id_at});
    if (sorts_) sort();
    for (int level = 1; level <= levels_; ++level) {
      const SumRuns<Source> kernel{.segments = sorted_, .source = source, .level = level};
      for_fragments(call_, sorted_.runs_of(level), cols_, kernel);
    }
    return sorted_;
  }

 private:
  static void take_entries(Arena& arena, Segments& segments) {
    segments.keys = arena.take<std::uint64_t>(segments.count);
    segments.positions = arena.take<Index>(segments.count);
  }

  /// After a failed check it still runs, on stale keys, which is harmless.
  void sort() {
    const auto key_bits = static_cast<int>(std::bit_width(unsorted_.skipped | 1));
    call_.succeeds(
        "cub::DeviceRadixSort::SortPairs",
        cub::DeviceRadixSort::SortPairs(storage_, storage_bytes_, unsorted_.keys, sorted_.keys, unsorted_.positions,
                                        sorted_.positions, unsorted_.count, 0, key_bits, call_.context.stream));
  }

  Call& call_;
  Segments unsorted_, sorted_;
  Index cols_;
  bool sorts_;
  int levels_ = 0;
  void* storage_ = nullptr;
  std::size_t storage_bytes_ = 0;
};

}  // namespace trainkern::detail::gpu
