#pragma once

// What parameters that are tied share.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/module/gradient.hpp"
#include "trainkern/module/state/tensor.hpp"

namespace trainkern::detail {

class AnyParameter;

struct ParameterStorage {
  Dtype dtype = Dtype::f32;
  bool trainable = true;
  Index rows = 0, cols = 0;
  Buffer<std::byte> values;
  AnyGradient* gradient = nullptr;

  /// It rises with every change. While an edit is open a write can come at any time, so then the values are compared
  /// with those of the last look.
  [[nodiscard]] std::uint64_t version() const { return open_edits_ == 0 ? version_ : version_after_looking(); }
  void raise_version() { ++version_; }
  void raise_version_above(std::uint64_t other) { version_ = std::max(version_, other) + 1; }

  void open_edit() { ++open_edits_; }
  void close_edit() {
    if (last_look_) static_cast<void>(version_after_looking());
    if (--open_edits_ == 0) last_look_.reset();
  }

  std::vector<AnyParameter*> users;

 private:
  TRAINKERN_DETAIL_NOINLINE std::uint64_t version_after_looking() const {
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), static_cast<std::size_t>(values.size()));
    const std::size_t hash = std::hash<std::string_view>{}(bytes);
    const std::scoped_lock guard(looking_);  // a const parameter may be shared between threads
    if (last_look_ != hash) ++version_;
    last_look_ = hash;
    return version_;
  }

  int open_edits_ = 0;
  mutable std::uint64_t version_ = 0;
  mutable std::optional<std::size_t> last_look_;
  mutable std::mutex looking_;
};

/// C is the Compute type of the values.
template <class C>
struct StorageWithGradient : ParameterStorage {
  StorageWithGradient(Dtype type, Index row_count, Index col_count) : typed_gradient(row_count, col_count) {
    dtype = type;
    rows = row_count;
    cols = col_count;
    const Index size = checked_product("Parameter", rows, cols);
    values = Buffer<std::byte>(checked_product("Parameter", size, info_of(dtype).bytes));
    gradient = &typed_gradient;
  }

  Gradient<C> typed_gradient;
};

/// Keeps an edit open for as long as it lives.
class OpenEdit {
 public:
  explicit OpenEdit(std::shared_ptr<ParameterStorage> storage) : storage_(std::move(storage)) { storage_->open_edit(); }
  OpenEdit(const OpenEdit& other) : OpenEdit(other.storage_) {}
  OpenEdit& operator=(const OpenEdit&) = delete;
  TRAINKERN_DETAIL_NOINLINE ~OpenEdit() { storage_->close_edit(); }

  [[nodiscard]] ParameterStorage& storage() const { return *storage_; }

 private:
  std::shared_ptr<ParameterStorage> storage_;
};

/// An Eigen::Map that keeps an edit open, so that `auto w = parameter.edit().eigen()` is safe to keep.
template <class Map>
class EditedMap : public Map {
 public:
  EditedMap(const Map& map, const OpenEdit& edit) : Map(map), edit_(edit) {}
  EditedMap(const EditedMap&) = default;

  /// As for any Map, assignment copies elements.
  using Map::operator=;
  EditedMap& operator=(const EditedMap& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    Map::operator=(static_cast<const Map&>(other));
    return *this;
  }

 private:
  OpenEdit edit_;
};

}  // namespace trainkern::detail
