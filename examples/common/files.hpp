#pragma once

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>

namespace example {

/// All the bytes of a file or pipe. Throws with the path and the system's reason.
inline std::string read_file(const std::string& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot open " + path);

  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (std::feof(file.get()) == 0) {
    const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()) != 0) throw std::system_error(errno, std::generic_category(), "cannot read " + path);
    bytes.append(chunk.data(), count);
  }
  return bytes;
}

/// Refuses a path at the start of a run, and not after its first hours.
inline void check_save_path(const std::string& path, const std::string& data_path) {
  namespace fs = std::filesystem;
  if (fs::is_directory(path) || !fs::is_directory(fs::absolute(path).parent_path()))
    throw std::runtime_error("cannot save to " + path + ": it must be a file in a folder that exists");
  std::error_code one_is_missing;
  if (fs::equivalent(path, data_path, one_is_missing))
    throw std::runtime_error("cannot save to " + path + ": it holds the data, which would be overwritten");
}

}  // namespace example
