#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "trainkern/checkpoint/cpu/crc32.hpp"

namespace trainkern::detail {

static_assert(sizeof(off_t) >= sizeof(Index), "checkpoints need 64-bit file offsets");

/// Files are read and written in pieces of about this many bytes, which stay in cache for the checksum.
inline constexpr Index file_piece_bytes = 16 * crc_widest_block_bytes;

inline std::string file_label(std::string_view function, const std::filesystem::path& path) {
  return std::string(function).append(": ").append(path.string());
}

[[noreturn]] inline void fail_with_errno(std::string_view label, std::string_view action) {
  const std::string reason = std::generic_category().message(errno);
  fail(label, "cannot ", action, ": ", reason);
}

class Descriptor {
 public:
  explicit Descriptor(int descriptor = -1) : descriptor_(descriptor) {}
  Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor() { reset(); }

  /// Returns whether the old one closed without an error.
  bool reset(int descriptor = -1) {
    const int old = std::exchange(descriptor_, descriptor);
    return old < 0 || ::close(old) == 0;
  }

  [[nodiscard]] int get() const { return descriptor_; }

 private:
  int descriptor_;
};

/// Calls transfer(done, count), a pread or pwrite, until `bytes` have gone through.
template <class Transfer>
void transfer_all(std::string_view label, std::string_view action, Index bytes, Transfer transfer) {
  constexpr Index most_at_once = Index{1} << 30;  // some systems refuse 2 GiB
  for (Index done = 0; done < bytes;) {
    const auto count = transfer(done, static_cast<std::size_t>(std::min(bytes - done, most_at_once)));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno(label, action);
    if (count == 0) fail(label, "cannot ", action, ": it ends early");
    done += count;
  }
}

/// The path that `open` would end at: a symbolic link is followed, even if its target is not there yet.
inline std::filesystem::path behind_links(std::string_view label, std::filesystem::path path) {
  constexpr int most_links = 40;  // as in Linux
  for (int links = 0; links <= most_links; ++links) {
    std::error_code no_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, no_link);
    if (no_link) return path;
    path = path.parent_path() / target;
  }
  fail(label, "cannot follow the link: ", std::generic_category().message(ELOOP));
}

inline std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

inline bool same_file(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/// A file that stays the same one when a save renames another over it.
class InputFile {
 public:
  /// O_NONBLOCK keeps a pipe without a writer from blocking before it can be refused.
  InputFile(std::string_view function, const std::filesystem::path& path)
      : label_(file_label(function, path)), file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (file_.get() < 0) fail_with_errno(label_, "open the file");
    at_opening_ = status();
    if (!S_ISREG(at_opening_.st_mode)) fail(label_, "it is not a regular file");
  }

  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] Index size() const { return at_opening_.st_size; }

  void read(Index offset, Index bytes, void* out) const {
    transfer_all(label_, "read the file", bytes, [&](Index done, std::size_t count) {
      return ::pread(file_.get(), static_cast<char*>(out) + done, count, offset + done);
    });
  }

  [[nodiscard]] std::string text(Index offset, Index bytes) const {
    std::string text(static_cast<std::size_t>(bytes), '\0');
    read(offset, bytes, text.data());
    return text;
  }

  /// What the file's size and times say has happened since it was opened. A rename over it, or a chmod, only touches
  /// it.
  enum class Change { none, touched, written };
  [[nodiscard]] Change change() const {
    const struct stat now = status();
    if (now.st_size != size() || times_of(now).written != times_of(at_opening_).written) return Change::written;
    return times_of(now).touched != times_of(at_opening_).touched ? Change::touched : Change::none;
  }

 private:
  struct Times {
    std::pair<std::int64_t, std::int64_t> written, touched;  // seconds and nanoseconds
  };

  static Times times_of(const struct stat& status) {
#if defined(__APPLE__)
    const timespec &written = status.st_mtimespec, &touched = status.st_ctimespec;
#else
    const timespec &written = status.st_mtim, &touched = status.st_ctim;
#endif
    return {.written = {written.tv_sec, written.tv_nsec}, .touched = {touched.tv_sec, touched.tv_nsec}};
  }

  [[nodiscard]] struct stat status() const {
    struct stat status {};
    if (::fstat(file_.get(), &status) != 0) fail_with_errno(label_, "open the file");
    return status;
  }

  std::string label_;
  Descriptor file_;
  struct stat at_opening_ {};
};

}  // namespace trainkern::detail
