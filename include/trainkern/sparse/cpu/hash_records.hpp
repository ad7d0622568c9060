#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <utility>
#include <vector>

#include "trainkern/core/buffer.hpp"
#include "trainkern/core/key_index.hpp"
#include "trainkern/core/row_tracker.hpp"
#include "trainkern/sparse/cpu/age_bounds.hpp"
#include "trainkern/sparse/cpu/rows.hpp"

namespace trainkern::detail {

/// The head of a row's record. Its weights and its slots follow, so that a key costs one run of memory.
struct RecordHead {
  std::int64_t count;         ///< The number of updates that the row has had.
  std::int64_t last_touched;  ///< In a free record, the next free row.
  std::int64_t key;

  [[nodiscard]] Age age() const { return {.step = std::min(last_touched, AgeBounds::last_step), .key = key}; }
};

/// Records of one size, one for each key. They never move, so growth copies none.
///
/// Memory comes in slabs, each a fraction of what is there. A table of equal blocks turns a row number into
/// an address with a shift.
class HashRecords {
 public:
  explicit HashRecords(Index record_bytes)
      : record_bytes_(record_bytes),
        block_shift_(std::max(0, 17 - static_cast<int>(std::bit_width(static_cast<std::uint64_t>(record_bytes))))) {}

  /// The table that is moved from is left empty.
  HashRecords(HashRecords&& other) noexcept : HashRecords(other.record_bytes_) { swap(other); }
  HashRecords& operator=(HashRecords&& other) noexcept {
    HashRecords(std::move(other)).swap(*this);
    return *this;
  }

  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Index record_bytes() const { return record_bytes_; }
  /// No row at or above this number has been used.
  [[nodiscard]] Index row_limit() const { return row_limit_; }
  [[nodiscard]] bool live(Index row) const { return row >= 0 && row < row_limit_ && live_.contains(row); }
  [[nodiscard]] const RowSet& live_rows() const { return live_; }
  /// The rows whose weights a caller may still have a writable view of.
  [[nodiscard]] const RowSet& exposed_rows() const { return exposed_; }
  /// Several threads may call it at once.
  void expose(Index row) { exposed_.insert_atomically(row); }

  /// The changed rows, for incremental saves. The methods of this class mark their own changes. It is writable in const
  /// records, since a save starts a watch.
  [[nodiscard]] RowTracker& tracker() const { return tracker_; }
  [[nodiscard]] AgeBounds& age_bounds() { return bounds_; }

  [[nodiscard]] RecordHead* at(Index row) const {
    const Index within = row & ((Index{1} << block_shift_) - 1);
    return reinterpret_cast<RecordHead*>(blocks_[row >> block_shift_].start + within * record_bytes_);
  }

  /// Calls visit(head) for each of those rows that has a key.
  template <class Visit>
  void for_each_head(Range rows, const Visit& visit) const {
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (live(row)) visit(at(row));
    }
  }

  [[nodiscard]] Index bytes() const {
    return capacity() * record_bytes_ + blocks_.bytes() + slots_.bytes() + live_.bytes() + exposed_.bytes() +
           bounds_.bytes() + static_cast<Index>(slabs_.capacity() * sizeof(slabs_[0]));
  }

  [[nodiscard]] Index find(std::int64_t key) const { return size_ == 0 ? no_row : index().find(key, KeyOf{this}); }

  /// The rows that keys most likely have, from the index alone. A guess of no_row is certain.
  template <class Key>
  void guess_all(const Key* keys, Index count, Index* rows) const {
    if (size_ == 0) {
      std::fill_n(rows, count, no_row);
      return;
    }
    constexpr Index ahead = 32;
    const auto slots = index();
    for (Index i = -ahead; i < count; ++i) {
      if (i + ahead < count) prefetch(slots.home(static_cast<std::int64_t>(keys[i + ahead])));
      if (i >= 0) rows[i] = slots.guess(static_cast<std::int64_t>(keys[i]));
    }
  }

  /// find(key), given its guess. It reads the record, so that should have been prefetched.
  [[nodiscard]] Index confirm(std::int64_t key, Index guess) const {
    return guess == no_row || at(guess)->key == key ? guess : find(key);
  }

  /// rows[i] = find(keys[i]). Fetches `bytes` after each head too, for the caller's next pass.
  template <class Key>
  void find_all(const Key* keys, Index count, Index bytes, Index* rows) const {
    guess_all(keys, count, rows);
    const Index ahead = rows_ahead(bytes);
    for (Index i = -ahead; i < count; ++i) {
      if (i + ahead < count && rows[i + ahead] != no_row) {
        const auto* const key = reinterpret_cast<const std::byte*>(&at(rows[i + ahead])->key);
        prefetch_table_row(key, size_of<std::int64_t> + bytes);
      }
      if (i >= 0) rows[i] = confirm(static_cast<std::int64_t>(keys[i]), rows[i]);
    }
  }

  /// Makes room for `rows` keys in all, so that insert cannot fail. Throws Error with the keys as they were.
  void reserve(Index rows) {
    if (rows <= size_) return;
    const Index slot_count = slots_for_keys(rows);
    reserve_records(rows);
    if (slot_count <= slots_.size()) return;
    Buffer<std::uint64_t> larger(slot_count);
    KeyIndex slots(larger.data(), slot_count);
    for (Index row = 0; row < row_limit_; ++row) {
      if (row + 16 < row_limit_) prefetch(slots.home(at(row + 16)->key));
      if (row + 32 < row_limit_) prefetch(&at(row + 32)->key);
      if (live(row)) slots.add(at(row)->key, row);
    }
    slots_.swap(larger);
  }

  /// The memory of that many records, without an index for them.
  void reserve_records(Index rows) {
    if (rows > capacity()) add_slab(rows - capacity());
    if (rows <= metadata_capacity_) return;
    const Index room = std::max(rows, metadata_capacity_ + metadata_capacity_ / 4);
    live_.reserve(room);
    exposed_.reserve(room);
    bounds_.reserve(room);
    metadata_capacity_ = room;
  }

  /// After clear(): starts the record of a row that adopt() will take.
  RecordHead* place(Index row, const RecordHead& head) {
    bound_age(row, head.age());
    return new (at(row)) RecordHead(head);
  }

  /// The first `rows` records have been placed, and `index` finds them.
  void adopt(Index rows, Buffer<std::uint64_t> index) {
    for (Index row = 0; row < rows; ++row) live_.insert(row);
    slots_ = std::move(index);
    size_ = rows;
    row_limit_ = rows;
  }

  /// The row of a key that is not there yet. Only the head of its record is set.
  Index insert(std::int64_t key, std::int64_t step) {
    Index row = first_free_;
    if (row != no_row) {
      first_free_ = at(row)->last_touched;
    } else {
      row = row_limit_++;
    }
    place(row, RecordHead{.count = 0, .last_touched = step, .key = key});
    live_.insert(row);
    tracker_.mark(row);
    KeyIndex(slots_.data(), slots_.size()).add(key, row);
    ++size_;
    return row;
  }

  /// Sets a row's last_touched, and keeps the age bounds and the tracker up to date. update_batch does not use it.
  void touch(Index row, std::int64_t step) {
    if (std::exchange(at(row)->last_touched, step) > step) bound_age(row, at(row)->age());
    tracker_.mark(row);
  }

  /// Lets an eviction find the row if it has that age, or a later one.
  void bound_age(Index row, const Age& age) { bounds_.lower(row / AgeBounds::group_rows, age); }

  /// These prefetch what erase(key) reads. prefetch_neighbours reads the slot, so call it some time after
  /// prefetch_slot.
  void prefetch_slot(std::int64_t key) const { prefetch(index().home(key)); }
  void prefetch_neighbours(std::int64_t key) const {
    index().for_each_neighbour(key, [this](Index row) { prefetch(&at(row)->key); });
  }

  bool erase(std::int64_t key) {
    if (size_ == 0) return false;
    const Index row = KeyIndex(slots_.data(), slots_.size()).erase(key, KeyOf{this});
    if (row == no_row) return false;
    live_.erase(row);
    exposed_.erase(row);
    tracker_.mark(row);
    at(row)->last_touched = first_free_;
    first_free_ = row;
    --size_;
    return true;
  }

  /// Keeps the memory.
  void clear() {
    slots_.zero();
    live_.clear();
    exposed_.clear();
    bounds_.clear();
    tracker_.end_watches();
    size_ = 0;
    row_limit_ = 0;
    first_free_ = no_row;
  }

 protected:
  /// Copies the records into larger ones, under the same row numbers.
  TRAINKERN_DETAIL_COLD void widen(Index record_bytes) {
    HashRecords wider(record_bytes);
    if (capacity() > 0) wider.add_slab(capacity());
    for (Index row = 0; row < row_limit_; ++row)
      std::memcpy(wider.at(row), at(row), static_cast<std::size_t>(record_bytes_));
    std::swap(record_bytes_, wider.record_bytes_);
    std::swap(block_shift_, wider.block_shift_);
    slabs_.swap(wider.slabs_);
    blocks_.swap(wider.blocks_);
  }

 private:
  struct Block {
    std::byte* start;
  };

  struct KeyOf {
    const HashRecords* records;
    std::int64_t operator()(Index row) const { return records->at(row)->key; }
  };

  [[nodiscard]] KeyIndex<const std::uint64_t> index() const { return {slots_.data(), slots_.size()}; }
  [[nodiscard]] Index capacity() const { return blocks_.size() << block_shift_; }

  /// Spare room is at most a quarter of the table and at most 32 MiB, which is still mostly huge pages.
  void add_slab(Index missing_rows) {
    const Index block_bytes = record_bytes_ << block_shift_, old_blocks = blocks_.size();
    const Index added = std::max(ceil_div(missing_rows, Index{1} << block_shift_),
                                 std::min(old_blocks / 4, (Index{32} << 20) / block_bytes));
    Buffer<std::byte> slab;
    slab.resize_for_overwrite(checked_product("HashEmbedding", added, block_bytes));
    Buffer<Block> blocks(old_blocks + added);
    std::copy_n(blocks_.data(), old_blocks, blocks.data());
    for (Index i = 0; i < added; ++i) blocks[old_blocks + i].start = slab.data() + i * block_bytes;
    slabs_.push_back(std::move(slab));
    blocks_.swap(blocks);
  }

  void swap(HashRecords& other) noexcept {
    std::swap(record_bytes_, other.record_bytes_);
    std::swap(block_shift_, other.block_shift_);
    std::swap(size_, other.size_);
    std::swap(row_limit_, other.row_limit_);
    std::swap(first_free_, other.first_free_);
    slabs_.swap(other.slabs_);
    blocks_.swap(other.blocks_);
    slots_.swap(other.slots_);
    std::swap(metadata_capacity_, other.metadata_capacity_);
    std::swap(live_, other.live_);
    std::swap(exposed_, other.exposed_);
    std::swap(bounds_, other.bounds_);
    std::swap(tracker_, other.tracker_);
  }

  Index record_bytes_;
  int block_shift_;  // a block has 2^this records, which take up to 128 KiB unless one alone is larger
  Index size_ = 0, row_limit_ = 0, first_free_ = no_row;
  std::vector<Buffer<std::byte>> slabs_;
  Buffer<Block> blocks_;
  Buffer<std::uint64_t> slots_;
  Index metadata_capacity_ = 0;  // the rows that live_, exposed_ and bounds_ have room for
  RowSet live_, exposed_;
  AgeBounds bounds_;
  mutable RowTracker tracker_;
};

}  // namespace trainkern::detail
