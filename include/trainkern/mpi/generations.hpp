#pragma once

// How jobs that save sets to one path keep out of each other's way, without waiting for each other.
//
// Whoever writes or removes the files of a generation holds its lock, and only that holder puts it into the manifest.
// So a generation whose lock is free, and which the manifest does not name, will never be wanted again.

#include <dirent.h>
#include <sys/file.h>

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "trainkern/checkpoint/manifest.hpp"

namespace trainkern::detail {

/// The lock of one generation, for as long as it lives. The system frees that of a job that is killed.
class GenerationLock {
 public:
  /// Throws Error if the lock's file cannot be made. On a file system without locks it always counts as held.
  GenerationLock(std::filesystem::path manifest, std::int64_t generation)
      : path_(std::move(manifest += "." + std::to_string(generation) + ".lock")),
        file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)) {
    struct stat locked {};
    struct stat named {};
    if (file_.get() < 0) {
      const int cause = errno;
      if (::lstat(path_.c_str(), &named) == 0) return;  // it is another user's
      fail(file_label("save_sharded", path_), "cannot create the file: ", std::generic_category().message(cause));
    }
    if (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return;
    // The holder before may have removed the file between its opening and its locking.
    held_ = ::fstat(file_.get(), &locked) == 0 && ::stat(path_.c_str(), &named) == 0 && same_file(locked, named);
  }

  GenerationLock(const GenerationLock&) = delete;
  GenerationLock& operator=(const GenerationLock&) = delete;

  ~GenerationLock() {
    if (held_) ::unlink(path_.c_str());
  }

  [[nodiscard]] bool held() const { return held_; }

 private:
  std::filesystem::path path_;
  Descriptor file_;
  bool held_ = false;
};

/// Takes a number from the front of `text`, if `before` comes first.
inline std::optional<std::int64_t> take_number(std::string_view& text, std::string_view before) {
  if (!text.starts_with(before)) return std::nullopt;
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data() + before.size(), text.data() + text.size(), number);
  if (error != std::errc() || number < 0) return std::nullopt;
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return number;
}

/// The ranks' files beside a manifest, whole or partial. A generation that has only its lock's file is listed too.
inline std::map<std::int64_t, std::vector<std::filesystem::path>> files_by_generation(
    const std::filesystem::path& manifest) {
  std::map<std::int64_t, std::vector<std::filesystem::path>> found;
  const std::string start = manifest.filename().string() + ".";
  const auto close = [](DIR* folder) { ::closedir(folder); };
  const std::unique_ptr<DIR, decltype(close)> folder(::opendir(folder_of(manifest).c_str()), close);
  if (!folder) return found;
  while (const dirent* entry = ::readdir(folder.get())) {
    std::string_view rest = entry->d_name;
    const std::optional<std::int64_t> generation = take_number(rest, start);
    if (!generation) continue;
    if (rest == ".lock") found[*generation];
    const bool is_ranks = take_number(rest, ".rank-") && take_number(rest, "-of-");
    if (is_ranks && (rest.empty() || rest.starts_with(".partial-")))
      found[*generation].push_back(folder_of(manifest) / entry->d_name);
  }
  return found;
}

/// Locks a generation above `earlier` that has no files, and returns it.
inline std::int64_t claim_generation(const std::filesystem::path& manifest, std::int64_t earlier,
                                     std::optional<GenerationLock>& lock) {
  for (std::int64_t generation = earlier + 1; generation < INT64_MAX; ++generation) {
    if (lock.emplace(manifest, generation).held() && files_by_generation(manifest)[generation].empty())
      return generation;
  }
  fail("save_sharded", "the generations of ", manifest.string(), " are used up");
}

/// Removes the files of replaced sets and of killed saves. One that is left over does no harm, so this never fails.
inline void remove_dead_generations(const std::filesystem::path& manifest) noexcept {
  try {
    for (const auto& [generation, files] : files_by_generation(manifest)) {
      const GenerationLock lock(manifest, generation);
      if (!lock.held() || Manifest::read("save_sharded", manifest).generation == generation) continue;
      for (const std::filesystem::path& file : files) ::unlink(file.c_str());
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without a manifest, nothing is known to be dead
  }
}

}  // namespace trainkern::detail
