#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainkern/module/state/access.hpp"
#include "trainkern/module/state/outgoing.hpp"

namespace trainkern::detail {

/// A copy in memory of all that a model saves beside its Parameters: generators, carried state, hash tables.
template <class = void>  // so that only a program that takes one compiles it
class StateSnapshot final : LoadPlan, TensorFile {
 public:
  explicit StateSnapshot(Module& root) : listing_(Listing::of(root)) {
    OutgoingTensors outgoing;
    ModuleState::save_rest(*listing_, StateWriter(outgoing));
    for (const OutgoingTensor& tensor : outgoing.list) {
      tensors_[tensor.name] =
          TensorInfo{.dtype = tensor.dtype, .shape = tensor.shape, .file = this, .number = data_.size()};
      Buffer<std::byte>& bytes = data_.emplace_back(element_count(tensor.shape) * info_of(tensor.dtype).bytes);
      if (bytes.size() > 0) tensor.fill(0, bytes.size() / tensor.unit_bytes, bytes.data());
    }
  }

  StateSnapshot(const StateSnapshot&) = delete;
  StateSnapshot& operator=(const StateSnapshot&) = delete;

  void restore() {
    changes_.clear();
    ModuleState::load_rest(*listing_, StateReader(*this));
    for (const auto& change : changes_) change();
  }

  [[nodiscard]] const TensorInfo& tensor(const std::string& name) {
    if (!contains(name)) refuse(name, "is loaded, but was not saved");
    return tensors_[name];
  }

  /// What is written here reaches the model at the next restore().
  template <class T>
  [[nodiscard]] MatrixView<T> values(const TensorInfo& stored) {
    return {reinterpret_cast<T*>(data_[stored.number].data()), rows_of(stored.shape), row_size_of(stored.shape)};
  }

 private:
  void read(const TensorInfo& stored, Index first, Index count, Dtype dtype, void* out) override {
    const Index bytes = info_of(dtype).bytes;
    std::copy_n(data_[stored.number].data() + first * bytes, count * bytes, static_cast<std::byte*>(out));
  }

  const TensorInfo* find(const std::string& name, Dtype dtype, const Shape& shape) override {
    const TensorInfo& stored = tensor(name);
    if (stored.dtype != dtype || !has_shape(stored, shape))
      refuse(name, "is loaded with another type or shape than it was saved with");
    return &stored;
  }

  [[nodiscard]] bool contains(const std::string& name) const override { return tensors_.contains(name); }
  void refuse(std::string_view name, std::string_view why) override { fail("load_state", name, " ", why); }
  void on_commit(std::function<void()> change) override { changes_.push_back(std::move(change)); }
  void read_on_commit(const TensorInfo& stored, const StridedRows<void>& out) override {
    on_commit([&stored, out] { read_strided(stored, out); });
  }

  std::shared_ptr<const Listing> listing_;
  TensorTable tensors_;
  std::vector<Buffer<std::byte>> data_;
  std::vector<std::function<void()>> changes_;
};

}  // namespace trainkern::detail
