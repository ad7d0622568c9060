#pragma once

// What the files of all operating systems share. posix/ and windows/ each add a ReadableFile and an AtomicFile.

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "trainkern/core/types.hpp"

namespace trainkern::detail {

struct FileStatus {
  using Time = std::pair<std::int64_t, std::int64_t>;  // for comparing alone, in the system's units

  bool is_regular = false;
  Index size = 0;
  Time written = {}, touched = {};
};

inline std::string file_label(std::string_view function, const std::filesystem::path& path) {
  return std::string(function).append(": ").append(path.string());
}

[[noreturn]] inline void fail_with_errno(std::string_view label, std::string_view action) {
  const std::string reason = std::generic_category().message(errno);
  fail(label, "cannot ", action, ": ", reason);
}

/// Calls transfer(done, count), which acts as pread or pwrite does, until `bytes` have gone through.
template <class Transfer>
void transfer_all(std::string_view label, std::string_view action, Index bytes, Transfer transfer) {
  constexpr Index most_at_once = Index{1} << 30;  // some systems refuse 2 GiB
  for (Index done = 0; done < bytes;) {
    const Index count = transfer(done, static_cast<std::size_t>(std::min(bytes - done, most_at_once)));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno(label, action);
    if (count == 0) fail(label, "cannot ", action, ": it ends early");
    done += count;
  }
}

}  // namespace trainkern::detail
