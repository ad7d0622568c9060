#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trainkern/checkpoint/windows/readable_file.hpp"

namespace trainkern::detail {

/// Calls visit(name) for each entry, if the folder can be read.
///
/// libstdc++'s directory_iterator would end the program if memory ran out.
template <class Visit>
void for_each_name_in(const std::filesystem::path& folder, const Visit& visit) {
  WIN32_FIND_DATAW entry{};
  HANDLE search = ::FindFirstFileW((folder / "*").c_str(), &entry);
  if (search == INVALID_HANDLE_VALUE) return;
  const std::unique_ptr<void, decltype(&::FindClose)> closer(search, &::FindClose);
  do {
    visit(std::filesystem::path(entry.cFileName).string().c_str());
  } while (::FindNextFileW(search, &entry));
}

/// Who may use a file: its access control list.
class FileAccess {
 public:
  /// Nothing if there is no such file, or if its file system keeps no lists.
  static std::optional<FileAccess> of(const std::filesystem::path& path) {
    DWORD bytes = 0;
    ::GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &bytes);
    if (bytes == 0) return std::nullopt;
    FileAccess access;
    access.descriptor_.resize(bytes);
    if (!::GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, access.descriptor_.data(), bytes, &bytes))
      return std::nullopt;
    return access;
  }

  [[nodiscard]] void* descriptor() { return descriptor_.data(); }

 private:
  std::vector<std::byte> descriptor_;
};

/// Writes beside the file that the path leads to, and takes its place only on commit().
class AtomicFile {
 public:
  /// The new file gets `access`, or else that of the earlier one.
  AtomicFile(std::string_view function, const std::filesystem::path& path, std::optional<FileAccess> access = {})
      : label_(file_label(function, path)), target_(follow_symlinks(label_, path)) {
    if (!target_.has_filename()) fail(label_, "the path does not name a file");
    check_replaceable();
    if (!access) access = FileAccess::of(target_);
    remove_leftovers();
    create_partial(access ? access->descriptor() : nullptr);
  }

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  ~AtomicFile() {
    file_.reset();
    if (!committed_) ::DeleteFileW(partial_.c_str());
  }

  void write(Index offset, Index bytes, const void* data) {
    constexpr std::string_view action = "write the file";
    transfer_all(label_, action, bytes, [&](Index done, std::size_t count) {
      OVERLAPPED position = file_position(offset + done);
      DWORD written = 0;
      const char* const first = static_cast<const char*>(data) + done;
      if (!::WriteFile(file_.get(), first, static_cast<DWORD>(count), &written, &position))
        fail_with_last_error(label_, action);
      return written;
    });
  }

  /// The file stays open until it has its name, so that no other save takes it for a leftover.
  void commit() {
    if (!::FlushFileBuffers(file_.get())) fail_with_last_error(label_, "write the file to disk");
    for (int attempt = 1; !rename_over(partial_, target_); ++attempt) {
      const DWORD refusal = ::GetLastError();
      if (replace_open_file()) break;
      if (attempt == most_attempts) fail_with_last_error(label_, "replace the file", refusal);
      ::Sleep(1);
    }
    file_.reset();
    committed_ = true;
  }

 private:
  static constexpr std::string_view ending = "-on-windows";
  /// Another save that replaces the file at the same moment can spoil an attempt.
  static constexpr int most_attempts = 20;

  /// Removes the partial files of saves that were killed. Nobody has those open, so only they open without sharing.
  void remove_leftovers() const {
    const std::string name = target_.filename().string();
    std::error_code ignored;
    const bool has_file = exists(target_, ignored);
    const std::filesystem::path folder = target_.parent_path();
    for_each_name_in(folder, [&](const char* entry_name) {
      const std::optional<PartialName> partial = PartialName::parse(entry_name);
      if (!partial) return;
      const bool superseded = has_file && partial->ending.ends_with(".earlier");
      const bool of_this_file =
          partial->start == PartialName::start_of(name) && (partial->ending.empty() || superseded);
      if (partial->ending != ending && !of_this_file) return;
      HANDLE file = ::CreateFileW((folder / entry_name).c_str(), DELETE, 0, nullptr, OPEN_EXISTING,
                                  FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OPEN_REPARSE_POINT, nullptr);
      if (file != INVALID_HANDLE_VALUE) ::CloseHandle(file);
    });
  }

  static bool rename_over(const std::filesystem::path& from, const std::filesystem::path& to) {
    return ::MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);
  }

  /// A file that is being read can be renamed, but not renamed over. Both files are whole between the two renames.
  [[nodiscard]] bool replace_open_file() const {
    const std::filesystem::path earlier = std::filesystem::path(partial_).concat(".earlier");
    if (!rename_over(target_, earlier)) return false;
    const bool replaced = rename_over(partial_, target_);
    // The earlier file goes back only to a free name. A file that has taken the name meanwhile is newer.
    const bool superseded =
        replaced || (!::MoveFileW(earlier.c_str(), target_.c_str()) && ::GetLastError() == ERROR_ALREADY_EXISTS);
    if (superseded) ::DeleteFileW(earlier.c_str());
    return replaced;
  }

  void check_replaceable() const {
    const Handle earlier = open_handle(target_, FILE_READ_ATTRIBUTES);
    if (!earlier) {
      if (::GetLastError() != ERROR_FILE_NOT_FOUND) fail_with_last_error(label_, "create the file");
      return;
    }
    if (!status_of(label_, earlier).is_regular) fail(label_, "it exists and is not a regular file");
    // Another save may have moved the file aside meanwhile.
    if (!open_handle(target_, GENERIC_WRITE) && ::GetLastError() != ERROR_FILE_NOT_FOUND)
      fail_with_last_error(label_, "write the file");
  }

  void create_partial(void* access) {
    SECURITY_ATTRIBUTES security{.nLength = sizeof security, .lpSecurityDescriptor = access, .bInheritHandle = FALSE};
    const std::string name = target_.filename().string();
    PartialName partial{.start = PartialName::start_of(name), .process = ::GetCurrentProcessId(), .ending = ending};
    for (; !file_; ++partial.attempt) {
      partial_ = target_.parent_path() / partial.text();
      file_ = open_handle(partial_, GENERIC_WRITE, CREATE_NEW, &security);
      if (!file_ && ::GetLastError() != ERROR_FILE_EXISTS)
        fail_with_last_error(label_, "create a new file in its folder");
    }
  }

  std::string label_;
  std::filesystem::path target_, partial_;
  Handle file_;
  bool committed_ = false;
};

}  // namespace trainkern::detail
