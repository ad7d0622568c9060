#pragma once

#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "trainkern/checkpoint/chain/format.hpp"

namespace trainkern::detail {

/// One save_sharded of a chain.
struct Generation {
  std::int64_t number = 0, stamp = 0;

  bool operator==(const Generation&) const = default;
};

/// Names the files of one whole set, as save_sharded writes it. Ranks broadcast it as bytes.
struct Manifest {
  std::int64_t generation = 0;  ///< Each save has its own, so a new set never overwrites another.
  std::int64_t ranks = 0;
  std::int64_t stamp = 0;  ///< Tells the set's files from those of other runs.
  /// The generations that an incremental save builds on, the oldest first. Each rank's files of them form a chain.
  std::array<Generation, most_chain_links - 1> earlier = {};
  std::int64_t earlier_count = 0;
  bool incremental = false;

  bool operator==(const Manifest&) const = default;

  static bool is_in(const SafetensorsFile& file) {
    const TensorTable& tensors = file.tensors();
    for (const char* name : {"shards.generation", "shards.ranks", "shards.stamp"})
      if (!tensors.contains(name)) return false;
    if (file.is_chained()) return tensors.size() == 4 && tensors.contains("shards.earlier");
    return tensors.size() == 3;
  }

  static Manifest read(SafetensorsFile& file) {
    if (!is_in(file)) fail(file.label(), "it is not the manifest of a sharded checkpoint");
    file.verify_checksum();
    const auto number = [&](const char* name) {
      const TensorInfo& tensor = file.tensors().find(name)->second;
      if (tensor.dtype != Dtype::i64 || !tensor.shape.empty()) fail(file.label(), name, " must be one I64");
      std::int64_t value = 0;
      file.read(tensor, 0, 1, Dtype::i64, &value);
      return value;
    };
    Manifest set{
        .generation = number("shards.generation"), .ranks = number("shards.ranks"), .stamp = number("shards.stamp")};
    if (set.ranks < 1 || set.ranks > INT_MAX || set.generation < 1 || set.generation == INT64_MAX)
      fail(file.label(), "the manifest names ", set.ranks, " ranks and generation ", set.generation);
    set.incremental = file.is_chained();
    if (!set.incremental) return set;
    const TensorInfo& tensor = file.tensors().find("shards.earlier")->second;
    set.earlier_count = rows_of(tensor.shape);
    if (tensor.dtype != Dtype::i64 || tensor.shape != Shape{set.earlier_count, 2} ||
        set.earlier_count >= most_chain_links)
      fail(file.label(), "shards.earlier must be I64, with fewer than ", most_chain_links, " rows of 2");
    file.read(tensor, 0, 2 * set.earlier_count, Dtype::i64, set.earlier.data());
    return set;
  }

  static Manifest read(std::string_view function, const std::filesystem::path& path) {
    SafetensorsFile file({function, path});
    return read(file);
  }

  /// The set that `path` names, or one of generation 0 if none can be read there.
  static Manifest read_if_any(const std::filesystem::path& path) {
    try {
      return read("", path);
    } catch (const Error&) {
      return {};
    }
  }

  void write(const std::filesystem::path& path, const Metadata& metadata) const {
    OutgoingTensors tensors;
    const StateWriter writer(tensors, "shards");
    writer.write_value("generation", generation);
    writer.write_value("ranks", ranks);
    writer.write_value("stamp", stamp);
    Metadata own_keys;
    std::vector<std::int64_t> numbers;
    if (incremental) {
      for (const Manifest& link : links()) numbers.insert(numbers.end(), {link.generation, link.stamp});
      writer.write("earlier", MatrixView<const std::int64_t>(numbers.data(), earlier_count, 2));
      own_keys[version_key] = chain_version;
    }
    write_safetensors("save_sharded", path, tensors.list, metadata, {}, own_keys);
  }

  /// The generations whose files make up the set, the oldest first. Each names its own files alone.
  [[nodiscard]] std::vector<Manifest> links() const {
    std::vector<Manifest> all;
    for (std::size_t i = 0; i < static_cast<std::size_t>(earlier_count); ++i)
      all.push_back({.generation = earlier[i].number, .ranks = ranks, .stamp = earlier[i].stamp});
    all.push_back({.generation = generation, .ranks = ranks, .stamp = stamp});
    return all;
  }

  /// Makes the files of this generation the next links after those of `before`, which has room for one.
  void follow(const Manifest& before) {
    earlier = before.earlier;
    earlier[static_cast<std::size_t>(before.earlier_count)] =
        Generation{.number = before.generation, .stamp = before.stamp};
    earlier_count = before.earlier_count + 1;
  }

  /// A rank's file, for the manifest at `path`.
  [[nodiscard]] std::filesystem::path file(std::filesystem::path path, std::int64_t rank) const {
    return path += "." + std::to_string(generation) + ".rank-" + std::to_string(rank) + "-of-" + std::to_string(ranks);
  }

  /// A rank's file lies beside the manifest itself. Release 1.0 put it beside a symbolic link to the manifest.
  [[nodiscard]] std::filesystem::path find_file(std::string_view function, const std::filesystem::path& path,
                                                std::int64_t rank) const {
    const std::filesystem::path beside_manifest = file(follow_symlinks(function, path), rank);
    std::error_code ignored;
    const bool beside_link = !exists(beside_manifest, ignored) && exists(file(path, rank), ignored);
    return beside_link ? file(path, rank) : beside_manifest;
  }

  /// The metadata of a rank's file.
  [[nodiscard]] Metadata metadata_of_rank(std::int64_t rank) const {
    return {{"rank", std::to_string(rank)}, {"stamp", std::to_string(stamp)}};
  }

  /// Whether a save has put another set at `path`, and so may have removed the files of this one.
  [[nodiscard]] bool was_replaced(const std::filesystem::path& path) const {
    const Manifest now = read_if_any(path);
    return now.generation != 0 && now != *this;
  }
};

/// How often a load starts again with a set or a chain that has just replaced the one it began with.
inline constexpr int most_load_attempts = 8;

}  // namespace trainkern::detail
