#pragma once

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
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

}  // namespace example
