#pragma once

// A cell's weights or their gradients, as a call has named them.

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "trainkern/rnn/arguments.hpp"
#include "trainkern/rnn/cell_shape.hpp"

namespace trainkern::detail {

/// Refers to the caller's list of NamedWeights, const or not, or holds the four fields of an RnnWeights.
template <class T>
class WeightList {
  using Mutable = std::remove_const_t<T>;

 public:
  WeightList(const CellShape& shape, std::span<const NamedWeight<Mutable>> named) : shape_(&shape), writable_(named) {}
  WeightList(const CellShape& shape, std::span<const NamedWeight<const Mutable>> named)
      : shape_(&shape), readable_(named) {}
  WeightList(const CellShape& shape, const RnnWeights<T>& weights)
      : shape_(&shape),
        fields_{{{"kernel", weights.kernel},
                 {"recurrent_kernel", weights.recurrent_kernel},
                 {"bias", as_row(weights.bias)},
                 {"recurrent_bias", as_row(weights.recurrent_bias)}}},
        field_count_(fields_.size()) {}

  /// How many weights the call has listed, absent or not.
  [[nodiscard]] std::size_t size() const { return field_count_ + writable_.size() + readable_.size(); }
  [[nodiscard]] NamedWeight<T> listed(std::size_t i) const {
    if (field_count_ > 0) return fields_[i];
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

  /// By its index in CellShape::weights. -1 gives an absent view.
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
  std::array<NamedWeight<T>, 4> fields_ = {};
  std::size_t field_count_ = 0;
};

/// The weights' gradients of a backward pass, from d_named_weights or else from d_weights.
template <class T>
WeightList<Compute<T>> gradients_in(const CellShape& shape, const RnnBackward<T>& arguments) {
  if (arguments.d_named_weights.empty()) return {shape, arguments.d_weights};
  return {shape, arguments.d_named_weights};
}

}  // namespace trainkern::detail
