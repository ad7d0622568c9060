#pragma once

// How a layer tells save_torch and load_torch what PyTorch calls its weights. Layers give only names and layouts, so a
// program that exchanges no files with PyTorch compiles next to nothing for it.

#include <cstddef>
#include <string_view>

#include "trainkern/module/module.hpp"

namespace trainkern::detail {

/// Where a layer stands in PyTorch's module. layer and reverse give the suffix of a recurrent weight: "_l1_reverse".
struct TorchPlace {
  std::size_t layer = 0;
  bool reverse = false;
  std::string_view prefix = {};  ///< Where a Linear stands in an nn.Sequential, which starts its names: "2.".
};

/// How PyTorch's tensor differs from the parameter.
struct TorchLayout {
  bool transposed = false;
  Index swapped_block = 0;  ///< The first two blocks of this many columns change places.

  bool operator==(const TorchLayout&) const = default;
};

/// One parameter as PyTorch knows it.
struct TorchWeight {
  std::string_view name;
  std::string_view addend = {};       ///< A second tensor, if the parameter stands for the sum of two.
  const TorchPlace* place = nullptr;  ///< For a recurrent layer.
  TorchLayout layout = {};
};

class TorchLayer;

/// What a layer gives its names to.
class TorchNames {
 public:
  virtual void add(AnyParameter& parameter, const TorchWeight& weight) = 0;
  /// A layer inside this one, whose weights PyTorch counts as this one's.
  virtual void add_part(TorchLayer& part, const TorchPlace& place) = 0;

  Check check;

 protected:
  explicit TorchNames(std::string_view function) : check{function} {}
  ~TorchNames() = default;
};

/// A Module that has a counterpart in torch.nn.
class TorchLayer : public LibraryLayer {
 public:
  /// Throws Error if PyTorch's layer cannot express this one.
  virtual void name_for_torch(TorchNames& names, const TorchPlace& place) = 0;

 protected:
  ~TorchLayer() = default;
};

/// For the layers of one nn.LSTM or nn.GRU.
template <class Layers>
TRAINKERN_DETAIL_COLD void name_stack_for_torch(TorchNames& names, Layers& layers) {
  names.check.that(!layers.empty(), "there are no layers");
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if constexpr (requires { layers[i].units(); }) {
      const bool fits = i == 0 || (layers[i].units() == layers[0].units() && layers[i].inputs() == layers[0].outputs());
      names.check.that(fits, "layer ", i,
                       " must have the units of layer 0 and take its outputs, as in PyTorch's stacks");
      names.add_part(layers[i], {.layer = i});
    } else {
      fail(names.check.function, "PyTorch has no stack of stacks");
    }
  }
}

}  // namespace trainkern::detail
