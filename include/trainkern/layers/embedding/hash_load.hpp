#pragma once

// A HashEmbedding on its way out of a checkpoint. Its keys and their index are made ready beside the live table. The
// rows then go in pieces into the table's own memory, so there is never a second copy of them.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "trainkern/layers/embedding/stored_keys.hpp"
#include "trainkern/module/state/settings.hpp"
#include "trainkern/sparse/hash_embedding.hpp"

namespace trainkern::detail {

template <class T>
class HashLoad {
  using C = Compute<T>;

 public:
  HashLoad(HashEmbedding<T>& table, const std::optional<Shard>& shard)
      : table_(table), cols_(table.cols()), options_(table.options()), keys_(shard) {}

  /// Does all that can fail. False, with the faults noted, if there is nothing to commit.
  bool prepare(const StateReader& reader) {
    const bool skipped = StateAccess::skips(reader, "weights", {any_size, cols_});
    const bool file_has_slots =
        std::any_of(slot_names.begin(), slot_names.end(), [&](const char* name) { return reader.contains(name); });
    with_slots_ = file_has_slots && !skipped && !StateAccess::plan(reader).omits.slots;
    if (with_slots_) {
      read_settings(reader);
    } else {
      for (const char* name : slot_names) StateAccess::pass_over(reader, name);
    }
    if (skipped) {
      for (const char* name : {"keys", shard_mark}) StateAccess::pass_over(reader, name);
      return false;
    }
    if (!find_rows(reader)) return false;
    allocate_pieces();
    const Buffer<std::int64_t>& keys = keys_.keys;
    index_ = Buffer<std::uint64_t>(slots_for_keys(keys.size()));
    const bool good = passes(reader, "", [&](const Check& check) {
      checked_for<C>(check, options_);
      checked_step_count(check, step_count_);
      check.that(keys.size() <= options_.max_rows, "it has ", keys.size(), " keys, but max_rows is ",
                 options_.max_rows);
      check_counts(check);
      index_distinct(check, {keys.data(), keys.size()}, KeyIndex(index_.data(), index_.size()));
    });
    if (good) records().reserve_records(keys.size());
    return good;
  }

  /// Should the file turn out to have changed, the table is left empty.
  void commit() {
    records().clear();
    HashEmbeddingAccess::take_options(table_, options_);
    table_.set_step_count(step_count_);
    Index row = 0;
    for (std::size_t file = 0; file < rows_.size(); ++file) {
      const std::vector<bool>& taken = keys_.files[file].taken;
      for (Index first = 0; first < std::ssize(taken); first += piece_rows_) {
        const Index count = std::min(piece_rows_, std::ssize(taken) - first);
        read_piece(rows_[file], first, count);
        for (Index i = 0; i < count; ++i) {
          if (taken[static_cast<std::size_t>(first + i)]) write_record(row++, i);
        }
      }
    }
    records().adopt(row, std::move(index_));
  }

 private:
  /// What a file of weights alone lacks.
  static constexpr std::array slot_names{"momentum", "velocity", "row_counts", "last_touched", "step_count", "options"};

  /// One file's. All but the weights are absent without slots.
  struct StoredRows {
    std::optional<StoredTensor<T>> weights = {};
    std::optional<StoredTensor<C>> momentum = {}, velocity = {};
    std::optional<StoredTensor<std::int64_t>> counts = {}, last_touched = {};
  };

  TypedRecords<T>& records() { return HashEmbeddingAccess::records(table_); }

  /// All but max_rows and check_finite.
  void read_settings(const StateReader& reader) {
    const AdamOptions adam = read_options<AdamRule>(reader.under("options"), adam_options_of(options_));
    options_ = with_adam_options(options_, adam);
    options_.seed = adam.rounding_seed;
    read_setting(reader, "options.initial_range", options_.initial_range);
    step_count_ = table_.step_count();
    read_setting(reader, "step_count", step_count_);
  }

  bool find_rows(const StateReader& reader) {
    const bool has_keys = reader.contains("keys");
    if (!keys_.read(reader)) {
      const bool has_weights = find_tensors(reader, any_size).weights.has_value();
      if (has_weights && !has_keys) refuse_as_not_whole(reader);
      return false;
    }
    for (const StoredKeys::File& file : keys_.files) {
      const StoredRows& rows = rows_.emplace_back(find_tensors(file.reader, std::ssize(file.taken)));
      const bool has_slots = rows.momentum && rows.velocity && rows.counts && rows.last_touched;
      if (rows.weights && has_slots == with_slots_) continue;
      refuse_as_not_whole(file.reader);
      return false;
    }
    return true;
  }

  static void refuse_as_not_whole(const StateReader& reader) {
    reader.refuse("keys", "belongs to a hash table that is not whole");
  }

  [[nodiscard]] StoredRows find_tensors(const StateReader& reader, Index size) const {
    StoredRows rows{.weights = reader.find<T>("weights", {size, cols_})};
    if (!with_slots_) return rows;
    rows.momentum = reader.find<C>("momentum", {size, cols_});
    rows.velocity = reader.find<C>("velocity", {size, cols_});
    rows.counts = reader.find<std::int64_t>("row_counts", {size});
    rows.last_touched = reader.find<std::int64_t>("last_touched", {size});
    return rows;
  }

  /// They stay in the second-level cache. Without slots, those of the slots stay zeros.
  void allocate_pieces() {
    Index most_rows = 1;
    for (const StoredKeys::File& file : keys_.files) most_rows = std::max(most_rows, std::ssize(file.taken));
    const Index row_bytes = 3 * cols_ * size_of<C> + 2 * size_of<std::int64_t>;
    piece_rows_ = std::min(most_rows, ceil_div(level2_bytes() / 2, row_bytes));
    weights_ = Buffer<T>(piece_rows_ * cols_);
    momentum_ = Buffer<C>(piece_rows_ * cols_);
    velocity_ = Buffer<C>(piece_rows_ * cols_);
    counts_ = Buffer<std::int64_t>(piece_rows_);
    last_touched_ = Buffer<std::int64_t>(piece_rows_);
  }

  void check_counts(const Check& check) {
    for (const StoredRows& rows : rows_) {
      if (!rows.counts) continue;
      for (Index first = 0; first < rows.counts->rows(); first += piece_rows_) {
        const Index count = std::min(piece_rows_, rows.counts->rows() - first);
        rows.counts->read_rows(first, count, counts_.data());
        for (Index i = 0; i < count; ++i) check_count(check, counts_[i]);
      }
    }
  }

  void read_piece(const StoredRows& rows, Index first, Index count) {
    const auto read = [&](const auto& tensor, auto& piece) {
      if (tensor) tensor->read_rows(first, count, piece.data());
    };
    read(rows.weights, weights_);
    read(rows.momentum, momentum_);
    read(rows.velocity, velocity_);
    read(rows.counts, counts_);
    read(rows.last_touched, last_touched_);
  }

  /// From row i of the pieces.
  void write_record(Index row, Index i) {
    constexpr Index ahead = 8;
    if (row + ahead < keys_.keys.size())
      prefetch_table_row(reinterpret_cast<std::byte*>(records().at(row + ahead)), records().record_bytes());
    auto* const head = new (records().at(row))
        RecordHead{.count = counts_[i], .last_touched = last_touched_[i], .key = keys_.keys[row]};
    const TableRow<T> parts = records().parts(head);
    std::copy_n(weights_.data() + i * cols_, cols_, parts.weights);
    std::copy_n(momentum_.data() + i * cols_, cols_, parts.slots[AdamRule::momentum]);
    std::copy_n(velocity_.data() + i * cols_, cols_, parts.slots[AdamRule::velocity]);
  }

  HashEmbedding<T>& table_;
  Index cols_;
  HashEmbeddingOptions options_;
  std::int64_t step_count_ = 0;
  bool with_slots_ = false;
  StoredKeys keys_;
  std::vector<StoredRows> rows_;  // one for each file of keys_
  Buffer<std::uint64_t> index_;   // it gives the i-th key the row i

  Index piece_rows_ = 0;
  Buffer<T> weights_;
  Buffer<C> momentum_, velocity_;
  Buffer<std::int64_t> counts_, last_touched_;
};

/// Replaces the table by the stored rows that belong to `shard`, or by all.
template <class T>
void load_hash_table(HashEmbedding<T>& table, const std::optional<Shard>& shard, const StateReader& reader) {
  const auto load = std::make_shared<HashLoad<T>>(table, shard);
  if (load->prepare(reader)) reader.on_commit([load] { load->commit(); });
}

TRAINKERN_DETAIL_PRECOMPILED(void load_hash_table(HashEmbedding<float>&, const std::optional<Shard>&,
                                                  const StateReader&));

}  // namespace trainkern::detail
