#pragma once

// What the files of all operating systems share. posix/ and windows/ each add a ReadableFile and an AtomicFile.

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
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
  Time written = {};  ///< The last change of the contents.
  Time touched = {};  ///< The last change of the contents or of the status, such as the permissions.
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

/// If `text` starts with `before` and a number, removes both from it and returns the number.
inline std::optional<std::int64_t> take_number(std::string_view& text, std::string_view before) {
  if (!text.starts_with(before)) return std::nullopt;
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data() + before.size(), text.data() + text.size(), number);
  if (error != std::errc() || number < 0) return std::nullopt;
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return number;
}

/// The name that a file has while it is written: START.partial-PROCESS-ATTEMPT and an ending.
struct PartialName {
  /// A long name is cut, between two UTF-8 characters, to leave room.
  static std::string_view start_of(const std::string& name) {
    constexpr std::size_t longest_start = 100;
    std::size_t length = std::min(name.size(), longest_start);
    const auto continues_a_character = [](char byte) { return (byte & 0xC0) == 0x80; };
    while (length > 0 && continues_a_character(name[length])) --length;
    return std::string_view(name).substr(0, length);
  }

  static std::optional<PartialName> parse(std::string_view name) {
    const std::string_view start = name.substr(0, name.rfind(".partial-"));
    name.remove_prefix(start.size());
    const std::optional<std::int64_t> process = take_number(name, ".partial-");
    const std::optional<std::int64_t> attempt = take_number(name, "-");
    if (!process || !attempt) return std::nullopt;
    return PartialName{.start = start, .process = *process, .attempt = *attempt, .ending = name};
  }

  [[nodiscard]] std::string text() const {
    return std::string(start) + ".partial-" + std::to_string(process) + "-" + std::to_string(attempt).append(ending);
  }

  std::string_view start;
  std::int64_t process = 0, attempt = 0;
  std::string_view ending;  ///< Releases 1.0 and 1.1 wrote none.
};

}  // namespace trainkern::detail
