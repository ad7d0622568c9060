#pragma once

#include <string_view>
#include <type_traits>

#include "trainkern/rnn/cell.hpp"

namespace trainkern {

/// An LstmCell or a GruCell: a RecurrentCell whose equations are also fused by hand.
template <class T, class Equations>
class RnnCell : public RecurrentCell<T> {
 public:
  static constexpr int gates = Equations::gates;
  static constexpr bool has_c = Equations::has_c;

  /// Throws Error if a size is below 1, or if the options ask for the fused backend where it does not apply.
  RnnCell(Index inputs, Index units, const RnnOptions& options = {});

  /// Takes a copy of the weights, packed for the context. Call it again after they change.
  ///
  /// Throws Error on a missing kernel, a wrong shape, or a recurrent_bias that this cell does not have.
  void set_weights(const RnnWeights<const Compute<T>>& weights, const Context& context = {}) {
    this->set_listed_weights({this->shape(), weights}, context);
  }

 private:
  template <class>
  friend class RecurrentLayer;

  static constexpr const char* layer_name = has_c ? "Lstm" : "Gru";
  static constexpr bool can_fuse = std::is_same_v<Compute<T>, float>;

  /// Why the fused backend cannot run with these options, as the end of a message. Empty if it can.
  static std::string_view obstacle_to_fusing(const RnnOptions& options);
  static detail::CellRecipe<T> recipe_of(Index inputs, Index units, const RnnOptions& options);
};

template <class T, class Equations>
TRAINKERN_DETAIL_NOINLINE RnnCell<T, Equations>::RnnCell(Index inputs, Index units, const RnnOptions& options)
    : RecurrentCell<T>(recipe_of(inputs, units, options)) {}

template <class T, class Equations>
std::string_view RnnCell<T, Equations>::obstacle_to_fusing(const RnnOptions& options) {
  if (!can_fuse) return "takes float only, and this cell is double";
  if (options.activation != Activation::tanh) return "needs tanh as activation";
  if (options.recurrent_activation != Activation::sigmoid) return "needs sigmoid as recurrent_activation";
  if (options.zoneout > 0 || options.zoneout_c > 0) return "has no zoneout";
  return {};
}

template <class T, class Equations>
detail::CellRecipe<T> RnnCell<T, Equations>::recipe_of(Index inputs, Index units, const RnnOptions& options) {
  using namespace detail;
  CellRecipe<T> recipe(Equations::name, Equations::define, inputs, units, options);
  const std::string_view obstacle = obstacle_to_fusing(options);
  Check{Equations::name}.that(options.backend != Backend::fused || obstacle.empty(), "backend is fused, but that ",
                              obstacle);
  recipe.equations = program_kernels<Compute<T>, Repertoire::of_gates>();
  if constexpr (can_fuse) {
    if (options.backend == Backend::standard || !obstacle.empty()) return recipe;
    recipe.equations = EquationKernels<float>{.forward = gate_kernel<Equations, Pass::forward>,
                                              .backward = gate_kernel<Equations, Pass::backward>};
    recipe.wiring = Equations::wiring(options);
    recipe.can_join_gates = Equations::can_join_gates;
    recipe.evaluate_small = evaluate_small<Equations, T>;
  }
  return recipe;
}

}  // namespace trainkern
