#pragma once

// The tensors of a TorchListing, on their way into and out of a file.

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "trainkern/checkpoint/migration/torch_names.hpp"
#include "trainkern/checkpoint/restore.hpp"
#include "trainkern/checkpoint/torch_mistakes.hpp"
#include "trainkern/checkpoint/writer.hpp"
#include "trainkern/module/state/access.hpp"

namespace trainkern::detail {

/// A parameter's values as PyTorch's tensor has them. Those of a vector lie in one column.
template <class T>
struct TransposedWeight {
  ParameterStorage* storage;
  Index swapped_block;  ///< The first two blocks of this many rows change places, for another order of gates.

  [[nodiscard]] Index rows() const { return storage->cols; }
  [[nodiscard]] Index cols() const { return storage->rows; }

  T& operator()(Index row, Index col) const {
    Index own_col = row;
    if (row < 2 * swapped_block) own_col = row < swapped_block ? row + swapped_block : row - swapped_block;
    return reinterpret_cast<T*>(storage->values.data())[col * storage->cols + own_col];
  }
};

/// Calls visit(TransposedWeight<T>, its shape).
template <class Visit>
void with_transposed(const TorchListing::Weight& weight, const Visit& visit) {
  ParameterStorage& storage = *storage_of(*weight.parameter);
  Shape shape = weight.parameter->shape();
  std::reverse(shape.begin(), shape.end());
  with_real_type(storage.dtype, [&]<class T>(T /*zero*/) {
    visit(TransposedWeight<T>{.storage = &storage, .swapped_block = weight.layout.swapped_block}, shape);
  });
}

/// Where PyTorch has two biases and we have their sum, the first gets the sum and the second zeros.
inline void write_torch_weight(const StateWriter& writer, const TorchListing::Weight& weight) {
  if (!weight.layout.transposed) return weight.parameter->save(writer.under(weight.name + weight.ending));
  with_transposed(weight, [&]<class T>(TransposedWeight<T> values, const Shape& shape) {
    writer.write_rows<T>(weight.name + weight.ending, shape, [values](Index first, Index count, T* out) {
      const Index cols = values.cols();
      for (Index row = 0; row < count; ++row) {
        for (Index col = 0; col < cols; ++col) out[row * cols + col] = values(first + row, col);
      }
    });
    if (weight.addend.empty()) return;
    writer.write_rows<T>(weight.addend + weight.ending, shape, [values](Index /*first*/, Index count, T* out) {
      std::fill_n(out, count * values.cols(), T{0});
    });
  });
}

/// Adds the named tensor to `sum`, which is empty before the first.
template <class T>
void add_stored(const StateReader& reader, const std::string& name, const Shape& shape, Buffer<T>& sum) {
  const auto found = reader.find<T>(name, shape);
  if (!found) return;
  Buffer<T> values(element_count(shape));
  found->read_rows(0, found->rows(), values.data());
  const auto is_finite = [](T value) { return std::isfinite(static_cast<Compute<T>>(value)); };
  for (Index i = 0; i < sum.size(); ++i) {
    const bool both_finite = is_finite(values[i]) && is_finite(sum[i]);
    values[i] += sum[i];
    if (both_finite && !is_finite(values[i])) return reader.refuse(name, "overflows as it is added to the other bias");
  }
  sum.swap(values);
}

inline void read_torch_weight(const StateReader& reader, const TorchListing::Weight& weight) {
  if (!weight.layout.transposed) return weight.parameter->load(reader.under(weight.name + weight.ending));
  with_transposed(weight, [&]<class T>(TransposedWeight<T> values, const Shape& shape) {
    const auto sum = std::make_shared<Buffer<T>>();
    add_stored(reader, weight.name + weight.ending, shape, *sum);
    if (!weight.addend.empty()) add_stored(reader, weight.addend + weight.ending, shape, *sum);
    if (sum->size() == 0) return;
    reader.on_commit([sum, values] {
      values.storage->note_load();
      for (Index row = 0; row < values.rows(); ++row) {
        for (Index col = 0; col < values.cols(); ++col) values(row, col) = (*sum)[row * values.cols() + col];
      }
    });
  });
}

/// Drops the ending, such as "_l0", from the weights that the file has under the names of an nn.LSTMCell or nn.GRUCell.
/// in_file(name) says whether the file has a tensor.
template <class InFile>
void follow_cell_names(TorchListing& model, const InFile& in_file) {
  for (TorchListing::Weight& weight : model.weights) {
    if (weight.may_be_cell && in_file(weight.name) && !in_file(weight.name + weight.ending)) weight.ending.clear();
  }
}

/// PyTorch has no place for generators, nor for the slots of hash tables.
inline constexpr Omissions torch_omissions{.slots = true, .generators = true};

template <class = void>  // so that it can be compiled once for many programs
std::vector<OutgoingTensor> torch_tensors(const TorchListing& model, const std::string& prefix) {
  OutgoingTensors tensors;
  tensors.omits = torch_omissions;
  const StateWriter writer(tensors, prefix);
  for (const TorchListing::Weight& weight : model.weights) write_torch_weight(writer, weight);
  for (const auto& [path, member, module] : model.states) {
    if (member != nullptr) member->save(writer.under(path));
    if (module != nullptr) ModuleState::save_own(*module, writer.under(path));
  }
  return std::move(tensors.list);
}

/// The tensors of the model, plus unchanged copies of those of `base` that they do not replace.
template <class = void>  // so that it can be compiled once for many programs
std::vector<OutgoingTensor> torch_tensors(TorchListing& model, const std::string& prefix, const Checkpoint& base) {
  follow_cell_names(model, [&](const std::string& name) { return base.tensors().contains(join_path(prefix, name)); });
  std::vector<OutgoingTensor> tensors = torch_tensors(model, prefix);
  std::set<std::string, std::less<>> replaced;
  for (const OutgoingTensor& tensor : tensors) replaced.insert(tensor.name);
  for (const TorchListing::Weight& weight : model.weights)
    if (const auto old_name = name_in_release_1(weight)) replaced.insert(join_path(prefix, *old_name));
  refuse_stale_tensors(base, tensors, replaced, prefix);
  for (const auto& [name, stored] : base.tensors()) {
    if (replaced.contains(name)) continue;
    file_of(*stored).record_crc(*stored);
    const auto copy = [tensor = stored](Index first, Index count, void* out) {
      file_of(*tensor).read_bytes(*tensor, first, count, out);
    };
    tensors.push_back(
        {.name = std::string(name), .dtype = stored->dtype, .shape = stored->shape, .unit_bytes = 1, .fill = copy});
  }
  return tensors;
}

/// Leaves each state and each tied weight in the listing once, and lets it load from any of its names.
inline void merge_repeats(Restore& restore, TorchListing& model) {
  std::vector<SecondPath> of_states, of_weights;
  std::map<const void*, std::string> first_states;
  std::erase_if(model.states, [&](const TorchListing::State& state) {
    const void* const identity = state.member != nullptr ? static_cast<const void*>(state.member) : state.module;
    const auto [first, is_first] = first_states.try_emplace(identity, state.path);
    if (!is_first && state.module != nullptr) of_states.push_back({.path = state.path, .first_path = first->second});
    return !is_first;
  });
  std::map<const ParameterStorage*, TorchListing::Weight> first_weights;
  std::erase_if(model.weights, [&](const TorchListing::Weight& weight) {
    const auto [position, is_first] = first_weights.try_emplace(storage_of(*weight.parameter).get(), weight);
    if (is_first) return false;
    const TorchListing::Weight& first = position->second;
    if (weight.layout != first.layout || weight.addend.empty() != first.addend.empty())
      restore.refuse(weight.name + weight.ending,
                     "is tied to " + first.name + first.ending + ", which PyTorch lays out otherwise");
    of_weights.push_back({.path = weight.name + weight.ending, .first_path = first.name + first.ending});
    if (!weight.addend.empty())
      of_weights.push_back({.path = weight.addend + weight.ending, .first_path = first.addend + first.ending});
    return true;
  });
  restore.merge_paths(restore.options().prefix, of_weights);
  restore.merge_paths(restore.options().prefix, of_states);
}

/// All of a load_torch but its commit.
template <class = void>  // so that it can be compiled once for many programs
void prepare_torch_load(Restore& restore, TorchListing model) {
  const std::string& prefix = restore.options().prefix;
  const StateReader reader(restore, prefix);
  restore.omits = torch_omissions;
  follow_cell_names(model, [&](const std::string& name) { return reader.contains(name); });
  follow_names_of_release_1(model, reader);
  if (model.whole != nullptr) refuse_wrong_loader(restore, *model.whole, model);
  merge_repeats(restore, model);
  for (const TorchListing::Weight& weight : model.weights) read_torch_weight(reader, weight);
  for (const auto& [path, member, module] : model.states) {
    if (member != nullptr) member->load(reader.under(path));
    if (module != nullptr) ModuleState::load_own(*module, reader.under(path));
  }
  restore.check([&](const std::string& name) { return lies_under(name, prefix); });
}

}  // namespace trainkern::detail
