#pragma once

#include <string>
#include <vector>

namespace trainkern {

struct LoadOptions {
  /// False allows a partial load: what the file lacks keeps its value, and what the model lacks is passed
  /// over. A wrong shape or type is an error either way.
  bool strict = true;
  /// Loads the part of the file that lies under this path, such as "encoder", and ignores the rest.
  std::string prefix = {};
  /// Allows a tensor of one floating type to be loaded into another, rounded to nearest.
  bool convert = false;
  /// If given, a partial load that succeeds puts here the names that only the file or only the model has.
  std::vector<std::string>* skipped = nullptr;
};

}  // namespace trainkern
