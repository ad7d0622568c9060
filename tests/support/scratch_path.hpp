#pragma once

#include <filesystem>
#include <random>
#include <string>

namespace trainkern::test {

/// A new name in the temporary folder.
inline std::filesystem::path scratch_path() {
  std::random_device random;
  return std::filesystem::temp_directory_path() / ("trainkern-" + std::to_string(random()) + std::to_string(random()));
}

}  // namespace trainkern::test
