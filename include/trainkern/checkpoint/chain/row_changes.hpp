#pragma once

// How a tensor differs from the one that a file has of it.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "trainkern/checkpoint/chain/watches.hpp"

namespace trainkern::detail {

/// A hash table's tensors leave out its free rows, so there a row's place in a tensor is not its number.
struct RowChanges {
  std::vector<Index> removed;  ///< Places in the earlier tensor, of the rows that have changed or been removed.
  std::vector<Index> written;  ///< Places in the new tensor, of the rows that have changed or been added.
  std::vector<Index> rows;     ///< The row numbers of the written ones.
};

/// As RowSet::word, for the set of all rows below `limit`.
inline std::uint64_t word_of_rows_below(Index limit, Index word) {
  const Index count = std::clamp<Index>(limit - word * RowSet::word_rows, 0, RowSet::word_rows);
  return count == RowSet::word_rows ? ~std::uint64_t{0} : (std::uint64_t{1} << count) - 1;
}

/// The changes from the start of `watch` to that of `next`. Null if over half of the rows would be written.
inline std::shared_ptr<const RowChanges> changes_between(const RowWatch& watch, const RowWatch& next) {
  const SavedRows &before = *watch.saved, &after = *next.saved;
  const auto changes = std::make_shared<RowChanges>();
  auto digest = after.digests.begin();
  Index place_before = 0, place_after = 0;
  for (Index word = 0; word * RowSet::word_rows < next.rows; ++word) {
    const Index first_row = word * RowSet::word_rows;
    const std::uint64_t was_live = before.live ? before.live->word(word) : word_of_rows_below(watch.rows, word);
    const std::uint64_t is_live = after.live ? after.live->word(word) : word_of_rows_below(next.rows, word);
    std::uint64_t changed = watch.changed.word(word) | (was_live ^ is_live);
    for (; digest != after.digests.end() && digest->row < first_row + RowSet::word_rows; ++digest) {
      if (!std::binary_search(before.digests.begin(), before.digests.end(), *digest))
        changed |= std::uint64_t{1} << (digest->row - first_row);
    }
    const auto count_below = [](std::uint64_t bits, int bit) {
      const std::uint64_t lower_bits = (std::uint64_t{1} << bit) - 1;
      return std::popcount(bits & lower_bits);
    };
    for_each_bit(changed & was_live,
                 [&](int bit) { changes->removed.push_back(place_before + count_below(was_live, bit)); });
    for_each_bit(changed & is_live, [&](int bit) {
      changes->written.push_back(place_after + count_below(is_live, bit));
      changes->rows.push_back(first_row + bit);
    });
    if (std::ssize(changes->written) > after.stored_rows / 2) return nullptr;
    place_before += std::popcount(was_live);
    place_after += std::popcount(is_live);
  }
  return changes;
}

/// The rows of a tensor that have changed or been added.
inline OutgoingTensor written_rows(const OutgoingTensor& whole, const TrackedRows& tracked,
                                   const std::shared_ptr<const RowChanges>& changes) {
  const Index row_bytes = row_size_of(whole.shape) * info_of(whole.dtype).bytes;
  const auto address_of = [tracked, changes](Index i) {
    const Index row = changes->rows[static_cast<std::size_t>(i)];
    return tracked.records != nullptr
               ? reinterpret_cast<const std::byte*>(tracked.records->at(row)) + tracked.offset_bytes
               : static_cast<const std::byte*>(tracked.array) + row * tracked.stride_bytes;
  };
  const auto fill = [address_of, row_bytes](Index first, Index count, void* out) {
    const Index ahead = rows_ahead(row_bytes);
    for (Index i = 0; i < count; ++i) {
      if (i + ahead < count) prefetch_table_row(address_of(first + i + ahead), row_bytes);
      std::memcpy(static_cast<std::byte*>(out) + i * row_bytes, address_of(first + i),
                  static_cast<std::size_t>(row_bytes));
    }
  };
  Shape shape = whole.shape;
  shape.front() = std::ssize(changes->rows);
  return {.name = whole.name, .dtype = whole.dtype, .shape = shape, .unit_bytes = row_bytes, .fill = fill};
}

/// A tensor of ascending places: U32 if they all fit, and otherwise I64.
inline OutgoingTensor places_tensor(const std::string& name, const std::shared_ptr<const std::vector<Index>>& places) {
  const bool narrow = places->empty() || places->back() <= Index{std::numeric_limits<std::uint32_t>::max()};
  const auto fill = [places, narrow](Index first, Index count, void* out) {
    if (narrow) return convert_elements(places->data() + first, count, static_cast<std::uint32_t*>(out));
    convert_elements(places->data() + first, count, static_cast<std::int64_t*>(out));
  };
  const Dtype dtype = narrow ? Dtype::u32 : Dtype::i64;
  return {
      .name = name, .dtype = dtype, .shape = {std::ssize(*places)}, .unit_bytes = info_of(dtype).bytes, .fill = fill};
}

}  // namespace trainkern::detail
