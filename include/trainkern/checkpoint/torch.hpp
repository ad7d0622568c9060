#pragma once

// The state_dict of torch.nn.LSTM and torch.nn.GRU, as a safetensors file. See docs/porting.md.

#include <algorithm>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "trainkern/checkpoint/reader.hpp"
#include "trainkern/checkpoint/writer.hpp"
#include "trainkern/layers/recurrent/bidirectional.hpp"
#include "trainkern/layers/recurrent/stacked.hpp"

namespace trainkern {
namespace detail {

/// PyTorch keeps weights transposed, and its GRU has the gates r, z, n where ours has z, r, h.
template <class Layer>
Index column_of_torch_row(const Layer& layer, Index row) {
  const Index units = layer.units();
  if (Layer::has_c || row >= 2 * units) return row;
  return row < units ? row + units : row - units;
}

template <class T>
Shape torch_shape(const Parameter<T>& parameter) {
  const Shape shape = parameter.shape();
  return {shape.rbegin(), shape.rend()};
}

template <class Layer>
void check_torch_options(const Check& check, const Layer& layer, bool reverse) {
  const RecurrentOptions& options = layer.options();
  check.that(options.activation == Activation::tanh && options.recurrent_activation == Activation::sigmoid,
             "PyTorch's layers have only the activations tanh and sigmoid");
  check.that(Layer::has_c || options.reset_after, "reset_after is false, but PyTorch's GRU always resets after");
  check.that(options.reverse == reverse, "reverse is set, but PyTorch runs backwards only in a bidirectional layer");
}

/// Calls visit(layer, suffix) for each Lstm or Gru in `model`, with the ending of its tensors' names.
template <class Model, class Visit>
void for_each_torch_layer(const Check& check, Model& model, const Visit& visit, const std::string& suffix = "_l0") {
  if constexpr (requires { model.layers; }) {
    for_each_torch_layer(check, model.layers, visit);
  } else if constexpr (requires { model.size(); }) {
    check.that(!model.empty(), "there are no layers");
    for (std::size_t i = 0; i < model.size(); ++i) {
      check.that(i == 0 || (model[i].units() == model[0].units() && model[i].inputs() == model[0].outputs()), "layer ",
                 i, " must have the units of layer 0 and take its outputs, as in PyTorch's stacks");
      for_each_torch_layer(check, model[i], visit, "_l" + std::to_string(i));
    }
  } else if constexpr (requires { model.merge(); }) {
    check.that(model.merge() == Merge::concatenate, "PyTorch's bidirectional layers only concatenate");
    for_each_torch_layer(check, model.forward_layer(), visit, suffix);
    for_each_torch_layer(check, model.backward_layer(), visit, suffix + "_reverse");
  } else if constexpr (requires { model.share(); }) {
    for_each_torch_layer(check, *model, visit);
  } else {
    check_torch_options(check, model, suffix.ends_with("_reverse"));
    visit(model, suffix);
  }
}

template <class Layer, class T>
void write_torch_tensor(const StateWriter& writer, const std::string& name, const Layer& layer,
                        const Parameter<T>& parameter) {
  writer.write_rows<T>(name, torch_shape(parameter), [&layer, &parameter](Index first, Index count, T* out) {
    const MatrixView<const T> value = parameter.value();
    for (Index row = first; row < first + count; ++row) {
      T* const to = out + (row - first) * value.rows();
      for (Index i = 0; i < value.rows(); ++i) to[i] = value(i, column_of_torch_row(layer, row));
    }
  });
}

/// At the commit, sets the parameter to the sum of the named tensors.
template <class Layer, class T>
void read_torch_tensors(const StateReader& reader, const std::vector<std::string>& names, const Layer& layer,
                        Parameter<T>& parameter) {
  const auto sum = std::make_shared<Buffer<T>>();
  for (const std::string& name : names) {
    const auto found = reader.find<T>(name, torch_shape(parameter));
    if (!found) continue;
    Buffer<T> values(parameter.size());
    found->read_rows(0, found->rows(), values.data());
    for (Index i = 0; i < sum->size(); ++i) values[i] += (*sum)[i];
    sum->swap(values);
  }
  if (sum->size() == 0) return;
  reader.on_commit([sum, &layer, &parameter] {
    const auto value = parameter.edit();
    for (Index row = 0; row < value.cols(); ++row) {
      for (Index i = 0; i < value.rows(); ++i)
        value(i, column_of_torch_row(layer, row)) = (*sum)[row * value.rows() + i];
    }
  });
}

}  // namespace detail

/// Writes the weights of `model` under PyTorch's names, each after `prefix` and a dot if a prefix is given.
///
/// model is an Lstm, a Gru or a Bidirectional, or a Stacked or TrackedVector of them. An LSTM's bias becomes bias_ih,
/// and bias_hh is zeros. The save is atomic. Throws Error if the file cannot be written, or if PyTorch has no such
/// model: other activations, reset_after false, reverse, another merge, or an uneven stack.
template <class Model>
void save_torch(const std::filesystem::path& path, const Model& model, std::string_view prefix = {}) {
  using namespace detail;
  OutgoingTensors tensors;
  const StateWriter writer(tensors, without_final_dot(prefix));
  for_each_torch_layer({"save_torch"}, model, [&]<class Layer>(const Layer& layer, const std::string& suffix) {
    using T = typename Layer::Scalar;
    write_torch_tensor(writer, "weight_ih" + suffix, layer, layer.kernel());
    write_torch_tensor(writer, "weight_hh" + suffix, layer, layer.recurrent_kernel());
    if (!layer.options().use_bias) return;
    write_torch_tensor(writer, "bias_ih" + suffix, layer, layer.bias());
    if constexpr (Layer::has_c) {
      writer.write_rows<T>("bias_hh" + suffix, layer.bias().shape(),
                           [](Index, Index count, T* out) { std::fill_n(out, count, T{0}); });
    } else {
      write_torch_tensor(writer, "bias_hh" + suffix, layer, layer.recurrent_bias());
    }
  });
  write_safetensors("save_torch", path, tensors.list, {{"format", "pt"}});
}

/// Loads weights that PyTorch saved into `model`, which is as for save_torch. An LSTM's two biases are summed.
///
/// Throws Error, with nothing changed, as load() and save_torch() do. For a layer within a larger state_dict,
/// give its name as options.prefix.
template <class Model>
void load_torch(const std::filesystem::path& path, Model& model, const LoadOptions& options = {}) {
  using namespace detail;
  const SafetensorsFile file("load_torch", path);
  Restore restore(file, options);
  const std::string& prefix = restore.options().prefix;
  const StateReader reader(restore, prefix);
  for_each_torch_layer({"load_torch"}, model, [&]<class Layer>(Layer& layer, const std::string& suffix) {
    read_torch_tensors(reader, {"weight_ih" + suffix}, layer, layer.kernel());
    read_torch_tensors(reader, {"weight_hh" + suffix}, layer, layer.recurrent_kernel());
    if (!layer.options().use_bias) return;
    if constexpr (Layer::has_c) {
      read_torch_tensors(reader, {"bias_ih" + suffix, "bias_hh" + suffix}, layer, layer.bias());
    } else {
      read_torch_tensors(reader, {"bias_ih" + suffix}, layer, layer.bias());
      read_torch_tensors(reader, {"bias_hh" + suffix}, layer, layer.recurrent_bias());
    }
  });
  restore.finish(prefix);
}

}  // namespace trainkern
