#pragma once

// Without these, windows.h would take names such as min and small from the program.
#pragma push_macro("NOMINMAX")
#pragma push_macro("WIN32_LEAN_AND_MEAN")
#undef NOMINMAX
#undef WIN32_LEAN_AND_MEAN
#define NOMINMAX
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#pragma pop_macro("WIN32_LEAN_AND_MEAN")
#pragma pop_macro("NOMINMAX")

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

#include "trainkern/checkpoint/system.hpp"

namespace trainkern::detail {

/// In the words of errno, where it has some for the cause.
[[noreturn]] inline void fail_with_last_error(std::string_view label, std::string_view action,
                                              DWORD cause = ::GetLastError()) {
  const std::string reason = std::system_category().default_error_condition(static_cast<int>(cause)).message();
  fail(label, "cannot ", action, ": ", reason);
}

struct HandleCloser {
  void operator()(HANDLE handle) const { ::CloseHandle(handle); }
};
using Handle = std::unique_ptr<void, HandleCloser>;

/// Null on failure. Others may still write, rename and remove the file, as under POSIX. A folder opens too.
inline Handle open_handle(const std::filesystem::path& path, DWORD access, DWORD disposition = OPEN_EXISTING,
                          SECURITY_ATTRIBUTES* security = nullptr) {
  constexpr DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  HANDLE handle =
      ::CreateFileW(path.c_str(), access, sharing, security, disposition, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  return Handle(handle == INVALID_HANDLE_VALUE ? nullptr : handle);
}

/// Where a read or a write starts.
inline OVERLAPPED file_position(Index offset) {
  OVERLAPPED position{};
  position.Offset = static_cast<DWORD>(offset);
  position.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return position;
}

inline FileStatus status_of(std::string_view label, const Handle& file) {
  if (::GetFileType(file.get()) != FILE_TYPE_DISK) return {};
  FILE_BASIC_INFO times{};
  FILE_STANDARD_INFO kind{};
  if (!::GetFileInformationByHandleEx(file.get(), FileBasicInfo, &times, sizeof times) ||
      !::GetFileInformationByHandleEx(file.get(), FileStandardInfo, &kind, sizeof kind)) {
    fail_with_last_error(label, "open the file");
  }
  return {.is_regular = !kind.Directory,
          .size = kind.EndOfFile.QuadPart,
          .written = {times.LastWriteTime.QuadPart, 0},
          .touched = {times.ChangeTime.QuadPart, 0}};
}

/// The file that a link leads to. Throws Error if that is not there yet, since Windows then does not name it.
inline std::filesystem::path follow_symlinks(std::string_view label, const std::filesystem::path& path) {
  const DWORD attributes = ::GetFileAttributesW(path.c_str());
  if (attributes == INVALID_FILE_ATTRIBUTES || (attributes & FILE_ATTRIBUTE_REPARSE_POINT) == 0) return path;
  const Handle file = open_handle(path, 0);
  if (!file) fail_with_last_error(label, "follow the link");
  constexpr DWORD longest_path = 32767;
  std::wstring target(longest_path, L'\0');
  target.resize(::GetFinalPathNameByHandleW(file.get(), target.data(), longest_path, FILE_NAME_NORMALIZED));
  if (target.empty()) fail_with_last_error(label, "follow the link");
  return target;
}

/// Whether a save may be between its two renames: see AtomicFile::replace_open_file.
inline bool has_file_moved_aside(const std::filesystem::path& folder) {
  WIN32_FIND_DATAW entry{};
  HANDLE search = ::FindFirstFileW((folder / "*.earlier").c_str(), &entry);
  return search != INVALID_HANDLE_VALUE && ::FindClose(search);
}

/// A path has no file for a moment while a save replaces one that is open. This waits for that moment to pass.
inline Handle open_to_read(const std::filesystem::path& path) {
  constexpr int most_waits = 100;
  for (int waits = 0; waits < most_waits; ++waits) {
    Handle file = open_handle(path, GENERIC_READ);
    if (file || ::GetLastError() != ERROR_FILE_NOT_FOUND) return file;
    if (waits > 0 && !has_file_moved_aside(path.parent_path())) break;
    ::Sleep(1);
  }
  return open_handle(path, GENERIC_READ);
}

class ReadableFile {
 public:
  ReadableFile(std::string_view label, const std::filesystem::path& path) : file_(open_to_read(path)) {
    if (!file_) fail_with_last_error(label, "open the file");
  }

  void read(std::string_view label, Index offset, Index bytes, void* out) const {
    constexpr std::string_view action = "read the file";
    transfer_all(label, action, bytes, [&](Index done, std::size_t count) {
      OVERLAPPED position = file_position(offset + done);
      DWORD read = 0;
      if (!::ReadFile(file_.get(), static_cast<char*>(out) + done, static_cast<DWORD>(count), &read, &position) &&
          ::GetLastError() != ERROR_HANDLE_EOF) {
        fail_with_last_error(label, action);
      }
      return read;
    });
  }

  [[nodiscard]] FileStatus status(std::string_view label) const { return status_of(label, file_); }

 private:
  Handle file_;
};

}  // namespace trainkern::detail
