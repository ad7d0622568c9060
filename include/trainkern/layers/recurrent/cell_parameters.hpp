#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "trainkern/layers/initializers.hpp"
#include "trainkern/layers/recurrent/arguments.hpp"
#include "trainkern/layers/torch_layer.hpp"
#include "trainkern/rnn/cell_shape.hpp"

namespace trainkern::detail {

/// A Parameter for each weight of a layer's cell, but for the biases that its options leave out.
template <class T>
class CellParameters {
 public:
  /// The weights must outlive this. Each random draw takes one key, in their order.
  TRAINKERN_DETAIL_NOINLINE CellParameters(Module& layer, std::span<const CellWeight> weights,
                                           const RecurrentOptions& options, SeedGenerator& seeds) {
    for (const CellWeight& weight : weights) {
      if (weight.is_bias && !options.use_bias) continue;
      Entry& entry = entries_.emplace_back();
      entry.weight = &weight;
      entry.parameter = weight.is_vector ? std::make_unique<Parameter<T>>(layer, weight.name, weight.cols)
                                         : std::make_unique<Parameter<T>>(layer, weight.name, weight.rows, weight.cols);
      parameters_.push_back(entry.parameter.get());
      initialize(*entry.parameter, weight, options, seeds);
    }
    values_.resize_for_overwrite(std::ssize(entries_));
    gradients_.resize_for_overwrite(std::ssize(entries_));
  }

  [[nodiscard]] std::span<Parameter<T>* const> all() const { return parameters_; }

  /// The parameter of this name. Throws Error if there is none.
  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE Parameter<T>& named(std::string_view layer, std::string_view name) const {
    for (const Entry& entry : entries_) {
      if (entry.weight->name == name) return *entry.parameter;
    }
    fail(layer, "with these equations and options the layer has no ", name);
  }

  std::span<const NamedWeight<const T>> values() {
    Index i = 0;
    for (const Entry& entry : entries_)
      values_[i++] = NamedWeight<const T>{entry.weight->name, entry.parameter->value()};
    return {values_.data(), entries_.size()};
  }

  /// The cell makes all of the weights' gradients or none, so that of a frozen one goes to a sink.
  TRAINKERN_DETAIL_NOINLINE std::span<const NamedWeight<T>> gradients() {
    if (std::none_of(parameters_.begin(), parameters_.end(), [](const auto* own) { return own->trainable(); }))
      return {};
    Index i = 0;
    for (Entry& entry : entries_) {
      MatrixView<T> gradient = prepare_grad(*entry.parameter);
      if (!gradient.given()) {
        gradient = entry.sink.matrix(entry.weight->rows, entry.weight->cols);
        std::fill_n(gradient.data(), gradient.size(), T{0});
      }
      gradients_[i++] = NamedWeight<T>{entry.weight->name, gradient};
    }
    return {gradients_.data(), entries_.size()};
  }

  /// A weight that the equations give no name for PyTorch keeps its own name and its shape.
  TRAINKERN_DETAIL_COLD void name_for_torch(TorchNames& names, const TorchPlace& place, Index swapped_block) {
    for (const Entry& entry : entries_) {
      const CellWeight& weight = *entry.weight;
      const bool is_renamed = !weight.torch_name.empty();
      names.add(*entry.parameter, {.name = is_renamed ? weight.torch_name : weight.name,
                                   .addend = weight.torch_addend,
                                   .place = &place,
                                   .layout = {.transposed = is_renamed, .swapped_block = swapped_block}});
    }
  }

 private:
  struct Entry {
    const CellWeight* weight = nullptr;
    std::unique_ptr<Parameter<T>> parameter;
    ViewBuffer<T> sink;
  };

  static void initialize(Parameter<T>& parameter, const CellWeight& weight, const RecurrentOptions& options,
                         SeedGenerator& seeds) {
    using Kind = Initializer::Kind;
    const Initializer& initializer = weight.initializer;
    if (initializer.kind == Kind::glorot_uniform) return glorot_uniform(parameter, seeds.next());
    if (initializer.kind == Kind::forget_gate && !options.unit_forget_bias) return;

    const auto edit = parameter.edit();
    const MatrixView<T> value = edit.view();
    if (initializer.kind == Kind::orthogonal) {
      const Index rows = weight.rows / weight.blocks;
      for (Index block = 0; block < weight.blocks; ++block)
        fill_orthogonal(MatrixView<T>(row_data(value, block * rows), rows, weight.cols), seeds.next());
    } else if (initializer.kind == Kind::function) {
      Index i = 0;  // fill_random goes along the rows
      fill_random(value, seeds.next(), [&](auto words) {
        const Index place = i++;
        return initializer.function(place / weight.cols, place % weight.cols, unit_interval(words[0]));
      });
    } else if (!initializer.constants.empty()) {
      // Each constant fills an equal block of the columns.
      const Index block_cols = weight.cols / std::ssize(initializer.constants);
      for (Index i = 0; i < value.size(); ++i) {
        const Index col = i % weight.cols;
        value.data()[i] = static_cast<T>(initializer.constants[static_cast<std::size_t>(col / block_cols)]);
      }
    }
  }

  std::vector<Entry> entries_;
  std::vector<Parameter<T>*> parameters_;
  Buffer<NamedWeight<const T>> values_;
  Buffer<NamedWeight<T>> gradients_;
};

}  // namespace trainkern::detail
