#pragma once

// How jobs that save sets to one path keep out of each other's way, without waiting for each other.
//
// Whoever writes or removes the files of a generation holds its lock, and only that holder puts it into the manifest.
// So a generation whose lock is free, and which the manifest does not name, will never be wanted again. An
// incremental save also holds the locks of the generations that it builds on.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "trainkern/checkpoint/manifest.hpp"
#include "trainkern/checkpoint/posix/leftovers.hpp"

namespace trainkern::detail {

/// The lock of one generation, for as long as it lives. The system frees that of a job that is killed.
class GenerationLock {
 public:
  /// Throws Error if the lock's file cannot be made. On a file system without locks it always counts as held.
  GenerationLock(const std::filesystem::path& manifest, std::int64_t generation)
      : path_(manifest.string() + "." + std::to_string(generation) + ".lock"),
        file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)) {
    if (file_.get() >= 0) {
      held_ = try_lock(file_.get(), AT_FDCWD, path_.c_str()) != FileLock::taken;
      return;
    }
    const int cause = errno;
    if (struct stat status{}; ::lstat(path_.c_str(), &status) == 0) return;  // it is another user's
    fail(file_label("save_sharded", path_), "cannot create the file: ", std::generic_category().message(cause));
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

/// The ranks' files beside a manifest, whole or partial. A generation that has only its lock's file is listed too.
inline std::map<std::int64_t, std::vector<std::filesystem::path>> files_by_generation(
    const std::filesystem::path& manifest) {
  std::map<std::int64_t, std::vector<std::filesystem::path>> found;
  const std::string start = manifest.filename().string() + ".";
  for_each_name_in(folder_of(manifest), [&](const char* name) {
    std::string_view rest = name;
    const std::optional<std::int64_t> generation = take_number(rest, start);
    if (!generation) return;
    if (rest == ".lock") found.try_emplace(*generation);
    const bool is_rank_file = take_number(rest, ".rank-") && take_number(rest, "-of-");
    if (is_rank_file && (rest.empty() || rest.starts_with(".partial-")))
      found[*generation].push_back(folder_of(manifest) / name);
  });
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

/// Locks all generations of `set`. Returns whether that worked, and the manifest still names that set.
inline bool hold_generations(const std::filesystem::path& manifest, const Manifest& set,
                             std::list<GenerationLock>& locks) {
  for (const Manifest& link : set.links()) {
    if (!locks.emplace_back(manifest, link.generation).held()) return false;
  }
  return Manifest::read_if_any(manifest) == set;
}

inline bool names_generation(const Manifest& set, std::int64_t generation) {
  const std::vector<Manifest> links = set.links();
  return std::any_of(links.begin(), links.end(), [&](const Manifest& link) { return link.generation == generation; });
}

/// Removes the files of replaced sets and of killed saves. One that is left over does no harm, so this never fails.
inline void remove_dead_generations(const std::filesystem::path& manifest) noexcept {
  try {
    const Manifest set = Manifest::read("save_sharded", manifest);
    for (const auto& [generation, files] : files_by_generation(manifest)) {
      if (names_generation(set, generation)) continue;  // its lock stays free for a save that builds on it
      const GenerationLock lock(manifest, generation);
      if (!lock.held() || names_generation(Manifest::read("save_sharded", manifest), generation)) continue;
      for (const std::filesystem::path& file : files) ::unlink(file.c_str());
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without a manifest, nothing is known to be dead
  }
}

}  // namespace trainkern::detail
