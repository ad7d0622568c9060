#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "trainkern/checkpoint/system.hpp"

namespace trainkern::detail {

static_assert(sizeof(off_t) >= sizeof(Index), "checkpoints need 64-bit file offsets");

class Descriptor {
 public:
  explicit Descriptor(int descriptor = -1) : descriptor_(descriptor) {}
  Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor() { reset(); }

  void reset(int descriptor = -1) {
    if (descriptor_ >= 0) ::close(descriptor_);
    descriptor_ = descriptor;
  }

  [[nodiscard]] int get() const { return descriptor_; }

 private:
  int descriptor_;
};

/// The path that `open` would end at: a symbolic link is followed, even if its target is not there yet.
inline std::filesystem::path follow_symlinks(std::string_view label, std::filesystem::path path) {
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

class ReadableFile {
 public:
  /// O_NONBLOCK keeps a pipe without a writer from blocking before it can be refused.
  ReadableFile(std::string_view label, const std::filesystem::path& path)
      : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (file_.get() < 0) fail_with_errno(label, "open the file");
  }

  void read(std::string_view label, Index offset, Index bytes, void* out) const {
    transfer_all(label, "read the file", bytes, [&](Index done, std::size_t count) {
      return ::pread(file_.get(), static_cast<char*>(out) + done, count, offset + done);
    });
  }

  [[nodiscard]] FileStatus status(std::string_view label) const {
    struct stat status {};
    if (::fstat(file_.get(), &status) != 0) fail_with_errno(label, "open the file");
#if defined(__APPLE__)
    const timespec &written = status.st_mtimespec, &touched = status.st_ctimespec;
#else
    const timespec &written = status.st_mtim, &touched = status.st_ctim;
#endif
    return {.is_regular = S_ISREG(status.st_mode),
            .size = status.st_size,
            .written = {written.tv_sec, written.tv_nsec},
            .touched = {touched.tv_sec, touched.tv_nsec}};
  }

 private:
  Descriptor file_;
};

}  // namespace trainkern::detail
