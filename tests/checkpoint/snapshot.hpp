#pragma once

#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "trainkern/checkpoint.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {

inline std::string read_bytes(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// A new file each time, since truncating one makes some file systems wait for the disk.
inline void write_bytes(const std::filesystem::path& path, std::string_view bytes) {
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

/// The bytes of each tensor that a checkpoint would hold.
using Snapshot = std::map<std::string, std::string>;

inline Snapshot snapshot(const Module& model, const detail::SavedOptimizers& optimizer = {}) {
  Snapshot all;
  for (const auto& [name, dtype, shape, unit_bytes, fill] : detail::checkpoint_tensors(model, optimizer).list) {
    const Index size = detail::byte_size("snapshot", name, dtype, shape);
    if (size == 0) continue;
    detail::Buffer<char> bytes(size);
    fill(0, size / unit_bytes, bytes.data());
    all[name].assign(bytes.data(), bytes.data() + size);
  }
  return all;
}

}  // namespace trainkern::test
