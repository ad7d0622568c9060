#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "trainkern/module/state/tensor.hpp"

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

namespace detail {

inline bool lies_under(std::string_view path, std::string_view prefix) {
  if (prefix.empty()) return true;
  return path.starts_with(prefix) && (path.size() == prefix.size() || path[prefix.size()] == '.');
}

/// People write a prefix with or without the dot that follows it.
inline std::string without_final_dot(std::string_view prefix) {
  if (prefix.ends_with('.')) prefix.remove_suffix(1);
  return std::string(prefix);
}

/// One load. It gathers every fault and every change, and makes the changes only if there was no fault.
class Restore {
 public:
  Restore(const TensorSource& source, LoadOptions options) : source_(source), options_(std::move(options)) {
    options_.prefix = without_final_dot(options_.prefix);
  }

  [[nodiscard]] const TensorSource& source() const { return source_; }
  [[nodiscard]] const LoadOptions& options() const { return options_; }

  /// Claims a tensor. Null, with the fault noted, if it is missing or does not fit.
  TRAINKERN_DETAIL_COLD const TensorInfo* find(const std::string& name, Dtype dtype, const Shape& shape) {
    const auto found = source_.tensors().find(name);
    if (found == source_.tensors().end()) {
      mismatch(name, "is missing from the file");
      return nullptr;
    }
    const TensorInfo& tensor = found->second;
    claimed_.insert(&tensor);
    const auto fits = [](Index expected, Index actual) { return expected == any_size || expected == actual; };
    if (!std::equal(shape.begin(), shape.end(), tensor.shape.begin(), tensor.shape.end(), fits)) {
      refuse(name, "is " + shape_text(tensor.shape) + " in the file, but must be " + shape_text(shape));
      return nullptr;
    }
    const bool convertible = is_real(dtype) && is_real(tensor.dtype);
    if (tensor.dtype != dtype && !(convertible && options_.convert)) {
      refuse(name, std::string("is ")
                       .append(info_of(tensor.dtype).name)
                       .append(" in the file, but must be ")
                       .append(info_of(dtype).name)
                       .append(convertible ? " (or set LoadOptions::convert)" : ""));
      return nullptr;
    }
    return &tensor;
  }

  TRAINKERN_DETAIL_COLD void refuse(std::string_view name, std::string_view why) {
    faults_.append("\n  ").append(name).append(" ").append(why);
  }

  void on_commit(std::function<void()> change) { changes_.push_back(std::move(change)); }

  /// Counts as unexpected each tensor that nobody has claimed and for which wanted(name) holds. Then throws
  /// Error with all the faults, if there are any.
  template <class Wanted>
  void check(Wanted wanted) {
    for (const auto& [name, tensor] : source_.tensors())
      if (!claimed_.contains(&tensor) && wanted(name)) mismatch(name, "is unexpected: the model has no place for it");
    if (!faults_.empty()) fail(source_.label(), "the file does not fit the model:", faults_);
    if (claimed_.empty() && !skipped_.empty())
      fail(source_.label(), "no tensor of the file fits the model; the first difference is ", skipped_.front());
  }

  /// Makes the changes, once check() has passed.
  void commit() {
    for (const auto& change : changes_) change();
    if (options_.skipped) *options_.skipped = std::move(skipped_);
  }

  /// Checks the tensors under a path, and commits.
  void finish(std::string_view prefix = {}) {
    check([&](const std::string& name) { return lies_under(name, prefix); });
    commit();
  }

 private:
  void mismatch(const std::string& name, std::string_view why) {
    if (options_.strict) {
      refuse(name, why);
    } else {
      skipped_.push_back(name);
    }
  }

  const TensorSource& source_;
  LoadOptions options_;
  std::unordered_set<const TensorInfo*> claimed_;
  std::string faults_;
  std::vector<std::string> skipped_;
  std::vector<std::function<void()>> changes_;
};

}  // namespace detail
}  // namespace trainkern
