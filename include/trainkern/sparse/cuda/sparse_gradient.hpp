#pragma once

#include <algorithm>
#include <cstdint>

#include "trainkern/core/key_index.hpp"
#include "trainkern/sparse/cuda/segments.hpp"

namespace trainkern {
namespace detail::gpu {
class Accumulation;
}

namespace cuda {

/// The gradient of a table, held for its touched rows only. It moves but does not copy.
///
/// The host cannot know how many ids are distinct without waiting. So there is an entry for every id that has arrived.
/// Duplicates are merged into the first entry, and the rest are marked -1 and hold unspecified values.
class SparseGradient {
 public:
  /// Throws Error if cols is negative.
  explicit SparseGradient(Index cols) : cols_(cols) {
    detail::Check{"cuda::SparseGradient"}.that(cols >= 0, "cols is ", cols, ", but must not be negative");
  }

  /// It keeps the memory. The count of entries is the host's, so a step in a graph must start with this.
  void clear() {
    size_ = 0;
    table_rows_ = 0;
  }

  [[nodiscard]] Index size() const { return ids_.bytes() == 0 ? 0 : size_; }
  [[nodiscard]] Index cols() const { return cols_; }

  /// Adding to the gradient invalidates these.
  [[nodiscard]] VectorView<const std::int64_t> ids() const {
    return {reinterpret_cast<std::int64_t*>(ids_.data()), size()};
  }
  [[nodiscard]] MatrixView<float> values() { return {reinterpret_cast<float*>(values_.data()), size(), cols_}; }
  [[nodiscard]] MatrixView<const float> values() const {
    return {reinterpret_cast<float*>(values_.data()), size(), cols_};
  }

 private:
  friend class detail::gpu::Accumulation;

  Index cols_, size_ = 0, table_rows_ = 0;
  detail::gpu::GrowingMemory ids_, values_;  // empty once moved from, which size() allows for
};

}  // namespace cuda

namespace detail::gpu {

/// The entries of a gradient, of which the first `old` are written.
struct Entries {
  std::int64_t* ids = nullptr;
  MatrixView<float> values = {};
  Index old = 0;
};

/// The old entries, and then those of a batch.
template <class Batch>
struct OldThenNew {
  Entries entries;
  Batch batch;

  [[nodiscard]] __device__ std::int64_t key_at(Index position) const {
    return position < entries.old ? entries.ids[position] : batch.key_at(position - entries.old);
  }
  [[nodiscard]] __device__ Fragment gradient(Place at) const {
    return at.row < entries.old ? load(entries.values, at) : batch.gradient(in_row(at.row - entries.old, at));
  }
};

/// It works in place, since an old entry is the head of its segment, and no other segment reads it.
template <class Batch>
struct WriteMerged {
  Segments segments;
  OldThenNew<Batch> source;

  __device__ void operator()(Place at) const {
    if (!segments.is_head(at.row)) return;
    const Index position = segments.positions[at.row];
    store(source.entries.values, in_row(position, at), segments.merged(source, at));
    if (at.col == 0) source.entries.ids[position] = segments.keys[at.row];
  }
};

/// Adds a batch of `count` ids to a gradient.
class Accumulation {
 public:
  Accumulation(Call& call, cuda::SparseGradient& gradient, Index count, Index table_rows)
      : call_(call),
        gradient_(gradient),
        old_(gradient.size()),
        size_(old_ + count),
        table_rows_(std::max(gradient.table_rows_, table_rows)),
        merge_(call, size_, table_rows_, gradient.cols(), /*unique_ids=*/false) {
    const Index row_bytes = checked_product(call.check.function, gradient.cols(), size_of<float>);
    const Index value_bytes = checked_product(call.check.function, size_, row_bytes);
    gradient.values_.reserve(call.check, call.context.stream, value_bytes, old_ * row_bytes);
    gradient.ids_.reserve(call.check, call.context.stream, size_ * id_bytes, old_ * id_bytes);
  }

  void allocate(Arena& arena) { merge_.allocate(arena); }

  /// After a failed check the new entries all have the id -1.
  template <class Batch>
  void add(const Batch& batch) {
    if (size_ == old_) return;
    gradient_.size_ = size_;
    gradient_.table_rows_ = table_rows_;
    const Entries entries{.ids = reinterpret_cast<std::int64_t*>(gradient_.ids_.data()),
                          .values = unwrap(gradient_.values()),
                          .old = old_};
    static_assert(no_row == -1);
    call_.fill_bytes(entries.ids + old_, 0xFF, (size_ - old_) * id_bytes);
    const OldThenNew<Batch> source{.entries = entries, .batch = batch};
    const Segments segments = merge_.run(source);
    for_fragments(call_, size_, gradient_.cols(), WriteMerged<Batch>{.segments = segments, .source = source});
  }

 private:
  static constexpr Index id_bytes = size_of<std::int64_t>;

  Call& call_;
  cuda::SparseGradient& gradient_;
  Index old_, size_, table_rows_;
  Merge merge_;
};

}  // namespace detail::gpu
}  // namespace trainkern
