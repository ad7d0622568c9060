#pragma once

// A cell's weights or their gradients, as a call has named them.

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "trainkern/rnn/arguments.hpp"
#include "trainkern/rnn/cell_shape.hpp"

namespace trainkern::detail {

/// It refers to the caller's list, whose elements may be const or not, or holds the four of an RnnWeights.
template <class T>
class WeightList {
  using Mutable = std::remove_const_t<T>;

 public:
  WeightList(const CellShape& shape, std::span<const NamedWeight<Mutable>> named) : shape_(&shape), writable_(named) {}
  WeightList(const CellShape& shape, std::span<const NamedWeight<const Mutable>> named)
      : shape_(&shape), readable_(named) {}
  WeightList(const CellShape& shape, const RnnWeights<T>& weights)
      : shape_(&shape),
        usual_{{{"kernel", weights.kernel},
                {"recurrent_kernel", weights.recurrent_kernel},
                {"bias", as_row(weights.bias)},
                {"recurrent_bias", as_row(weights.recurrent_bias)}}},
        usual_count_(usual_.size()) {}

  /// Those that the call has listed, absent or not.
  [[nodiscard]] std::size_t size() const { return usual_count_ + writable_.size() + readable_.size(); }
  [[nodiscard]] NamedWeight<T> listed(std::size_t i) const {
    if (usual_count_ > 0) return usual_[i];
    if constexpr (std::is_const_v<T>) {
      if (!readable_.empty()) return readable_[i];
    }
    return {writable_[i].name, writable_[i].value};
  }

  /// Whether all are absent.
  [[nodiscard]] bool empty() const {
    for (std::size_t i = 0; i < size(); ++i) {
      if (listed(i).value.given()) return false;
    }
    return true;
  }

  /// Absent if it is not listed.
  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE MatrixView<T> find(std::string_view name) const {
    for (std::size_t i = 0; i < size(); ++i) {
      if (listed(i).name == name) return listed(i).value;
    }
    return {};
  }

  /// By its place in CellShape::weights. -1 is absent.
  MatrixView<T> operator[](int weight) const {
    return weight < 0 ? MatrixView<T>() : find(shape_->weights[static_cast<std::size_t>(weight)].name);
  }

 private:
  static MatrixView<T> as_row(const VectorView<T>& vector) {
    return vector.given() ? MatrixView<T>(vector.data(), 1, vector.size()) : MatrixView<T>();
  }

  const CellShape* shape_;
  std::span<const NamedWeight<Mutable>> writable_;
  std::span<const NamedWeight<const Mutable>> readable_;
  std::array<NamedWeight<T>, 4> usual_ = {};
  std::size_t usual_count_ = 0;
};

/// Those of a backward pass.
template <class T>
WeightList<Compute<T>> gradients_in(const CellShape& shape, const RnnBackward<T>& arguments) {
  if (arguments.d_named_weights.empty()) return {shape, arguments.d_weights};
  return {shape, arguments.d_named_weights};
}

}  // namespace trainkern::detail
