#pragma once

#if defined(__linux__)
#include <sys/xattr.h>
#endif

#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "trainkern/checkpoint/posix/leftovers.hpp"

namespace trainkern::detail {

/// Who may use a file.
class FileAccess {
 public:
  /// Nothing if there is no such file.
  static std::optional<FileAccess> of(const std::filesystem::path& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return std::nullopt;
    FileAccess access;
    access.owner_ = status.st_uid;
    access.group_ = status.st_gid;
    access.mode_ = status.st_mode & 07777;
#if defined(__linux__)
    std::string& list = access.control_list_;
    list.resize(static_cast<std::size_t>(std::max<ssize_t>(::getxattr(path.c_str(), list_name, nullptr, 0), 0)));
    if (!list.empty() && ::getxattr(path.c_str(), list_name, list.data(), list.size()) != std::ssize(list))
      list.clear();
#endif
    return access;
  }

  /// Takes away what `other` does not allow.
  void narrow_to(const FileAccess& other) { mode_ &= other.mode_; }

  /// As far as the caller and the file system can: only root gives a file to another owner.
  void give_to(int file) const {
    if (::fchown(file, owner_, group_) != 0) std::ignore = ::fchown(file, static_cast<uid_t>(-1), group_);
#if defined(__linux__)
    if (control_list_.empty()) {
      ::fremovexattr(file, list_name);  // which the folder may have handed down
    } else {
      ::fsetxattr(file, list_name, control_list_.data(), control_list_.size(), 0);
    }
#endif
    ::fchmod(file, mode_);
  }

 private:
  static constexpr const char* list_name = "system.posix_acl_access";

  uid_t owner_ = 0;
  gid_t group_ = 0;
  mode_t mode_ = 0;
  std::string control_list_;
};

/// Whether all that was written has reached the disk. On macOS, fsync stops at the drive's cache.
inline bool sync_to_disk(int file) {
#if defined(F_FULLFSYNC)
  if (::fcntl(file, F_FULLFSYNC) == 0) return true;
  if (errno != ENOTSUP && errno != EINVAL && errno != ENOTTY) return false;
#endif
  return ::fsync(file) == 0;
}

/// Writes beside the file that `open` would write to, and takes its place only on commit().
class AtomicFile {
 public:
  /// The new file gets `access`, or else that of the earlier one.
  AtomicFile(std::string_view function, const std::filesystem::path& path, std::optional<FileAccess> access = {})
      : label_(file_label(function, path)) {
    const std::filesystem::path target = follow_symlinks(label_, path);
    if (!target.has_filename()) fail(label_, "the path does not name a file");
    check_replaceable(path, target);
    if (!access) access = FileAccess::of(target);
    name_ = target.filename();
    // Names count from the folder, since a path may be too long to take the ending of the partial file.
    folder_.reset(::open(folder_of(target).c_str(), only_to_search | O_DIRECTORY | O_CLOEXEC));
    if (folder_.get() < 0) fail_with_errno(label_, "create the file");
    remove_leftovers(folder_of(target), folder_.get(), name_);
    create_partial(access ? 0600 : 0666);
    if (access) access->give_to(file_.get());
  }

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  ~AtomicFile() {
    if (!partial_name_.empty()) ::unlinkat(folder_.get(), partial_name_.c_str(), 0);
  }

  void write(Index offset, Index bytes, const void* data) {
    transfer_all(label_, "write the file", bytes, [&](Index done, std::size_t count) {
      return ::pwrite(file_.get(), static_cast<const char*>(data) + done, count, offset + done);
    });
    start_writing_back(offset + bytes);
  }

  /// The file stays open, and so locked, until it has its name. Nothing can fail after the rename.
  void commit() {
    if (!sync_to_disk(file_.get())) fail_with_errno(label_, "write the file to disk");
    if (::renameat(folder_.get(), partial_name_.c_str(), folder_.get(), name_.c_str()) != 0)
      fail_with_errno(label_, "replace the file");
    partial_name_.clear();
    file_.reset();
    // Makes the rename outlast a power cut. Not every file system can, and either file is whole without it.
    const Descriptor readable_folder(::openat(folder_.get(), ".", O_RDONLY | O_CLOEXEC));
    if (readable_folder.get() >= 0) sync_to_disk(readable_folder.get());
  }

 private:
#if defined(O_PATH)
  static constexpr int only_to_search = O_PATH;
#else
  static constexpr int only_to_search = O_RDONLY;
#endif

  void check_replaceable(const std::filesystem::path& path, const std::filesystem::path& target) const {
    struct stat earlier {};
    struct stat at_target {};
    if (::stat(path.c_str(), &earlier) != 0) {
      if (errno != ENOENT) fail_with_errno(label_, "create the file");
      return;
    }
    if (!S_ISREG(earlier.st_mode)) fail(label_, "it exists and is not a regular file");
    if (::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) fail_with_errno(label_, "write the file");
    // For example, /proc/self/fd/N for a deleted file.
    if (::stat(target.c_str(), &at_target) != 0)
      fail(label_, "the file has no name in any folder, so it cannot be replaced");
  }

  void create_partial(mode_t mode) {
    const std::string ending = partial_ending();
    PartialName name{.start = PartialName::start_of(name_), .process = ::getpid(), .ending = ending};
    for (;; ++name.attempt) {
      partial_name_ = name.text();
      file_.reset(::openat(folder_.get(), partial_name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
      if (file_.get() < 0 && errno != EEXIST) fail_with_errno(label_, "create a new file in its folder");
      // Until it is locked, another save may take it for a leftover.
      if (file_.get() >= 0 && try_lock(file_.get(), folder_.get(), partial_name_.c_str()) != FileLock::taken) return;
    }
  }

  /// Has the disk start on what is written so far, so that the final sync has little left to wait for.
  void start_writing_back(Index end) {
    constexpr Index stretch = Index{8} << 20;
    if (end - written_back_ < stretch) return;
#if defined(SYNC_FILE_RANGE_WRITE)
    ::sync_file_range(file_.get(), written_back_, end - written_back_, SYNC_FILE_RANGE_WRITE);
#endif
    written_back_ = end;
  }

  std::string label_, name_, partial_name_;
  Descriptor folder_, file_;
  Index written_back_ = 0;
};

}  // namespace trainkern::detail
