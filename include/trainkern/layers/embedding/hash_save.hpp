#pragma once

// Saves a HashEmbedding to a checkpoint. It goes in pieces, so there is never a second copy of the table.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "trainkern/layers/embedding/stored_keys.hpp"
#include "trainkern/module/state/settings.hpp"
#include "trainkern/sparse/hash_embedding.hpp"

namespace trainkern::detail {

/// A shard also writes its rank and the number of ranks, so that no load mistakes it for the whole table.
template <class T, class Options>
void save_hash_table(const HashEmbedding<T, Options>& table, const TypedRecords<T>& records, const Sightings& sightings,
                     const Shard& shard, const StateWriter& writer) {
  using Rule = RuleFor<Options>;
  // Writes one tensor of U, with a row for each live record. That row lies `offset` bytes into the record.
  const auto write = [&]<class U>(std::string_view name, const Shape& shape, U /*element*/, Index offset) {
    const Index width = row_size_of(shape);
    const auto part_of = [offset](const RecordHead* head) {
      return reinterpret_cast<const U*>(reinterpret_cast<const std::byte*>(head) + offset);
    };
    auto fill = [&records, part_of, width, row = Index{0}](Index /*first*/, Index count, U* out) mutable {
      constexpr Index ahead = 16;
      for (Index i = 0; i < count; ++i, ++row) {
        while (!records.live(row)) ++row;
        if (row + ahead < records.row_limit()) {
          prefetch(records.at(row + ahead));
          prefetch_table_row(part_of(records.at(row + ahead)), width);
        }
        std::copy_n(part_of(records.at(row)), width, out + i * width);
      }
    };
    writer.write_rows<U>(name, shape, fill);
    StateAccess::track_last(writer, {.tracker = &records.tracker(),
                                     .records = &records,
                                     .offset_bytes = offset,
                                     .exposed_bytes = records.weight_bytes()});
  };

  if (shard.ranks > 1) {
    const std::array<std::int64_t, 2> place{shard.rank, shard.ranks};
    writer.write_rows<std::int64_t>(shard_mark, {2}, [place](Index first, Index count, std::int64_t* out) {
      std::copy_n(place.begin() + first, count, out);
    });
  }
  const bool with_slots = !StateAccess::omissions(writer).slots;
  if (with_slots) {
    const auto& options = table.options();
    write_setting(writer, "step_count", table.step_count());
    write_rule_name(writer.under("options"), Rule::kind.name);
    write_setting(writer, "options.rounding_seed", options.seed);
    if constexpr (Rule::kind.has_row_counts) write_setting(writer, "options.bias_correction", options.bias_correction);
    write_setting(writer, "options.initial_range", options.initial_range);
    if (options.padding_key) write_setting(writer, "options.padding_key", *options.padding_key);
    if (options.admit_after > 1) {
      write_setting(writer, "options.admit_after", options.admit_after);
      write_setting<std::int64_t>(writer, "options.admission_bytes", options.admission_bytes);
      writer.write("sightings", sightings.words());
      StateAccess::track_last(
          writer,
          {.tracker = &sightings.tracker(), .array = sightings.words().data(), .stride_bytes = size_of<std::uint64_t>});
    }
  }
  const Shape one_per_key{table.size()};
  write("keys", one_per_key, std::int64_t{}, offsetof(RecordHead, key));
  write("weights", {table.size(), table.cols()}, T{}, size_of<RecordHead>);
  if (!with_slots) return;
  for (std::size_t which = 0; which < records.slot_count(); ++which)
    write(Rule::kind.slot_names[which], {table.size(), records.slot_cols()}, Compute<T>{}, records.slot_offset(which));
  write("row_counts", one_per_key, std::int64_t{}, offsetof(RecordHead, count));
  write("last_touched", one_per_key, std::int64_t{}, offsetof(RecordHead, last_touched));
}

TRAINKERN_DETAIL_PRECOMPILED(void save_hash_table(const HashEmbedding<float>&, const TypedRecords<float>&,
                                                  const Sightings&, const Shard&, const StateWriter&));

}  // namespace trainkern::detail
