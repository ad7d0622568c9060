#pragma once

// What parameters that are tied share.

#include <cstddef>
#include <cstdint>

#include "trainkern/module/gradient.hpp"
#include "trainkern/module/state/tensor.hpp"
#include "trainkern/module/state/tracked_rows.hpp"

namespace trainkern::detail {

struct ParameterStorage {
  OpenEdits edits;
  std::int64_t own_updates = 0;      ///< Calls of update_rows on 16-bit weights, each of which rounds with new noise.
  mutable RowTracker tracker;        ///< Which rows of the values and of their slots have changed since a save.
  std::uint64_t marked_changes = 0;  ///< How many of `changes` have had their rows marked in the tracker.

  // A step reads the members below and the start of the Gradient after them, so it prefetches this many bytes.
  static constexpr Index bytes_for_a_step = 144;
  std::uint64_t changes = 0;  ///< Edits that were opened, steps, loads and ties.
  Dtype dtype = Dtype::f32;
  bool trainable = true;
  const WeightType* type = nullptr;
  Index rows = 0, cols = 0;
  Buffer<std::byte> values;
  AnyGradient* gradient = nullptr;

  /// It rises with every change, and once more when the last edit closes.
  [[nodiscard]] std::uint64_t version() const { return 2 * changes + (edits.any() ? 0 : 1); }

  /// While this stays the same, the tracker knows of all rows that have changed.
  [[nodiscard]] std::uint64_t unmarked_changes() const { return changes - marked_changes; }

  /// For a save or a load of the values, or of slots.
  template <class T>
  [[nodiscard]] TrackedRows tracked_rows(const T* array, Index stride, SlotIdentity* slots = nullptr) const {
    return {
        .tracker = &tracker, .parameter = this, .slots = slots, .array = array, .stride_bytes = stride * size_of<T>};
  }

  /// The values are being replaced by a file's.
  void note_load() {
    ++changes;
    own_updates = 0;
    gradient->restore(GradientKind::none);
  }
};

template <class T>
struct StorageWithGradient : ParameterStorage {
  StorageWithGradient(Index row_count, Index col_count) : typed_gradient(row_count, col_count) {
    dtype = dtype_of<T>();
    type = &weight_type<T>;
    rows = row_count;
    cols = col_count;
    values = Buffer<std::byte>(checked_product("Parameter", checked_product("Parameter", rows, cols), size_of<T>));
    gradient = &typed_gradient;
  }

  Gradient<Compute<T>> typed_gradient;
};

}  // namespace trainkern::detail
