#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trainkern/checkpoint/file.hpp"
#include "trainkern/checkpoint/header.hpp"
#include "trainkern/core/buffer.hpp"
#include "trainkern/module/state/outgoing.hpp"

namespace trainkern::detail {

/// Gives each tensor its place, and returns them in that order. Wider types come first, which aligns every tensor
/// without a gap.
inline std::vector<const OutgoingTensor*> lay_out(std::string_view label, const std::vector<OutgoingTensor>& tensors,
                                                  TensorTable& places) {
  std::vector<const OutgoingTensor*> order;
  Index end = 0;
  for (const Index width : {8, 4, 2, 1, 0}) {  // 0 is for types of less than a byte
    for (const OutgoingTensor& tensor : tensors) {
      const auto& [name, dtype, shape, unit_bytes, fill] = tensor;
      if (info_of(dtype).bytes != width) continue;
      if (name == metadata_key) fail(label, "the name ", name, " is reserved");
      if (shape.size() > max_rank) fail(label, name, " has over ", max_rank, " sizes");
      const Index begin = end;
      end += byte_size(label, name, dtype, shape);
      const TensorInfo place{.dtype = dtype, .shape = shape, .begin = begin, .end = end, .number = order.size()};
      if (!places.try_emplace(name, place).second) fail(label, "two tensors have the name ", name);
      order.push_back(&tensor);
    }
  }
  return order;
}

/// Writes tensors one after the other, through one piece of memory that small ones share.
class DataWriter {
 public:
  DataWriter(AtomicFile& file, Index offset) : file_(file), offset_(offset) {}

  Crc32 append(const OutgoingTensor& tensor, Index bytes) {
    Crc32 crc;
    if (bytes == 0) return crc;
    const Index units = bytes / tensor.unit_bytes;
    const Index units_at_once = ceil_div(file_piece_bytes, tensor.unit_bytes);
    for (Index first = 0; first < units; first += units_at_once) {
      const Index count = std::min(units_at_once, units - first);
      std::byte* const room = take_room(count * tensor.unit_bytes);
      tensor.fill(first, count, room);
      crc.add(room, count * tensor.unit_bytes);
    }
    return crc;
  }

  void flush() {
    file_.write(offset_, used_, piece_.data());
    offset_ += used_;
    used_ = 0;
  }

  /// Where the data that has been flushed ends.
  [[nodiscard]] Index offset() const { return offset_; }

 private:
  std::byte* take_room(Index bytes) {
    if (used_ + bytes > piece_.size()) flush();
    if (bytes > piece_.size()) piece_.resize_for_overwrite(std::max(bytes, file_piece_bytes));
    std::byte* const room = piece_.data() + used_;
    used_ += bytes;
    return room;
  }

  AtomicFile& file_;
  Index offset_, used_ = 0;
  Buffer<std::byte> piece_;
};

inline void check_metadata(std::string_view label, const Metadata& metadata) {
  for (const auto& entry : metadata) {
    if (entry.first.starts_with(own_key_prefix))
      fail(label, "the metadata key ", entry.first, " is reserved, as are all that start with ", own_key_prefix);
  }
}

/// Streams tensors into a safetensors file, with a checksum, and with the usual version unless `own_keys` has one.
template <class = void>  // so that it can be compiled once for many programs
FileId write_and_commit(AtomicFile& file, std::string_view label, const std::vector<OutgoingTensor>& tensors,
                        const Metadata& metadata, const Metadata& own_keys) {
  check_metadata(label, metadata);
  Header header{.metadata = metadata, .tensors = {}};
  const std::vector<const OutgoingTensor*> order = lay_out(label, tensors, header.tensors);
  header.metadata.insert(own_keys.begin(), own_keys.end());
  header.metadata.try_emplace(version_key, format_version);
  header.metadata[checksum_key] = Crc32().hex();  // holds the place of the real one
  const Index header_bytes = std::ssize(format_header(label, header));

  DataWriter data(file, header_length_bytes + header_bytes);
  std::vector<Crc32> crcs;
  crcs.reserve(order.size());
  for (const OutgoingTensor* tensor : order)
    crcs.push_back(data.append(*tensor, byte_size(label, tensor->name, tensor->dtype, tensor->shape)));
  data.flush();

  header.metadata[checksum_key] = file_checksum(header, [&](const TensorInfo& tensor) { return crcs[tensor.number]; });
  file.write(0, header_length_bytes, &header_bytes);
  file.write(header_length_bytes, header_bytes, format_header(label, header).data());
  const FileId id = FileId::of(header.metadata[checksum_key], data.offset());
  file.commit();
  return id;
}

/// The path keeps its earlier file until the new one is whole and on disk.
inline FileId write_safetensors(std::string_view function, const std::filesystem::path& path,
                                const std::vector<OutgoingTensor>& tensors, const Metadata& metadata = {},
                                const std::optional<FileAccess>& access = {}, const Metadata& own_keys = {}) {
  AtomicFile file(function, path, access);
  return write_and_commit(file, file_label(function, path), tensors, metadata, own_keys);
}

}  // namespace trainkern::detail
