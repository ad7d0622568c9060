#pragma once

// What a cell is made from, and its weights in all the forms that its calls need.

#include <memory>
#include <optional>

#include "trainkern/rnn/cpu/fused/fused_plan.hpp"
#include "trainkern/rnn/cpu/fused/small.hpp"
#include "trainkern/rnn/cpu/packed_cell.hpp"
#include "trainkern/rnn/program/compile.hpp"
#include "trainkern/rnn/program/interpreter.hpp"
#include "trainkern/rnn/program/trace.hpp"

namespace trainkern::detail {

template <class T, Repertoire repertoire>
EquationKernels<T> program_kernels() {
  return {.forward = run_program<T, Pass::forward, repertoire>, .backward = run_program<T, Pass::backward, repertoire>};
}

/// It is copied and never moved, so a cell that has been moved from keeps its shape.
template <class T>
struct CellRecipe {
  TRAINKERN_DETAIL_NOINLINE CellRecipe(const char* its_name, const CellDefinition& definition, Index inputs,
                                       Index units, const RnnOptions& its_options)
      : name(its_name), graph(Trace::of({name}, definition, inputs, units, its_options)), options(its_options) {}
  CellRecipe(const CellRecipe&) = default;
  CellRecipe& operator=(const CellRecipe&) = default;
  ~CellRecipe() = default;

  const char* name;
  std::shared_ptr<const Graph> graph;
  RnnOptions options;
  EquationKernels<Compute<T>> equations;

  // Of a hand-fused cell alone.
  std::optional<Wiring> wiring;
  bool can_join_gates = false;
  void (*evaluate_small)(const SmallWeights<Compute<T>>&, const RnnForward<T>&, const Context&) = nullptr;
};

template <class T>
class PackedWeights {
  using C = Compute<T>;

 public:
  PackedWeights() = default;

  /// Allocates the memory, which pack() fills.
  TRAINKERN_DETAIL_NOINLINE PackedWeights(const CellRecipe<T>& recipe, const Context& context)
      : isa_(context.isa), permits_bf16_(permits_bf16(context)), emulation_(context.emulation) {
    const CellShape& shape = recipe.graph->shape;
    const Index lanes = Tiling::of<C>(context.isa).lanes;
    const Layout layout{recipe.wiring.value_or(Wiring{}), shape.inputs, shape.units, recipe.options};
    // A small cell's time goes to its equations, and its two loops must give the same bits.
    Context products = context;
    products.precision = permits_bf16_ && !is_small(layout) ? Precision::bf16 : Precision::full;
    const auto make = [&](PackedCell<C>& cell, Plan plan) {
      cell.shape = &shape;
      cell.options = recipe.options;
      cell.plan = std::move(plan);
      cell.equations = recipe.equations;
      cell.multiplier = Multiplier<C>(products);
      cell.make_room();
    };
    if (!recipe.wiring) {
      make(packed_, compile(*recipe.graph, lanes));
      return;
    }
    make(packed_, FusedPlanner::plan(layout, shape, lanes, GateLayout::apart));
    if (!is_small(layout)) return;
    small_.reserve(layout, context.isa);
    if (recipe.can_join_gates) make(joined_, FusedPlanner::plan(layout, shape, lanes, GateLayout::joined));
  }

  /// Whether they were packed for this context's instruction set and precision.
  [[nodiscard]] bool are_packed_for(const Context& context) const {
    return context.isa == isa_ && permits_bf16(context) == permits_bf16_ && context.emulation == emulation_;
  }

  /// Throws the Error for a context that they are not packed for.
  [[noreturn]] void refuse(const Check& check, const Context& context) const {
    check.that(context.isa == isa_, "the context's isa is ", name_of(context.isa), ", but the weights were packed for ",
               name_of(isa_));
    fail(check.function, "the weights were packed for another precision than the context's: give set_weights the same");
  }

  /// It cannot fail.
  void pack(const WeightList<const C>& weights, const Context& context) {
    packed_.pack(weights, context);
    if (joined_.shape != nullptr) joined_.pack(weights, context);
    if (small_.strips.size() == 0) return;
    const Rows<const C> biases{.data = packed_.constants.data(), .stride = packed_.plan.fused_units};
    small_.pack({weights.find("kernel"), weights.find("recurrent_kernel")}, biases, isa_);
  }

  [[nodiscard]] const PackedCell<C>& packed_for(const CallMasks& masks) const {
    const bool gates_share_masks = masks.input.size() <= 1 && masks.recurrent.size() <= 1;
    return joined_.shape != nullptr && gates_share_masks ? joined_ : packed_;
  }
  [[nodiscard]] const SmallWeights<C>& for_small_loop() const { return small_; }

 private:
  /// Whether products may round their operands to bfloat16. A bfloat16 cell does unless the context says otherwise.
  static bool permits_bf16(const Context& context) {
    return context.precision == Precision::bf16 || (SixteenBit<T> && context.precision == Precision::inherit);
  }

  Isa isa_ = Isa::portable;
  bool permits_bf16_ = false;
  const ProductKernels<float>* emulation_ = nullptr;
  PackedCell<C> packed_;
  PackedCell<C> joined_;  // of a small LSTM, whose gates would each fill their vectors and tiles badly
  SmallWeights<C> small_;
};

}  // namespace trainkern::detail
