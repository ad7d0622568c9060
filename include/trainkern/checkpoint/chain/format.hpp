#pragma once

// The names in a chain of files, and its head. docs/checkpoint.md has the format.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trainkern/checkpoint/reader.hpp"
#include "trainkern/checkpoint/writer.hpp"

namespace trainkern::detail {

/// It counts the first link, which is a whole checkpoint. A load holds them all open.
inline constexpr Index most_chain_links = 64;

/// The metadata "trainkern.patch.NAME" says that the tensor NAME has only the rows that have changed. Its value, with
/// these two endings, names the tensors that list the places of the written rows and of the removed ones.
inline constexpr std::string_view patch_key_prefix = "trainkern.patch.";
inline constexpr std::string_view written_ending = ".written", removed_ending = ".removed";
inline constexpr const char* stamp_key = "trainkern.stamp";

struct Link {
  std::int64_t stamp = 0;  ///< Each save has its own, so a new link never overwrites another.
  FileId id = {};

  bool operator==(const Link&) const = default;
};

/// The small file at the path of an incremental save, which names the links.
struct ChainHead {
  std::vector<Link> links;

  bool operator==(const ChainHead&) const = default;

  static bool is_in(const SafetensorsFile& file) {
    return file.is_chained() && file.tensors().size() == 1 && file.tensors().contains(tensor_name);
  }

  static ChainHead read(SafetensorsFile& file) {
    file.verify_checksum();
    const TensorInfo& tensor = file.tensors().begin()->second;
    const Index count = rows_of(tensor.shape);
    if (tensor.dtype != Dtype::i64 || tensor.shape != Shape{count, numbers_per_link} || count < 1 ||
        count > most_chain_links)
      fail(file.label(), tensor_name, " must be I64, with 1 to ", most_chain_links, " rows of ", numbers_per_link);
    ChainHead head;
    for (Index row = 0; row < count; ++row) {
      std::array<std::int64_t, numbers_per_link> numbers{};
      file.read(tensor, row * numbers_per_link, numbers_per_link, Dtype::i64, numbers.data());
      head.links.push_back({.stamp = numbers[0], .id = {.checksum = numbers[1], .bytes = numbers[2]}});
    }
    return head;
  }

  /// Returns a head without links if `path` is another kind of checkpoint, and nullopt if it cannot be read.
  static std::optional<ChainHead> read_if_any(const std::filesystem::path& path) {
    try {
      SafetensorsFile file({"", path});
      return is_in(file) ? read(file) : ChainHead();
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  void write(AtomicFile& file, std::string_view label, const Metadata& metadata) const {
    std::vector<std::int64_t> numbers;
    for (const Link& link : links) numbers.insert(numbers.end(), {link.stamp, link.id.checksum, link.id.bytes});
    OutgoingTensors tensors;
    StateWriter(tensors).write(tensor_name,
                               MatrixView<const std::int64_t>(numbers.data(), std::ssize(links), numbers_per_link));
    write_and_commit(file, label, tensors.list, metadata, {{version_key, chain_version}});
  }

  /// The file of a link, beside the head itself at `path`.
  [[nodiscard]] std::filesystem::path file(std::filesystem::path path, std::size_t number) const {
    std::array<char, stamp_digits> digits{};
    char* const end =
        std::to_chars(digits.data(), digits.data() + stamp_digits, static_cast<std::uint64_t>(links[number].stamp), 16)
            .ptr;
    std::string stamp(digits.data(), end);
    stamp.insert(0, stamp_digits - stamp.size(), '0');
    return path += std::string(link_mark) + std::to_string(number) + "-" + stamp;
  }

  /// Whether `name` has the form HEAD_NAME.link-NUMBER-STAMP.
  static bool names_a_link(std::string_view name, const std::string& head_name) {
    if (!take_number(name, head_name + std::string(link_mark))) return false;
    return name.size() == 1 + stamp_digits && name.front() == '-' &&
           name.find_first_not_of("0123456789abcdef", 1) == std::string_view::npos;
  }

  static constexpr std::string_view link_mark = ".link-";

 private:
  static constexpr const char* tensor_name = "chain.links";
  static constexpr Index numbers_per_link = 3;
  static constexpr std::size_t stamp_digits = 16;
};

}  // namespace trainkern::detail
