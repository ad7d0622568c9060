#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "trainkern/module/state/load_options.hpp"
#include "trainkern/module/state/reader.hpp"

namespace trainkern::detail {

/// People write a prefix with or without the dot that follows it.
inline std::string without_final_dot(std::string_view prefix) {
  if (prefix.ends_with('.')) prefix.remove_suffix(1);
  return std::string(prefix);
}

/// One load. It gathers every fault and every change, and makes the changes only if there was no fault.
class Restore final : public LoadPlan {
 public:
  Restore(const TensorSource& source, LoadOptions options) : source_(source), options_(std::move(options)) {
    options_.prefix = without_final_dot(options_.prefix);
  }

  [[nodiscard]] const TensorSource& source() const override { return source_; }
  [[nodiscard]] const LoadOptions& options() const { return options_; }

  [[nodiscard]] bool contains(const std::string& name) const override { return source_.tensors().contains(name); }

  const TensorInfo* find(const std::string& name, Dtype dtype, const Shape& shape) override {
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

  void refuse(std::string_view name, std::string_view why) override {
    faults_.append("\n  ").append(name).append(" ").append(why);
  }

  void on_commit(std::function<void()> change) override { changes_.push_back(std::move(change)); }

  void read_on_commit(const TensorInfo& tensor, const StridedRows<void>& out) override {
    on_commit([this, &tensor, out] { read_strided(source_, tensor, out); });
  }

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

}  // namespace trainkern::detail
