#pragma once

// Between PyTorch's weights and a cell's. A matrix is transposed, a GRU's first two gates change places, and an LSTM's
// two biases are added up.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <trainkern/rnn.hpp>
#include <vector>

#include "kernels.hpp"

namespace trainkern_torch {

/// The cell's name for each of so many weights of PyTorch's.
inline std::vector<std::string_view> weight_names(CellKind kind, std::size_t count) {
  std::vector<std::string_view> names{"kernel", "recurrent_kernel", "bias"};
  names.emplace_back(kind == CellKind::gru ? "recurrent_bias" : "bias");
  if (kind == CellKind::projected_lstm) names.emplace_back("projection");
  if (kind == CellKind::layer_norm_lstm)
    names.insert(names.end(), {"input_gain", "recurrent_gain", "c_gain", "c_bias"});
  if (count < names.size()) std::erase_if(names, [](std::string_view name) { return name.ends_with("bias"); });
  if (count != names.size())
    throw tk::Error("trainkern_torch: this kind of cell cannot have " + std::to_string(count) + " weights");
  return names;
}

/// A weight of PyTorch's has a row for each column of the cell's, so a vector is one column.
template <class T>
tk::MatrixView<T> as_matrix(const Tensor& weight) {
  if (weight.axes() != 1) return weight.matrix<T>();
  const tk::VectorView<T> vector = weight.vector<T>();
  return {vector.data(), vector.size(), 1};
}

/// A copy of one cell's weights, in PyTorch's layout.
template <class T>
class TorchWeights {
 public:
  /// Weights, or their gradients, in the cell's layout and under its names.
  using ByName = std::map<std::string_view, tk::Matrix<T>>;

  TorchWeights(CellKind kind, Tensors weights) : kind_(kind), names_(weight_names(kind, weights.size())) {
    for (const Tensor& weight : weights) values_.emplace_back(as_matrix<const T>(weight).eigen());
  }

  [[nodiscard]] tk::Index inputs() const { return values_[0].cols(); }
  [[nodiscard]] tk::Index outputs() const { return values_[1].cols(); }
  [[nodiscard]] tk::Index units() const { return values_[0].rows() / (kind_ == CellKind::gru ? 3 : 4); }

  [[nodiscard]] bool equal(Tensors weights) const {
    return std::ranges::equal(values_, weights, [](const tk::Matrix<T>& value, const Tensor& weight) {
      if (!weight.holds<T>()) return false;
      const tk::MatrixView<const T> other = as_matrix<const T>(weight);
      const auto bytes = static_cast<std::size_t>(value.size()) * sizeof(T);
      const bool is_laid_out_alike =
          other.rows() == value.rows() && other.cols() == value.cols() && other.row_stride() == other.cols();
      return is_laid_out_alike && std::memcmp(value.data(), other.data(), bytes) == 0;
    });
  }

  [[nodiscard]] ByName for_cell() const {
    ByName weights;
    for (std::size_t i = 0; i < values_.size(); ++i) {
      tk::Matrix<T> weight(values_[i].cols(), values_[i].rows());
      for_each_tile(values_[i], weight, [](const auto& torch_tile, auto cell_tile) { cell_tile = torch_tile; });
      const auto [place, is_first] = weights.try_emplace(names_[i]);
      if (is_first) {
        place->second = std::move(weight);
      } else {
        check_shape(weight, place->second.rows(), place->second.cols());
        place->second += weight;
      }
    }
    return weights;
  }

  [[nodiscard]] ByName zero_gradients() const {
    ByName gradients;
    for (std::size_t i = 0; i < values_.size(); ++i) gradients[names_[i]].setZero(values_[i].cols(), values_[i].rows());
    return gradients;
  }

  void write_gradients(const ByName& gradients, Tensors d_weights) const {
    if (d_weights.size() != values_.size()) throw tk::Error("trainkern_torch: each weight needs a gradient");
    for (std::size_t i = 0; i < values_.size(); ++i) {
      auto out = as_matrix<T>(d_weights[i]).eigen();
      check_shape(out, values_[i].rows(), values_[i].cols());
      for_each_tile(out, gradients.at(names_[i]),
                    [](auto torch_tile, const auto& cell_tile) { torch_tile = cell_tile; });
    }
  }

 private:
  /// Calls visit(a tile of PyTorch's matrix, the transposed tile of the cell's that has the same elements).
  void for_each_tile(auto& in_torch, auto& in_cell, const auto& visit) const {
    constexpr tk::Index tile = 64 / sizeof(T);  // a cache line
    const tk::Index blocks = kind_ == CellKind::gru ? 3 : 1, block_rows = in_torch.rows() / blocks;
    for (tk::Index block = 0; block < blocks; ++block) {
      const tk::Index cell_block = kind_ == CellKind::gru && block < 2 ? 1 - block : block;  // r, z, n and z, r, n
      for (tk::Index r = 0; r < block_rows; r += tile) {
        for (tk::Index c = 0; c < in_torch.cols(); c += tile) {
          const tk::Index rows = std::min(tile, block_rows - r), cols = std::min(tile, in_torch.cols() - c);
          visit(in_torch.block(block * block_rows + r, c, rows, cols),
                in_cell.block(c, cell_block * block_rows + r, cols, rows).transpose());
        }
      }
    }
  }

  CellKind kind_;
  std::vector<std::string_view> names_;
  std::vector<tk::Matrix<T>> values_;
};

/// The list that a cell takes.
template <class T>
std::vector<tk::NamedWeight<T>> named(std::map<std::string_view, tk::Matrix<T>>& matrices) {
  std::vector<tk::NamedWeight<T>> list;
  for (auto& [name, matrix] : matrices) list.push_back({.name = name, .value = matrix});
  return list;
}

}  // namespace trainkern_torch
