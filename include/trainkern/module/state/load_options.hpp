#pragma once

#include <map>
#include <string>
#include <vector>

namespace trainkern {

/// The options of load, load_torch and load_sharded.
struct LoadOptions {
  /// False allows a partial load: what the file lacks keeps its value, and what the model lacks is passed
  /// over. A wrong type is an error either way, and so is a wrong shape without skip_mismatched.
  bool strict = true;
  /// Loads the part of the file that lies under this path, such as "encoder", and ignores the rest.
  std::string prefix = {};
  /// Allows a tensor of one floating type to be loaded into another, rounded to nearest, unless a value overflows.
  bool convert = false;
  /// If given, a partial load that succeeds puts here the names that it passed over.
  std::vector<std::string>* skipped = nullptr;
  /// Passes over the file's optimizer and the slots of its hash tables. The model's, and those of an optimizer that is
  /// given, start afresh and keep their options.
  bool weights_only = false;
  /// A tensor of another shape than the model's is passed over, with its slots, and is named in `skipped`.
  bool skip_mismatched = false;
  /// From a name in the file to a path in the model. What lies under that name goes with it; the longest match holds.
  std::map<std::string, std::string> rename = {};
};

}  // namespace trainkern
