#pragma once

// A HashEmbedding in a checkpoint. Both ways it goes in pieces, so there is never a second copy of the table.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "trainkern/optim/options_state.hpp"
#include "trainkern/sparse/hash_embedding.hpp"

namespace trainkern::detail {

template <class T>
void save_hash_table(const HashEmbedding<T>& table, const StateWriter& writer) {
  write_adam_options(writer.under("options"), adam_options_of(table.options()));
  writer.write_value("options.initial_range", table.options().initial_range);
  writer.write_value("step_count", table.step_count());

  // copy(row, out) writes one row's part of a tensor and returns its end.
  const auto write = [&]<class U>(const char* name, Shape shape, U /*element*/, auto copy) {
    writer.write_rows<U>(name, std::move(shape), [&table, copy, row = Index{0}](Index, Index count, U* out) mutable {
      for (; count > 0; --count, ++row) {
        while (!table.has_row(row)) ++row;
        out = copy(row, out);
      }
    });
  };
  const auto write_numbers = [&](const char* name, std::int64_t (HashEmbedding<T>::*number)(Index) const) {
    write(name, {table.size()}, std::int64_t{}, [&table, number](Index row, std::int64_t* out) {
      *out = (table.*number)(row);
      return out + 1;
    });
  };
  const auto write_vectors = [&]<class U>(const char* name,
                                          VectorView<const U> (HashEmbedding<T>::*vector)(Index) const) {
    write(name, {table.size(), table.cols()}, U{},
          [&table, vector](Index row, U* out) { return std::copy_n((table.*vector)(row).data(), table.cols(), out); });
  };
  write_numbers("keys", &HashEmbedding<T>::key);
  write_vectors.template operator()<T>("weights", &HashEmbedding<T>::weights);
  write_vectors("momentum", &HashEmbedding<T>::momentum);
  write_vectors("velocity", &HashEmbedding<T>::velocity);
  write_numbers("row_counts", &HashEmbedding<T>::row_count);
  write_numbers("last_touched", &HashEmbedding<T>::last_touched);
}

/// The rows that one file holds.
template <class T>
struct StoredHashRows {
  /// Nothing, with the faults noted, unless all its tensors fit.
  static std::optional<StoredHashRows> find(const StateReader& reader, Index cols) {
    const auto keys = reader.find<std::int64_t>("keys", {any_size});
    const Index size = keys ? keys->rows() : any_size;
    const auto weights = reader.find<T>("weights", {size, cols});
    const auto momentum = reader.find<Compute<T>>("momentum", {size, cols});
    const auto velocity = reader.find<Compute<T>>("velocity", {size, cols});
    const auto counts = reader.find<std::int64_t>("row_counts", {size});
    const auto last_touched = reader.find<std::int64_t>("last_touched", {size});
    if (keys && weights && momentum && velocity && counts && last_touched)
      return StoredHashRows{*keys, *counts, *last_touched, *weights, *momentum, *velocity, cols};
    if (keys || weights) reader.refuse("keys", "belongs to a hash table that is not whole");
    return std::nullopt;
  }

  /// Calls visit(rows) for piece after piece of the rows whose keys keep(key) takes.
  template <class Keep, class Visit>
  void for_each_piece(bool with_vectors, const Keep& keep, const Visit& visit) const {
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
        auto from = values.begin(), to = values.begin();
        for (const std::int64_t key : all_keys) {
          if (keep(key)) to = to == from ? to + width : std::copy_n(from, width, to);
          from += width;
        }
        values.erase(to, values.end());
      };
      read(keys, 1, rows.keys);
      read(counts, 1, rows.counts);
      if (with_vectors) {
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
    part.for_each_piece(false, keep, [&](const HashRows<T>& rows) {
      check_counts(check, rows.counts);
      keys.insert(keys.end(), rows.keys.begin(), rows.keys.end());
    });
  }
  std::sort(keys.begin(), keys.end());
  const auto twice = std::adjacent_find(keys.begin(), keys.end());
  if (twice != keys.end()) fail(check.function, "the key ", *twice, " comes twice");
  return static_cast<Index>(keys.size());
}

/// Replaces the table by those rows of `files` whose keys keep(key) takes. The first file gives the settings,
/// all but max_rows, and commits the change.
template <class T, class Keep>
void load_hash_table(HashEmbedding<T>& table, const std::vector<StateReader>& files, Keep keep) {
  const StateReader& reader = files.front();
  const AdamOptions adam = read_adam_options(reader.under("options"), adam_options_of(table.options()));
  HashEmbeddingOptions options = with_adam_options(table.options(), adam);
  options.seed = adam.rounding_seed;
  read_now(reader, "options.initial_range", options.initial_range);
  std::int64_t step_count = table.step_count();
  read_now(reader, "step_count", step_count);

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
      part.for_each_piece(true, keep, [&](const HashRows<T>& rows) { table.import_rows(rows); });
  });
}

}  // namespace trainkern::detail
