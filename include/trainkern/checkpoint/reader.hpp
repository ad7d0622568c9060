#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/checkpoint/convert.hpp"
#include "trainkern/checkpoint/file.hpp"
#include "trainkern/checkpoint/header.hpp"
#include "trainkern/core/buffer.hpp"

namespace trainkern::detail {

/// The failure of a read from a file that had passed its checks.
class LateReadError : public Error {
 public:
  using Error::Error;
};

/// A format that people mistake for safetensors, and the bytes that its files start with.
struct OtherFormat {
  std::string_view start, what;
};

inline constexpr std::array<OtherFormat, 6> other_formats{
    {{"PK\3\4", "a zip archive, as torch.save and Keras write"},
     {"\x80\x02\x8A\x0A", "a pickle, as torch.save once wrote"},
     {"\x89HDF", "an HDF5 file"},
     {"GGUF", "a GGUF file"},
     {"\x93NUMPY", "a NumPy array"},
     {"version ", "a pointer of Git LFS, whose file has not been fetched"}}};

/// A file of tensors, or several that stand for one.
class StoredFile : public TensorFile {
 public:
  StoredFile() = default;
  StoredFile(const StoredFile&) = delete;
  StoredFile& operator=(const StoredFile&) = delete;
  virtual ~StoredFile() = default;

  /// Call it before any reading. Throws Error if the file has a checksum, and does not match it.
  virtual void verify_checksum() = 0;
  /// Reads a tensor and keeps its CRC, unless that has been done. Later readings must match it.
  virtual void record_crc(const TensorInfo& tensor) = 0;
  virtual void read_bytes(const TensorInfo& tensor, Index first, Index count, void* out) = 0;

  void read(const TensorInfo& tensor, Index first, Index count, Dtype dtype, void* out) final {
    if (dtype != tensor.dtype) return read_converted(tensor, first, count, dtype, out);
    read_bytes(tensor, first * info_of(dtype).bytes, count * info_of(dtype).bytes, out);
    if (dtype != Dtype::boolean) return;
    auto* const bytes = static_cast<std::uint8_t*>(out);
    const auto to_bool = [](std::uint8_t byte) { return std::min(byte, std::uint8_t{1}); };
    std::transform(bytes, bytes + count, bytes, to_bool);  // a C++ bool may hold only 0 or 1
  }
};

/// An open safetensors file that keeps the format's rules. Data stays on disk until it is asked for.
///
/// A load reads a tensor twice: to check it, and then into place. Each reading of a whole tensor must match the CRC of
/// the first, so a file that is rewritten meanwhile is always noticed.
class SafetensorsFile final : public StoredFile {
 public:
  /// Reads the header alone. Throws Error if the file breaks a rule or is of a later version.
  explicit SafetensorsFile(InputFile file) : file_(std::move(file)) {
    const std::string text = read_header_text();
    data_begin_ = header_length_bytes + std::ssize(text);
    header_ = parse_header(label(), text, file_.size() - data_begin_);
    header_crc_.add(text.data(), std::ssize(text));
    for (auto& entry : header_.tensors) entry.second.file = this;
    readings_.resize(header_.tensors.size());

    has_checksum_ = header_.metadata.contains(checksum_key);
    const auto version = header_.metadata.find(version_key);
    if (version == header_.metadata.end()) return;
    is_chained_ = version->second == chain_version;
    if (version->second != format_version && !is_chained_)
      fail(label(), "the file has format version ", version->second, ", but this release reads version ",
           format_version);
    if (!has_checksum_) fail(label(), "the file is damaged: its checksum is missing");
  }

  [[nodiscard]] const TensorTable& tensors() const { return header_.tensors; }
  [[nodiscard]] const std::string& label() const { return file_.label(); }
  [[nodiscard]] Index bytes() const { return file_.size(); }
  /// Whether it is the head of a chain or one of its later links, and so no checkpoint by itself.
  [[nodiscard]] bool is_chained() const { return is_chained_; }
  /// Absent without a checksum.
  [[nodiscard]] std::optional<FileId> id() const {
    return has_checksum_ ? std::optional(FileId::of(header_.metadata.at(checksum_key), bytes())) : std::nullopt;
  }

  [[nodiscard]] const Metadata& all_metadata() const { return header_.metadata; }
  /// Without the library's own keys.
  [[nodiscard]] Metadata metadata() const {
    Metadata metadata = header_.metadata;
    std::erase_if(metadata, [](const auto& entry) { return entry.first.starts_with(own_key_prefix); });
    return metadata;
  }

  void verify_checksum() override {
    if (!has_checksum_) return;
    const std::string actual = file_checksum(header_, [&](const TensorInfo& tensor) { return first_crc(tensor); });
    const std::string& expected = header_.metadata.at(checksum_key);
    if (actual != expected)
      fail(label(), "the file is damaged: its checksum is ", actual, ", but was ", expected, " when it was saved");
  }

  void record_crc(const TensorInfo& tensor) override { first_crc(tensor); }

  void read_bytes(const TensorInfo& tensor, Index first, Index count, void* out) override {
    Reading& reading = readings_[tensor.number];
    const bool starts_over = first == 0 && count > 0;
    if (starts_over) {
      if (reading.bytes_done > 0) read_out_of_order_ = true;
      reading = Reading{.expected = reading.expected};
    }
    const bool in_order = first == reading.bytes_done;
    for (Index done = 0; done < count; done += file_piece_bytes) {
      void* const piece = static_cast<std::byte*>(out) + done;
      const Index size = std::min(file_piece_bytes, count - done);
      read_checked(data_begin_ + tensor.begin + first + done, size, piece);
      if (in_order && reading.expected) reading.running.add(piece, size);
    }
    if (!in_order) {
      read_out_of_order_ = true;
      return;
    }
    reading.bytes_done += count;
    if (count == 0 || reading.bytes_done < tensor.end - tensor.begin) return;
    reading.bytes_done = 0;
    if (reading.expected && reading.running != *reading.expected) fail_as_changed();
  }

  /// Throws Error if the file is no longer as it was first read. It allocates nothing.
  ///
  /// File times are coarse: a small file may be written, checked and written again within one tick. So a small file is
  /// always read again, and a larger one only if its times have changed.
  void check_unchanged() {
    constexpr Index small_file = Index{16} << 20;
    const InputFile::Change change = file_.change();
    if (change == InputFile::Change::none && file_.size() > small_file) return;
    // Only a checksum shows that what was first read came from one state of the file.
    if (change == InputFile::Change::written && !has_checksum_) fail_as_changed();
    if (crc_of(header_length_bytes, data_begin_ - header_length_bytes) != header_crc_) fail_as_changed();
    for (const auto& [name, tensor] : header_.tensors) {
      const std::optional<Crc32>& expected = readings_[tensor.number].expected;
      if (expected && crc_of(data_begin_ + tensor.begin, tensor.end - tensor.begin) != *expected) fail_as_changed();
    }
  }

  /// Whether a module has read parts of tensors in its own order, which no CRC has covered.
  [[nodiscard]] bool has_unverified_reads() const {
    const auto unfinished = [](const Reading& reading) { return reading.bytes_done > 0; };
    return read_out_of_order_ || std::any_of(readings_.begin(), readings_.end(), unfinished);
  }

 private:
  /// One tensor's CRC at its first reading, and how far the present one has come.
  struct Reading {
    std::optional<Crc32> expected = {};
    Crc32 running = {};
    Index bytes_done = 0;
  };

  Crc32 first_crc(const TensorInfo& tensor) {
    std::optional<Crc32>& expected = readings_[tensor.number].expected;
    if (!expected) expected = crc_of(data_begin_ + tensor.begin, tensor.end - tensor.begin);
    return *expected;
  }

  [[noreturn]] void fail_as_changed() const {
    throw LateReadError(message_of(label(), {"the file changed while it was being read"}));
  }

  void read_checked(Index offset, Index bytes, void* out) const {
    try {
      file_.read(offset, bytes, out);
    } catch (const Error& error) {
      throw LateReadError(error.what());
    }
  }

  /// The piece is allocated at the first call, which comes before any commit.
  Crc32 crc_of(Index offset, Index bytes) {
    piece_.resize_for_overwrite(std::min(file_piece_bytes, file_.size()));
    Crc32 crc;
    for (Index done = 0; done < bytes; done += piece_.size()) {
      const Index size = std::min(piece_.size(), bytes - done);
      read_checked(offset + done, size, piece_.data());
      crc.add(piece_.data(), size);
    }
    return crc;
  }

  [[nodiscard]] std::string read_header_text() const {
    if (file_.size() < header_length_bytes)
      fail(label(), "it is cut short, or not a safetensors file: it has ", file_.size(), " bytes");
    std::array<char, header_length_bytes> start{};
    file_.read(0, header_length_bytes, start.data());
    const auto length = std::bit_cast<std::uint64_t>(start);
    if (length > std::uint64_t{max_header_bytes}) {
      for (const OtherFormat& format : other_formats) {
        if (std::string_view(start.data(), start.size()).starts_with(format.start))
          fail(label(), "it is ", format.what, ", and not a safetensors file");
      }
      fail(label(), "it is not a safetensors file: its header would take ", length, " bytes, but the limit is ",
           max_header_bytes);
    }
    const auto bytes = static_cast<Index>(length);
    if (bytes > file_.size() - header_length_bytes)
      fail(label(), "the file is cut short: it ends inside its header of ", bytes, " bytes");
    return file_.text(header_length_bytes, bytes);
  }

  InputFile file_;
  Header header_;
  Index data_begin_ = 0;
  Crc32 header_crc_;
  std::vector<Reading> readings_;  // by the tensors' numbers
  bool has_checksum_ = false, is_chained_ = false, read_out_of_order_ = false;
  Buffer<std::byte> piece_;
};

/// Every tensor that is read from a file comes from one of these.
inline StoredFile& file_of(const TensorInfo& tensor) { return static_cast<StoredFile&>(*tensor.file); }

}  // namespace trainkern::detail
