#pragma once

// Loads a HashEmbedding from a checkpoint. Its keys and their index are prepared beside the live table. The rows then
// go in pieces into the table's own memory, so there is never a second copy of them.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/layers/embedding/stored_keys.hpp"
#include "trainkern/module/state/settings.hpp"
#include "trainkern/sparse/hash_embedding.hpp"

namespace trainkern::detail {

template <class T, class Options>
class HashLoad {
  using C = Compute<T>;
  using Rule = RuleFor<Options>;

 public:
  HashLoad(HashEmbedding<T, Options>& table, const std::optional<Shard>& shard)
      : table_(table),
        cols_(table.cols()),
        slot_cols_(Rule::kind.slot_cols(cols_)),
        options_(table.options()),
        keys_(shard) {}

  /// Does all that can fail. False, with the faults noted, if there is nothing to commit.
  bool prepare(const StateReader& reader) {
    const bool skipped = StateAccess::skips(reader, "weights", {any_size, cols_});
    const bool file_has_slots = std::any_of(training_state.begin(), training_state.end(),
                                            [&](const char* name) { return reader.contains(name); });
    with_slots_ = file_has_slots && !skipped && !StateAccess::plan(reader).omits.slots;
    const bool refused = with_slots_ && !read_settings(reader);
    if (!with_slots_ || refused) {
      for (const char* name : training_state) StateAccess::skip_all(reader, name);
    }
    if (skipped || refused) {
      for (const char* name : {"keys", "weights", shard_mark}) StateAccess::skip_all(reader, name);
      return false;
    }
    if (with_slots_ && reader.contains(Rule::kind.slot_names[0]))
      records().reserve_slots(Rule::kind, Rule::kind.most_slots);
    if (!find_rows(reader)) return false;
    allocate_pieces();
    const Buffer<std::int64_t>& keys = keys_.keys;
    index_ = Buffer<std::uint64_t>(slots_for_keys(keys.size()));
    const bool good = passes(reader, "", [&](const Check& check) {
      checked_for<C>(check, options_);
      Rule::check_options(check, rule_options_of(options_));
      checked_step_count(check, step_count_);
      check.that(
          !options_.padding_key || std::count(keys.data(), keys.data() + keys.size(), *options_.padding_key) == 0,
          "it has a row for the padding key");
      check.that(keys.size() <= options_.max_rows, "it has ", keys.size(), " keys, but max_rows is ",
                 options_.max_rows);
      check_counts(check);
      index_distinct(check, {keys.data(), keys.size()}, KeyIndex(index_.data(), index_.size()));
    });
    if (!good || !read_sightings()) return false;
    records().reserve_records(keys.size());
    return true;
  }

  /// Replaces the table's rows. If the file has changed since prepare() and a read fails, the table is left empty.
  void commit() {
    records().clear();
    table_.sightings_ = std::move(sightings_);
    table_.take_options(options_);
    table_.count_step(step_count_);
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

  /// Starts tracking which rows change from the file's. Call it after requesting the commit.
  ///
  /// A table that is joined from several files, or takes only a part of one, matches no file and is not tracked.
  void track(const StateReader& reader) const {
    if (keys_.files.size() != 1 || keys_.keys.size() != std::ssize(keys_.files.front().taken)) return;
    const TypedRecords<T>& table = table_.records_;
    const auto track_part = [&](std::string_view name) {
      StateAccess::track(reader, name, {.tracker = &table.tracker(), .records = &table});
    };
    for (const char* name : {"keys", "weights"}) track_part(name);
    if (!with_slots_) return;
    for (const char* name : {"row_counts", "last_touched"}) track_part(name);
    for (std::size_t slot = 0; slot < slots_in(reader); ++slot) track_part(Rule::kind.slot_names[slot]);
    if (with_sightings_ && !sightings_aged_)
      StateAccess::track(reader, "sightings", {.tracker = &table_.sightings_.tracker()});
  }

 private:
  /// The names that a file has only if it was saved with the slots.
  static constexpr std::array training_state{"momentum",     "velocity",   "accumulator", "row_counts",
                                             "last_touched", "step_count", "options",     "sightings"};

  /// The tensors of one file. All but the weights are absent without slots.
  struct StoredRows {
    std::optional<StoredTensor<T>> weights = {};
    std::array<std::optional<StoredTensor<C>>, max_slots> slots = {};
    std::optional<StoredTensor<std::int64_t>> counts = {}, last_touched = {};
  };

  TypedRecords<T>& records() { return table_.records_; }

  /// Reads all options but max_rows. If the file has no padding key or no admission options, the table keeps its own.
  bool read_settings(const StateReader& reader) {
    const std::string rule = read_rule_name(reader.under("options"));
    if (rule != Rule::kind.name) {
      reader.refuse("options", "are those of " + rule + ", but the table has the slots of " +
                                   std::string(Rule::kind.name) + ": load it with weights_only");
      return false;
    }
    step_count_ = table_.step_count();
    read_setting(reader, "step_count", step_count_);
    read_setting(reader, "options.rounding_seed", options_.seed);
    if constexpr (Rule::kind.has_row_counts) read_setting(reader, "options.bias_correction", options_.bias_correction);
    read_setting(reader, "options.initial_range", options_.initial_range);
    read_setting(reader, "options.padding_key", options_.padding_key);
    with_sightings_ = reader.contains("options.admit_after");
    if (with_sightings_) {
      std::int64_t bytes = options_.admission_bytes;
      read_setting(reader, "options.admit_after", options_.admit_after);
      read_setting(reader, "options.admission_bytes", bytes);
      options_.admission_bytes = bytes;
    }
    return true;
  }

  /// Merges the files' admission counts. Each key was counted on one rank, so the larger of two cells serves both.
  bool read_sightings() {
    const Index words = with_sightings_ ? Sightings::words_for(options_.admit_after, options_.admission_bytes) : 0;
    std::vector<StoredTensor<std::uint64_t>> stored;
    for (std::size_t file = 0; with_sightings_ && file < keys_.files.size(); ++file) {
      const StateReader& reader = keys_.files[file].reader;
      const auto found = reader.find<std::uint64_t>("sightings", {words});
      if (!found) {
        refuse_as_not_whole(reader);
        return false;
      }
      stored.push_back(*found);
    }
    sightings_ = Sightings(options_.admit_after, options_.admission_bytes);
    Buffer<std::uint64_t> piece(std::min(words, level2_bytes() / 2 / size_of<std::uint64_t>));
    for (const auto& tensor : stored) {
      for (Index first = 0; first < words; first += piece.size()) {
        const Index count = std::min(piece.size(), words - first);
        tensor.read_rows(first, count, piece.data());
        sightings_.merge(first, piece.data(), count);
      }
    }
    sightings_aged_ = with_sightings_ && sightings_.age_crowded_blocks();
    return true;
  }

  /// The number of slots to read: as many as the table has, or 0 if they are optional and the file has none.
  [[nodiscard]] std::size_t slots_in(const StateReader& reader) const {
    if (Rule::kind.slots_are_optional && !reader.contains(Rule::kind.slot_names[0])) return 0;
    return table_.records_.slot_count();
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
      bool has_slots = rows.counts && rows.last_touched;
      for (std::size_t slot = 0; slot < slots_in(file.reader); ++slot) has_slots = has_slots && rows.slots[slot];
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
    for (std::size_t slot = 0; slot < slots_in(reader); ++slot)
      rows.slots[slot] = reader.find<C>(Rule::kind.slot_names[slot], {size, slot_cols_});
    rows.counts = reader.find<std::int64_t>("row_counts", {size});
    rows.last_touched = reader.find<std::int64_t>("last_touched", {size});
    return rows;
  }

  /// Buffers for as many rows as stay in the second-level cache. Those of slots that the file lacks stay zeros.
  void allocate_pieces() {
    Index most_rows = 1;
    for (const StoredKeys::File& file : keys_.files) most_rows = std::max(most_rows, std::ssize(file.taken));
    const Index row_bytes = Rule::kind.elements_per_row(cols_) * size_of<C> + 2 * size_of<std::int64_t>;
    piece_rows_ = std::min(most_rows, ceil_div(level2_bytes() / 2, row_bytes));
    weights_ = Buffer<T>(piece_rows_ * cols_);
    for (std::size_t slot = 0; slot < records().slot_count(); ++slot)
      slots_[slot] = Buffer<C>(piece_rows_ * slot_cols_);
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
    for (std::size_t slot = 0; slot < max_slots; ++slot) read(rows.slots[slot], slots_[slot]);
    read(rows.counts, counts_);
    read(rows.last_touched, last_touched_);
  }

  /// Fills the table's record `row` from row i of the buffers.
  void write_record(Index row, Index i) {
    constexpr Index ahead = 8;
    if (row + ahead < keys_.keys.size())
      prefetch_table_row(reinterpret_cast<std::byte*>(records().at(row + ahead)), records().record_bytes());
    RecordHead* const head =
        records().place(row, RecordHead{.count = counts_[i], .last_touched = last_touched_[i], .key = keys_.keys[row]});
    const TableRow<T> parts = records().parts(head);
    std::copy_n(weights_.data() + i * cols_, cols_, parts.weights);
    for (std::size_t slot = 0; slot < records().slot_count(); ++slot)
      std::copy_n(slots_[slot].data() + i * slot_cols_, slot_cols_, parts.slots[slot]);
  }

  HashEmbedding<T, Options>& table_;
  Index cols_, slot_cols_;
  HashOptionsFor<Options> options_;
  Sightings sightings_{1, 0};
  std::int64_t step_count_ = 0;
  bool with_slots_ = false, with_sightings_ = false, sightings_aged_ = false;
  StoredKeys keys_;
  std::vector<StoredRows> rows_;  // one for each file of keys_
  Buffer<std::uint64_t> index_;   // it gives the i-th key the row i

  Index piece_rows_ = 0;
  Buffer<T> weights_;
  std::array<Buffer<C>, max_slots> slots_;
  Buffer<std::int64_t> counts_, last_touched_;
};

/// Replaces the table by the stored rows that belong to `shard`, or by all.
template <class T, class Options>
void load_hash_table(HashEmbedding<T, Options>& table, const std::optional<Shard>& shard, const StateReader& reader) {
  const auto load = std::make_shared<HashLoad<T, Options>>(table, shard);
  if (!load->prepare(reader)) return;
  reader.on_commit([load] { load->commit(); });
  load->track(reader);
}

TRAINKERN_DETAIL_PRECOMPILED(void load_hash_table(HashEmbedding<float>&, const std::optional<Shard>&,
                                                  const StateReader&));

}  // namespace trainkern::detail
