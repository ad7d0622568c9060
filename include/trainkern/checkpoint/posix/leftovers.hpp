#pragma once

// The partial files of saves that were killed. A writer locks its file, and the system frees the lock when it dies.

#include <dirent.h>
#include <sys/file.h>

#include <climits>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "trainkern/checkpoint/posix/readable_file.hpp"

namespace trainkern::detail {

/// Calls visit(name) for each entry, if the folder can be read.
template <class Visit>
void for_each_name_in(const std::filesystem::path& folder, const Visit& visit) {
  const auto close = [](DIR* entries) { ::closedir(entries); };
  const std::unique_ptr<DIR, decltype(close)> entries(::opendir(folder.c_str()), close);
  if (!entries) return;
  while (const dirent* entry = ::readdir(entries.get())) visit(entry->d_name);
}

enum class FileLock { ours, taken, unsupported };

/// Locks an open file without waiting. It counts as taken if an earlier holder has removed or renamed it.
inline FileLock try_lock(int file, int folder, const char* name) {
  const bool locked = ::flock(file, LOCK_EX | LOCK_NB) == 0;
  if (!locked && errno == EWOULDBLOCK) return FileLock::taken;
  struct stat opened {};
  struct stat named {};
  if (::fstat(file, &opened) != 0 || ::fstatat(folder, name, &named, 0) != 0) return FileLock::taken;
  if (opened.st_dev != named.st_dev || opened.st_ino != named.st_ino) return FileLock::taken;
  return locked ? FileLock::ours : FileLock::unsupported;
}

inline constexpr std::string_view host_mark = "-on-";

/// What this machine's partial files end with.
inline std::string partial_ending() {
  char host[256] = {};
  ::gethostname(host, sizeof host - 1);
  return std::string(host_mark) + std::to_string(std::hash<std::string_view>{}(host));
}

/// Removes what dead writers left of `name`, and of any file that this machine wrote to the folder. The rest stays,
/// since the locks of some network file systems do not reach other machines.
inline void remove_leftovers(const std::filesystem::path& folder_path, int folder, const std::string& name) {
  const std::string own_ending = partial_ending();
  for_each_name_in(folder_path, [&](const char* entry) {
    const std::optional<PartialName> partial = PartialName::parse(entry);
    if (!partial) return;
    const bool writer_locks = partial->ending.starts_with(host_mark);
    const bool from_here = partial->ending == own_ending;
    const bool of_old_release = partial->ending.empty() && partial->start == PartialName::start_of(name);
    if (!from_here && !of_old_release && !(writer_locks && partial->start == name)) return;

    const Descriptor file(::openat(folder, entry, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    struct stat status {};
    if (file.get() < 0 || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return;
    const FileLock lock = try_lock(file.get(), folder, entry);
    if (lock == FileLock::taken) return;
    // Without a lock to go by, a writer is dead if its process is gone, or if it has written nothing for long.
    constexpr std::time_t longest_pause_seconds = 3600;
    const bool idle = std::time(nullptr) - status.st_mtime > longest_pause_seconds;
    const bool gone =
        partial->process > INT_MAX || (::kill(static_cast<pid_t>(partial->process), 0) != 0 && errno == ESRCH);
    const bool dead = (writer_locks && lock == FileLock::ours) || idle || (gone && (from_here || of_old_release));
    if (dead) ::unlinkat(folder, entry, 0);
  });
}

}  // namespace trainkern::detail
