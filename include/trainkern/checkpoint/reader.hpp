#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <type_traits>

#include "trainkern/checkpoint/checksum.hpp"
#include "trainkern/checkpoint/file.hpp"
#include "trainkern/checkpoint/header.hpp"
#include "trainkern/core/buffer.hpp"
#include "trainkern/module/state/restore.hpp"

namespace trainkern::detail {

/// Rounds once, to nearest even.
template <Real To, Real From>
To convert_real(From value) {
  if constexpr (std::is_same_v<From, double> && SixteenBit<To>) {
    // On the way through float an inexact value is kept odd, so that it cannot pass for a tie.
    auto narrow = static_cast<float>(value);
    const double error = value - static_cast<double>(narrow);
    if (std::isfinite(error) && error != 0 && std::bit_cast<std::uint32_t>(narrow) % 2 == 0)
      narrow = std::nextafter(narrow, error > 0 ? HUGE_VALF : -HUGE_VALF);
    return static_cast<To>(narrow);
  } else {
    return static_cast<To>(static_cast<Compute<From>>(value));
  }
}

/// An open safetensors file that keeps the format's rules. Data stays on disk until it is asked for.
class SafetensorsFile final : public TensorSource {
 public:
  enum class Verify : std::uint8_t { all, header };

  /// Throws Error if the file breaks a rule, is of a later version, or does not match a checksum that it has.
  SafetensorsFile(std::string_view function, const std::filesystem::path& path, Verify verify = Verify::all)
      : file_(function, path) {
    const std::string text = read_header_text();
    data_begin_ = header_length_bytes + std::ssize(text);
    header_ = parse_header(file_.label(), text, file_.size() - data_begin_);

    const auto version = header_.metadata.find(version_key), checksum = header_.metadata.find(checksum_key);
    const auto none = header_.metadata.end();
    if (version != none && version->second != format_version) {
      fail(file_.label(), "the file has format version ", version->second, ", but this release reads version ",
           format_version);
    }
    if (version != none && checksum == none) fail(file_.label(), "the file is damaged: its checksum is missing");
    if (checksum != none && verify == Verify::all) check_sum(checksum->second);
  }

  [[nodiscard]] const TensorTable& tensors() const override { return header_.tensors; }
  [[nodiscard]] std::string label() const override { return file_.label(); }

  /// Without the library's own keys.
  [[nodiscard]] Metadata metadata() const {
    Metadata metadata = header_.metadata;
    std::erase_if(metadata, [](const auto& entry) { return entry.first.starts_with(own_key_prefix); });
    return metadata;
  }

  void read(const TensorInfo& tensor, Index first, Index count, Dtype dtype, void* out) const override {
    const Index width = info_of(tensor.dtype).bytes, offset = data_begin_ + tensor.begin + first * width;
    if (dtype != tensor.dtype) {
      with_real_type(tensor.dtype, [&]<class From>(From) {
        with_real_type(dtype, [&]<class To>(To) { read_converted<From>(offset, count, static_cast<To*>(out)); });
      });
      return;
    }
    file_.read(offset, count * width, out);
    if (dtype == Dtype::boolean) {  // a C++ bool may hold only 0 or 1
      auto* const bytes = static_cast<std::uint8_t*>(out);
      std::replace_if(
          bytes, bytes + count, [](std::uint8_t byte) { return byte > 1; }, std::uint8_t{1});
    }
  }

 private:
  [[nodiscard]] std::string read_header_text() const {
    if (file_.size() < header_length_bytes)
      fail(file_.label(), "it is cut short, or not a safetensors file: it has ", file_.size(), " bytes");
    std::array<char, header_length_bytes> start{};
    file_.read(0, header_length_bytes, start.data());
    const auto length = std::bit_cast<std::uint64_t>(start);
    if (length > std::uint64_t{max_header_bytes}) {
      if (std::string_view(start.data(), start.size()).starts_with("PK\3\4"))
        fail(file_.label(), "it is a zip archive, as torch.save writes, and not a safetensors file");
      fail(file_.label(), "it is not a safetensors file: its header would take ", length, " bytes, but the limit is ",
           max_header_bytes);
    }
    const auto bytes = static_cast<Index>(length);
    if (bytes > file_.size() - header_length_bytes)
      fail(file_.label(), "the file is cut short: it ends inside its header of ", bytes, " bytes");
    std::string text(length, '\0');
    file_.read(header_length_bytes, bytes, text.data());
    return text;
  }

  void check_sum(const std::string& expected) const {
    Buffer<std::byte> piece;
    const std::string actual = file_checksum(header_, [&](const std::string&, const TensorInfo& tensor) {
      Crc32 crc;
      for (Index offset = tensor.begin; offset < tensor.end; offset += piece.size()) {
        piece.resize_for_overwrite(std::min(file_piece_bytes, tensor.end - offset));
        file_.read(data_begin_ + offset, piece.size(), piece.data());
        crc.add(piece.data(), piece.size());
      }
      return crc;
    });
    if (actual != expected) {
      fail(file_.label(), "the file is damaged: its checksum is ", actual, ", but was ", expected,
           " when it was saved");
    }
  }

  /// The piece lies on the stack, since a load that has begun to write must not fail for want of memory.
  template <class From, class To>
  void read_converted(Index offset, Index count, To* out) const {
    std::array<From, 4096> piece{};
    for (Index done = 0; done < count; done += std::ssize(piece)) {
      const Index size = std::min(std::ssize(piece), count - done);
      file_.read(offset + done * size_of<From>, size * size_of<From>, piece.data());
      std::transform(piece.begin(), piece.begin() + size, out + done, convert_real<To, From>);
    }
  }

  InputFile file_;
  Header header_;
  Index data_begin_ = 0;
};

}  // namespace trainkern::detail
