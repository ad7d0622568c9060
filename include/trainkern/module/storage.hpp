#pragma once

// What parameters that are tied share.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include "trainkern/module/gradient.hpp"
#include "trainkern/module/state/tensor.hpp"

namespace trainkern::detail {

/// The writable views of a parameter that are open. A write can come through one at any time, so meanwhile the only way
/// to notice it is to compare the values with those of the last look.
class OpenEdits {
 public:
  [[nodiscard]] bool any() const { return count_ > 0; }
  [[nodiscard]] bool looked() const { return last_look_.has_value(); }

  void open() { ++count_; }
  void close() {
    if (--count_ == 0) last_look_.reset();
  }

  /// Raises the version unless the values are as they were, and returns it.
  TRAINKERN_DETAIL_NOINLINE std::uint64_t look(const Buffer<std::byte>& values, std::uint64_t& version) const {
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), static_cast<std::size_t>(values.size()));
    const std::size_t hash = std::hash<std::string_view>{}(bytes);
    const std::scoped_lock guard(looking_);  // a const parameter may be shared between threads
    if (last_look_ != hash) ++version;
    last_look_ = hash;
    return version;
  }

 private:
  int count_ = 0;
  mutable std::optional<std::size_t> last_look_;
  mutable std::mutex looking_;
};

struct ParameterStorage {
  OpenEdits edits;

  // A step reads what follows, and the start of the Gradient after it: in all, about bytes_for_a_step.
  static constexpr Index bytes_for_a_step = 144;
  mutable std::uint64_t known_version = 0;
  Dtype dtype = Dtype::f32;
  bool trainable = true;
  Index rows = 0, cols = 0;
  Buffer<std::byte> values;
  AnyGradient* gradient = nullptr;

  /// It rises with every change.
  [[nodiscard]] std::uint64_t version() const {
    return edits.any() ? edits.look(values, known_version) : known_version;
  }
  void raise_version() { ++known_version; }

  void close_edit() {
    if (edits.looked()) edits.look(values, known_version);
    edits.close();
  }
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
  explicit OpenEdit(std::shared_ptr<ParameterStorage> storage) : storage_(std::move(storage)) {
    storage_->edits.open();
  }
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
