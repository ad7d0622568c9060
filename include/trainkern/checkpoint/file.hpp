#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "trainkern/checkpoint/cpu/crc32.hpp"

#if defined(_WIN32)
#include "trainkern/checkpoint/windows/atomic_file.hpp"
#else
#include "trainkern/checkpoint/posix/atomic_file.hpp"
#endif

namespace trainkern::detail {

/// Files are read and written in pieces of about this many bytes, which stay in cache for the checksum.
inline constexpr Index file_piece_bytes = 16 * crc_widest_block_bytes;

/// An open file. It keeps reading the same contents when a save renames another file over its path.
class InputFile {
 public:
  InputFile(std::string_view function, const std::filesystem::path& path)
      : label_(file_label(function, path)), file_(label_, path), at_opening_(file_.status(label_)) {
    if (!at_opening_.is_regular) fail(label_, "it is not a regular file");
  }

  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] Index size() const { return at_opening_.size; }

  void read(Index offset, Index bytes, void* out) const { file_.read(label_, offset, bytes, out); }

  [[nodiscard]] std::string text(Index offset, Index bytes) const {
    std::string text(static_cast<std::size_t>(bytes), '\0');
    read(offset, bytes, text.data());
    return text;
  }

  /// What has happened since the file was opened, going by its size and times. `touched` means that only its status
  /// has changed, as after a chmod or a rename over it.
  enum class Change { none, touched, written };
  [[nodiscard]] Change change() const {
    const FileStatus now = file_.status(label_);
    if (now.size != size() || now.written != at_opening_.written) return Change::written;
    return now.touched != at_opening_.touched ? Change::touched : Change::none;
  }

 private:
  std::string label_;
  ReadableFile file_;
  FileStatus at_opening_;
};

}  // namespace trainkern::detail
