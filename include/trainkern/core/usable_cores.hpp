#pragma once

// How many cores the process may use: those of its affinity, within the CPU quotas of its control groups.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <string>
#include <string_view>
#include <thread>

#include "trainkern/core/compiler.hpp"

#if defined(__linux__)
#include <sched.h>
#endif

namespace trainkern {
namespace detail {

inline constexpr int no_quota = std::numeric_limits<int>::max();

/// Empty if the file cannot be read.
TRAINKERN_DETAIL_NOINLINE inline std::string text_of_file(std::string_view folder, std::string_view name) {
  std::string text(folder);
  std::FILE* const file = std::fopen(text.append(name).c_str(), "r");
  text.clear();
  if (file == nullptr) return text;
  for (int c = std::fgetc(file); c != EOF; c = std::fgetc(file)) text.append(1, static_cast<char>(c));
  static_cast<void>(std::fclose(file));
  return text;
}

/// Takes the text before the next separator, and the separator, off the front.
TRAINKERN_DETAIL_NOINLINE inline std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), field.size() + 1));
  return field;
}

/// Whether a comma-separated list has the controller "cpu".
inline bool lists_cpu(std::string_view controllers) {
  while (!controllers.empty()) {
    if (take_field(controllers, ',') == "cpu") return true;
  }
  return false;
}

/// Decodes the octal escapes in a path of mountinfo, such as \040 for a space.
TRAINKERN_DETAIL_NOINLINE inline std::string unescaped(std::string_view path) {
  std::string plain(take_field(path, '\\'));
  while (path.size() >= 3) {
    plain.append(1, static_cast<char>((path[0] - '0') * 64 + (path[1] - '0') * 8 + (path[2] - '0')));
    path.remove_prefix(3);
    plain.append(take_field(path, '\\'));
  }
  return plain;
}

/// The cores that one group's own quota is worth. A part of a core counts as a whole one, or it would go unused.
TRAINKERN_DETAIL_NOINLINE inline int quota_of_group(std::string_view folder, bool version_2) {
  std::string text = text_of_file(folder, version_2 ? "/cpu.max" : "/cpu.cfs_quota_us");
  if (!version_2) text.append(text_of_file(folder, "/cpu.cfs_period_us"));
  char* after_quota = nullptr;
  const long long quota = std::strtoll(text.c_str(), &after_quota, 10);  // "max" gives 0, and version 1 says -1
  const long long period = std::strtoll(after_quota, nullptr, 10);
  if (quota <= 0 || period <= 0) return no_quota;
  return static_cast<int>(std::min<long long>((quota - 1) / period + 1, no_quota));
}

/// The process's group in the hierarchy of that version, from the lines ID:CONTROLLERS:PATH. Empty if it has none.
inline std::string_view own_group(std::string_view groups, bool version_2) {
  while (!groups.empty()) {
    std::string_view line = take_field(groups, '\n');
    take_field(line, ':');
    const std::string_view controllers = take_field(line, ':');
    if (version_2 ? controllers.empty() : lists_cpu(controllers)) return line;
  }
  return {};
}

/// The least quota that a line of mountinfo shows: of the process's group, or of one above it.
inline int quota_under_mount(std::string_view mount, std::string_view groups, std::string_view system_root) {
  // The fields are: ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS... - TYPE SOURCE SUPER_OPTIONS
  for (int skipped = 0; skipped < 3; ++skipped) take_field(mount, ' ');
  const std::string mounted_group = unescaped(take_field(mount, ' '));
  std::string folder(system_root);
  folder.append(unescaped(take_field(mount, ' ')));
  while (!mount.empty() && take_field(mount, ' ') != "-") {
  }
  const std::string_view type = take_field(mount, ' ');
  take_field(mount, ' ');
  const bool version_2 = type == "cgroup2";
  if (!version_2 && !(type == "cgroup" && lists_cpu(mount))) return no_quota;

  // A container mounts only its own part of the hierarchy.
  std::string_view below = own_group(groups, version_2);
  if (!below.starts_with(mounted_group)) return no_quota;
  if (mounted_group.size() > 1) below.remove_prefix(mounted_group.size());
  if (!take_field(below, '/').empty()) return no_quota;
  int cores = quota_of_group(folder, version_2);
  while (!below.empty()) {
    const std::string_view name = take_field(below, '/');
    if (name == "..") return no_quota;
    cores = std::min(cores, quota_of_group(folder.append("/").append(name), version_2));
  }
  return cores;
}

/// The cores that the process's control groups allow, or no_quota. Tests give a root with files of their own.
template <class = void>  // so that trainkern::precompiled can hold it
TRAINKERN_DETAIL_NOINLINE int cores_of_quota(std::string_view system_root) {
  const std::string groups = text_of_file(system_root, "/proc/self/cgroup");
  const std::string mounts = text_of_file(system_root, "/proc/self/mountinfo");
  int cores = no_quota;
  for (std::string_view rest = mounts; !rest.empty();)
    cores = std::min(cores, quota_under_mount(take_field(rest, '\n'), groups, system_root));
  return cores;
}

TRAINKERN_DETAIL_PRECOMPILED(int cores_of_quota<void>(std::string_view));

/// The cores on which the calling thread, and those that it starts, may run. 0 if the system does not say.
inline int cores_of_affinity() {
#if defined(__linux__) && defined(CPU_COUNT_S)
  std::array<cpu_set_t, 16> sets{};  // one has room for only 1,024 cores
  if (sched_getaffinity(0, sizeof(sets), sets.data()) == 0) return CPU_COUNT_S(sizeof(sets), sets.data());
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace detail

/// The logical cores that the process may use, at least 1.
///
/// On Linux those are the cores of its affinity, or fewer if its control group or one above has a CPU quota.
inline int usable_cores() {
  int cores = detail::cores_of_affinity();
#if defined(__linux__)
  cores = std::min(cores, detail::cores_of_quota(""));
#endif
  return std::max(cores, 1);
}

}  // namespace trainkern
