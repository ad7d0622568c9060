#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "trainkern/core/types.hpp"

namespace trainkern::detail {

static_assert(sizeof(off_t) >= sizeof(Index), "checkpoints need 64-bit file offsets");

/// Files are read and written in pieces of about this many bytes, which stay in cache for the checksum.
inline constexpr Index file_piece_bytes = Index{1} << 18;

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
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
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

/// A file that stays the same one when a save renames another over it.
class InputFile {
 public:
  /// O_NONBLOCK keeps a pipe without a writer from blocking before it can be refused.
  InputFile(std::string_view function, const std::filesystem::path& path)
      : label_(file_label(function, path)), file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    struct stat status {};
    if (file_.get() < 0 || ::fstat(file_.get(), &status) != 0) fail_with_errno(label_, "open the file");
    if (!S_ISREG(status.st_mode)) fail(label_, "it is not a regular file");
    size_ = status.st_size;
  }

  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] Index size() const { return size_; }

  void read(Index offset, Index bytes, void* out) const {
    transfer_all(label_, "read the file", bytes, [&](Index done, std::size_t count) {
      return ::pread(file_.get(), static_cast<char*>(out) + done, count, offset + done);
    });
  }

 private:
  std::string label_;
  Descriptor file_;
  Index size_ = 0;
};

/// Writes beside a path, and takes its place only on commit(). A symbolic link is followed, and the earlier
/// file's permissions are kept.
class AtomicFile {
 public:
  AtomicFile(std::string_view function, const std::filesystem::path& path)
      : label_(file_label(function, path)), target_(path) {
    if (!path.has_filename()) fail(label_, "the path does not name a file");
    struct stat earlier {};
    const bool exists = ::stat(path.c_str(), &earlier) == 0;
    if (exists && !S_ISREG(earlier.st_mode)) fail(label_, "it exists and is not a regular file");
    std::error_code error;
    if (auto resolved = std::filesystem::canonical(path, error); !error) target_ = std::move(resolved);

    const mode_t mode = exists ? earlier.st_mode & 0777 : 0666;
    for (int attempt = 0; file_.get() < 0; ++attempt) {
      temporary_ = target_.string() + ".partial-" + std::to_string(::getpid()) + "-" + std::to_string(attempt);
      file_.reset(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
      if (file_.get() < 0 && errno != EEXIST) fail_with_errno(label_, "create the file");
    }
    if (exists) ::fchmod(file_.get(), mode);  // undoes the umask, where the file system has permissions
  }

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  ~AtomicFile() {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
  }

  void write(Index offset, Index bytes, const void* data) {
    transfer_all(label_, "write the file", bytes, [&](Index done, std::size_t count) {
      return ::pwrite(file_.get(), static_cast<const char*>(data) + done, count, offset + done);
    });
  }

  void commit() {
    if (::fsync(file_.get()) != 0 || !file_.reset()) fail_with_errno(label_, "write the file to disk");
    if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno(label_, "replace the file");
    temporary_.clear();
    // Makes the rename outlast a power cut. Not every file system can, and either file is whole without it.
    const std::filesystem::path folder = target_.has_parent_path() ? target_.parent_path() : ".";
    const Descriptor directory(::open(folder.c_str(), O_RDONLY | O_CLOEXEC));
    if (directory.get() >= 0) ::fsync(directory.get());
  }

 private:
  std::string label_;
  std::filesystem::path target_;
  std::string temporary_;
  Descriptor file_;
};

}  // namespace trainkern::detail
