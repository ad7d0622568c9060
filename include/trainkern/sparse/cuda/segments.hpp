#pragma once

// The merge of a batch's equal ids.
//
// A stable sort brings each id's entries together, as a segment. A long one is added up as a tree: each aligned run
// of 32 entries with one id has a partial sum, then each run of 32 of those, and so on. So no thread adds more than
// 62 terms a level, and the order depends on the ids alone.
//
// A Batch has key_at(position), which is a row or -1 for none, and gradient(place), whose row is a position.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cub/device/device_radix_sort.cuh>
#include <limits>

#include "trainkern/simd/cuda/fragment.hpp"

namespace trainkern::detail::gpu {

/// An array of keys. They have 32 bits where those are enough, since the sort then moves a third less.
struct Keys {
  std::uint32_t* narrow = nullptr;
  std::uint64_t* wide = nullptr;

  __device__ Index operator[](Index i) const { return narrow != nullptr ? narrow[i] : static_cast<Index>(wide[i]); }
  __device__ void set(Index i, Index key) const {
    if (narrow != nullptr) {
      narrow[i] = static_cast<std::uint32_t>(key);
    } else {
      wide[i] = static_cast<std::uint64_t>(key);
    }
  }
};

/// What kernels see of the sorted entries.
struct Segments {
  static constexpr int level_bits = 5, run = 1 << level_bits;

  Index count = 0;
  Index skipped = 0;  // the key of the entries that name no row, which is above all others
  Keys keys = {};
  int* positions = nullptr;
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

  template <class Batch>
  [[nodiscard]] __device__ Fragment sum_of_run(const Batch& batch, int level, Place at) const {
    if (level == 0) return batch.gradient(in_row(positions[at.row], at));
    return load(partial_sums, in_row(first_row_of(level) + (at.row >> level * level_bits), at));
  }

  /// The gradient of the segment whose head is at.row.
  template <class Batch>
  [[nodiscard]] __device__ Fragment merged(const Batch& batch, Place at) const {
    Fragment sum = filled_with(0);
    for (Index entry = at.row; entry < count && keys[entry] == keys[at.row];) {
      int level = 0;
      while (has_sum(level + 1, entry)) ++level;
      sum = sum + sum_of_run(batch, level, in_row(entry, at));
      entry += span_of(level);
    }
    return sum;
  }
};

template <class Batch>
struct WriteKeys {
  Segments unsorted;
  Batch batch;

  __device__ void operator()(Index position) const {
    const Index key = batch.key_at(position);
    unsorted.keys.set(position, key < 0 ? unsorted.skipped : key);
    unsorted.positions[position] = static_cast<int>(position);
  }
};

template <class Batch>
struct SumRuns {
  Segments segments;
  Batch batch;
  int level;

  __device__ void operator()(Place at) const {
    const Index first = at.row * Segments::span_of(level);
    if (segments.keys[first] == segments.skipped || !segments.has_sum(level, first)) return;
    Fragment sum = filled_with(0);
    for (int part = 0; part < Segments::run; ++part)
      sum = sum + segments.sum_of_run(batch, level - 1, in_row(first + part * Segments::span_of(level - 1), at));
    store(segments.partial_sums, in_row(segments.first_row_of(level) + at.row, at), sum);
  }
};

/// Makes the Segments of one call.
class Merge {
 public:
  /// For `count` keys below `rows`, with gradients of up to `cols`. Those that are known to be unique are left in their
  /// order.
  Merge(Call& call, Index count, Index rows, Index cols, bool unique_ids)
      : call_(call), unsorted_{.count = count, .skipped = rows}, cols_(cols), sorts_(!unique_ids && count > 1) {
    call.check.that(count <= std::numeric_limits<int>::max(), "there are ", count,
                    " ids, but the GPU merges fewer than 2^31 at a time");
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

  template <class Batch>
  Segments run(const Batch& batch) {
    call_.for_indices(unsorted_.count, WriteKeys<Batch>{.unsorted = unsorted_, .batch = batch});
    if (sorts_) sort();
    for (int level = 1; level <= levels_; ++level) {
      const SumRuns<Batch> kernel{.segments = sorted_, .batch = batch, .level = level};
      for_fragments(call_, sorted_.runs_of(level), cols_, kernel);
    }
    return sorted_;
  }

 private:
  [[nodiscard]] int key_bits() const {
    return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(unsorted_.skipped) | 1));
  }
  [[nodiscard]] bool has_narrow_keys() const { return key_bits() <= 32; }

  void take_entries(Arena& arena, Segments& segments) const {
    if (has_narrow_keys()) {
      segments.keys.narrow = arena.take<std::uint32_t>(segments.count);
    } else {
      segments.keys.wide = arena.take<std::uint64_t>(segments.count);
    }
    segments.positions = arena.take<int>(segments.count);
  }

  /// After a failed check it still runs, on stale keys, which is harmless.
  void sort() {
    if (has_narrow_keys()) {
      sort(unsorted_.keys.narrow, sorted_.keys.narrow);
    } else {
      sort(unsorted_.keys.wide, sorted_.keys.wide);
    }
  }

  template <class Key>
  void sort(const Key* keys, Key* sorted_keys) {
    // CUB would take a failure that the program has handled, such as of a cudaMalloc, for its own.
    static_cast<void>(cudaGetLastError());
    const cudaError_t status = cub::DeviceRadixSort::SortPairs(
        storage_, storage_bytes_, keys, sorted_keys, unsorted_.positions, sorted_.positions,
        static_cast<int>(unsorted_.count), 0, key_bits(), call_.context.stream);
    call_.succeeds("cub::DeviceRadixSort::SortPairs", status);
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
