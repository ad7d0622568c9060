#pragma once

// A HashEmbedding in a checkpoint. Both ways it goes in pieces, so there is never a second copy of the table.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "trainkern/module/state/settings.hpp"
#include "trainkern/sparse/hash_embedding.hpp"

namespace trainkern::detail {

template <class T>
void save_hash_table(const HashEmbedding<T>& table, const StateWriter& writer) {
  write_options<AdamRule>(writer.under("options"), adam_options_of(table.options()));
  write_setting(writer, "options.initial_range", table.options().initial_range);
  write_setting(writer, "step_count", table.step_count());

  // part_of(row) gives one row's elements of a tensor.
  const auto write = [&]<class U>(const char* name, const Shape& shape, U /*element*/, auto part_of) {
    const Index width = row_size_of(shape);
    auto fill = [&table, part_of, width, row = Index{0}](Index /*first*/, Index count, U* out) mutable {
      for (Index i = 0; i < count; ++i, ++row) {
        while (!table.has_row(row)) ++row;
        std::copy_n(part_of(row).data(), width, out + i * width);
      }
    };
    writer.write_rows<U>(name, shape, fill);
  };
  const Shape numbers{table.size()}, vectors{table.size(), table.cols()};
  write("keys", numbers, std::int64_t{}, [&table](Index row) { return std::array{table.key(row)}; });
  write("weights", vectors, T{}, [&table](Index row) { return table.weights(row); });
  write("momentum", vectors, Compute<T>{}, [&table](Index row) { return table.momentum(row); });
  write("velocity", vectors, Compute<T>{}, [&table](Index row) { return table.velocity(row); });
  write("row_counts", numbers, std::int64_t{}, [&table](Index row) { return std::array{table.row_count(row)}; });
  write("last_touched", numbers, std::int64_t{}, [&table](Index row) { return std::array{table.last_touched(row)}; });
}

TRAINKERN_DETAIL_PRECOMPILED(void save_hash_table(const HashEmbedding<float>&, const StateWriter&));

/// Closes up the rows, `width` values each, whose keys keep(key) takes, and drops the others.
template <class U, class Keep>
void keep_rows(std::vector<U>& values, Index width, const std::vector<std::int64_t>& keys, const Keep& keep) {
  auto from = values.begin(), to = values.begin();
  for (const std::int64_t key : keys) {
    if (keep(key)) {
      if (to != from) std::copy_n(from, width, to);
      to += width;
    }
    from += width;
  }
  values.erase(to, values.end());
}

/// The rows that one file holds.
template <class T>
struct StoredHashRows {
  enum class Parts { keys_and_counts, all };

  /// Nothing, with the faults noted, unless all its tensors fit.
  static std::optional<StoredHashRows> find(const StateReader& reader, Index cols) {
    const auto keys = reader.find<std::int64_t>("keys", {any_size});
    const Index size = keys ? keys->rows() : any_size;
    const auto weights = reader.find<T>("weights", {size, cols});
    const auto momentum = reader.find<Compute<T>>("momentum", {size, cols});
    const auto velocity = reader.find<Compute<T>>("velocity", {size, cols});
    const auto counts = reader.find<std::int64_t>("row_counts", {size});
    const auto last_touched = reader.find<std::int64_t>("last_touched", {size});
    if (keys && weights && momentum && velocity && counts && last_touched) {
      return StoredHashRows{.keys = *keys,
                            .counts = *counts,
                            .last_touched = *last_touched,
                            .weights = *weights,
                            .momentum = *momentum,
                            .velocity = *velocity,
                            .cols = cols};
    }
    if (keys || weights) reader.refuse("keys", "belongs to a hash table that is not whole");
    return std::nullopt;
  }

  /// Calls visit(rows) for piece after piece of the rows whose keys keep(key) takes.
  template <class Keep, class Visit>
  void for_each_piece(Parts parts, const Keep& keep, const Visit& visit) const {
    const Index piece = 1 + (Index{1} << 18) / (cols + 8);
    HashRows<T> rows;
    std::vector<std::int64_t> all_keys;
    for (Index first = 0; first < keys.rows(); first += piece) {
      const Index count = std::min(piece, keys.rows() - first);
      all_keys.resize(static_cast<std::size_t>(count));
      keys.read_rows(first, count, all_keys.data());
      const auto read = [&](const auto& tensor, Index width, auto& values) {
        values.resize(static_cast<std::size_t>(count * width));
        tensor.read_rows(first, count, values.data());
        keep_rows(values, width, all_keys, keep);
      };
      read(keys, 1, rows.keys);
      read(counts, 1, rows.counts);
      if (parts == Parts::all) {
        read(last_touched, 1, rows.last_touched);
        read(weights, cols, rows.weights);
        read(momentum, cols, rows.momentum);
        read(velocity, cols, rows.velocity);
      }
      visit(rows);
    }
  }

  StoredTensor<std::int64_t> keys, counts, last_touched;
  StoredTensor<T> weights;
  StoredTensor<Compute<T>> momentum, velocity;
  Index cols;
};

/// Checks the keys and counts of the rows to be loaded, and returns their number.
template <class T, class Keep>
Index count_stored_keys(const Check& check, const std::vector<StoredHashRows<T>>& parts, const Keep& keep) {
  std::vector<std::int64_t> keys;
  for (const StoredHashRows<T>& part : parts) {
    part.for_each_piece(StoredHashRows<T>::Parts::keys_and_counts, keep, [&](const HashRows<T>& rows) {
      check_counts(check, rows.counts);
      keys.insert(keys.end(), rows.keys.begin(), rows.keys.end());
    });
  }
  Workspace scratch;
  check_distinct(check, keys, scratch);
  return static_cast<Index>(keys.size());
}

/// Replaces the table by those rows of `files` whose keys keep(key) takes. The first file gives the settings,
/// all but max_rows, and commits the change.
template <class T, class Keep>
void load_hash_table(HashEmbedding<T>& table, const std::vector<StateReader>& files, Keep keep) {
  const StateReader& reader = files.front();
  const AdamOptions adam = read_options<AdamRule>(reader.under("options"), adam_options_of(table.options()));
  HashEmbeddingOptions options = with_adam_options(table.options(), adam);
  options.seed = adam.rounding_seed;
  read_setting(reader, "options.initial_range", options.initial_range);
  std::int64_t step_count = table.step_count();
  read_setting(reader, "step_count", step_count);

  std::vector<StoredHashRows<T>> parts;
  for (const StateReader& file : files) {
    if (const auto part = StoredHashRows<T>::find(file, table.cols())) parts.push_back(*part);
  }
  if (parts.size() < files.size()) return;
  const bool good = passes(reader, "", [&](const Check& check) {
    checked(check, options);
    checked_step_count(check, step_count);
    table.reserve(count_stored_keys(check, parts, keep));
  });
  if (!good) return;
  reader.on_commit([&table, options, step_count, parts, keep] {
    table.clear();
    table.set_options(options);
    table.set_step_count(step_count);
    for (const StoredHashRows<T>& part : parts)
      part.for_each_piece(StoredHashRows<T>::Parts::all, keep,
                          [&](const HashRows<T>& rows) { table.import_rows(rows); });
  });
}

}  // namespace trainkern::detail
