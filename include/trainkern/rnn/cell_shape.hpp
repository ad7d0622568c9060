#pragma once

// What a cell takes and gives, which is all that the checks and the layers know of it.

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "trainkern/core/types.hpp"

namespace trainkern {

/// How a layer fills a weight of its cell.
///
/// The default is Keras's: zeros for a vector, orthogonal for a matrix whose operand depends on a state, and Glorot's
/// uniform draw for any other matrix.
struct Initializer {
  /// Gives an element from its place and from a uniform draw in [0, 1).
  using Function = std::function<double(Index row, Index column, double draw)>;

  /// Which of the constructors or functions below made it.
  enum class Kind { automatic, constants, forget_gate, glorot_uniform, orthogonal, function };

  Initializer() = default;
  /// The same value everywhere.
  Initializer(double value) : Initializer({value}) {}
  /// Cuts the columns into equal blocks, one for each value, and fills each block with its value.
  Initializer(std::initializer_list<double> values) : kind(Kind::constants), constants(values) {}

  /// Uniform within +-sqrt(6 / (rows + columns)).
  static Initializer glorot_uniform() { return of(Kind::glorot_uniform); }
  /// Orthonormal rows, or columns if there are fewer of those. Each block of a block product is drawn by itself.
  static Initializer orthogonal() { return of(Kind::orthogonal); }

  /// Zeros, but ones in block `gate` of `gates`, unless the layer's unit_forget_bias is false.
  /// Throws Error unless `gate` lies in [0, gates).
  static Initializer forget_gate(int gate, int gates) {
    Initializer initializer = of(Kind::forget_gate);
    if (gate < 0 || gate >= gates) detail::fail("Initializer::forget_gate", "there is no gate ", gate, " of ", gates);
    for (int g = 0; g < gates; ++g) initializer.constants.push_back(g == gate ? 1 : 0);
    return initializer;
  }

  /// Uniform in [low, high).
  static Initializer uniform(double low, double high) {
    return from_function([=](Index /*row*/, Index /*column*/, double draw) { return low + draw * (high - low); });
  }

  /// Anything else, such as the identity. Throws Error if the function is empty.
  static Initializer from_function(Function function) {
    Initializer initializer = of(Kind::function);
    if (!function) detail::fail("Initializer::from_function", "the function is empty");
    initializer.function = std::move(function);
    return initializer;
  }

  Kind kind = Kind::automatic;    ///< Which of the members below counts.
  std::vector<double> constants;  ///< By block of columns; none means zeros.
  Function function;              ///< For Kind::function.

 private:
  static Initializer of(Kind its_kind) {
    Initializer initializer;
    initializer.kind = its_kind;
    return initializer;
  }
};

/// A weight that a cell's equations declare.
struct CellWeight {
  std::string name;                                ///< In a layer, the path of its parameter.
  Index rows = 1, cols = 0;                        ///< A vector has one row.
  bool is_vector = false;                          ///< Otherwise it is the right operand of products.
  bool is_bias = false;                            ///< It may be left out, and then counts as zeros.
  Index blocks = 1;                                ///< Of a block product. They lie one below the other.
  Initializer initializer = {};                    ///< Never automatic.
  std::string torch_name = {}, torch_addend = {};  ///< From CellBuilder::torch_name, or empty.
};

namespace detail {

struct ZoneoutMask {
  Index width = 0;
  double rate = 0;
};

struct CellShape {
  Index inputs = 0, units = 0, outputs = 0;
  Index h_size = 0, c_size = 0;
  std::vector<CellWeight> weights = {};                       // matrices first, and then by name
  std::vector<Index> input_masks = {}, recurrent_masks = {};  // their widths
  std::vector<ZoneoutMask> zoneout_masks = {};

  /// The weight of that name, or null.
  [[nodiscard]] const CellWeight* weight(std::string_view name) const {
    for (const CellWeight& candidate : weights) {
      if (candidate.name == name) return &candidate;
    }
    return nullptr;
  }
};

}  // namespace detail
}  // namespace trainkern
