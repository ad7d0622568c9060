#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/checkpoint/checksum.hpp"
#include "trainkern/checkpoint/file.hpp"
#include "trainkern/checkpoint/header.hpp"
#include "trainkern/core/buffer.hpp"
#include "trainkern/module/state/outgoing.hpp"

namespace trainkern::detail {

/// Gives each tensor its place. Wider types come first, which aligns every tensor without a gap.
inline TensorTable lay_out(std::string_view label, const std::vector<OutgoingTensor>& tensors) {
  TensorTable table;
  Index end = 0;
  for (const Index width : {8, 4, 2, 1}) {
    for (const auto& [name, dtype, shape, fill] : tensors) {
      if (info_of(dtype).bytes != width) continue;
      if (name == metadata_key) fail(label, "the name ", name, " is reserved");
      const Index begin = end;
      end += byte_size(label, name, dtype, shape);
      const TensorInfo place{.dtype = dtype, .shape = shape, .begin = begin, .end = end};
      if (!table.try_emplace(name, place).second) fail(label, "two tensors have the name ", name);
    }
  }
  return table;
}

/// Streams tensors into a safetensors file, with a version and a checksum. The path keeps its earlier file
/// until the new one is whole and on disk.
inline void write_safetensors(std::string_view function, const std::filesystem::path& path,
                              const std::vector<OutgoingTensor>& tensors, Metadata metadata = {}) {
  const std::string label = file_label(function, path);
  for (const auto& entry : metadata) {
    if (entry.first.starts_with(own_key_prefix))
      fail(label, "the metadata key ", entry.first, " is reserved, as are all that start with ", own_key_prefix);
  }
  Header header{std::move(metadata), lay_out(label, tensors)};
  header.metadata[version_key] = format_version;
  header.metadata[checksum_key] = Crc32().hex();  // holds the place of the real one
  const Index header_bytes = std::ssize(format_header(label, header));

  AtomicFile file(function, path);
  std::map<std::string_view, Crc32> crcs;
  Buffer<std::byte> piece;
  for (const OutgoingTensor& tensor : tensors) {
    const TensorInfo& place = header.tensors.at(tensor.name);
    if (place.begin == place.end) continue;
    const Index rows = rows_of(tensor.shape), row_bytes = (place.end - place.begin) / rows;
    const Index step = ceil_div(file_piece_bytes, row_bytes);
    for (Index first = 0; first < rows; first += step) {
      const Index count = std::min(step, rows - first);
      piece.resize_for_overwrite(count * row_bytes);
      tensor.fill(first, count, piece.data());
      crcs[tensor.name].add(piece.data(), piece.size());
      file.write(header_length_bytes + header_bytes + place.begin + first * row_bytes, piece.size(), piece.data());
    }
  }

  header.metadata[checksum_key] = file_checksum(header, [&](const auto& name, const auto&) { return crcs[name]; });
  file.write(0, header_length_bytes, &header_bytes);
  file.write(header_length_bytes, header_bytes, format_header(label, header).data());
  file.commit();
}

}  // namespace trainkern::detail
