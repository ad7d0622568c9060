#pragma once

#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "trainkern/rnn/checks.hpp"
#include "trainkern/rnn/cpu/fused/backward.hpp"
#include "trainkern/rnn/cpu/fused/forward.hpp"
#include "trainkern/rnn/cpu/fused/small.hpp"
#include "trainkern/rnn/cpu/standard.hpp"
#include "trainkern/rnn/mistyped.hpp"

namespace trainkern::detail {

/// What a cell's functions call themselves in an Error.
struct CellNames {
  std::string_view cell, set_weights, forward, backward;
};

template <class T, class Cell>
class RecurrentLayer;

/// The public face of LstmCell and GruCell. A const cell may be used by many threads at once.
template <class T, class Equations>
class RnnCell {
  static_assert(FullPrecision<T> || std::is_same_v<T, Eigen::bfloat16>,
                "recurrent cells take float or double, or Eigen::bfloat16");
  static constexpr bool can_fuse = std::is_same_v<Compute<T>, float>;

 public:
  static constexpr int gates = Equations::gates;
  static constexpr bool has_c = Equations::has_c;

  /// Throws Error if a size is below 1, or if the options ask for the fused backend where it does not apply.
  RnnCell(Index inputs, Index units, const RnnOptions& options = {});

  [[nodiscard]] Index inputs() const { return layout_.inputs; }
  [[nodiscard]] Index units() const { return layout_.units; }
  [[nodiscard]] const RnnOptions& options() const { return layout_.options; }

  /// The one that runs: fused or standard.
  [[nodiscard]] Backend backend() const { return fused_ ? Backend::fused : Backend::standard; }

  /// Takes a copy of the weights, packed for the context's instruction set. Call it again after they change.
  ///
  /// Throws Error on a missing kernel, a wrong shape, or a recurrent_bias that this cell does not have.
  void set_weights(const RnnWeights<const Compute<T>>& weights, const Context& context = {});

  /// Runs one step or a whole sequence. Training overwrites the tape, and every argument may be reused afterwards.
  ///
  /// Evaluation leaves what the tape holds alone, and only borrows its scratch if the context has none.
  /// Throws Error, before anything is written, on arguments that break the rules of RnnForward, if weights
  /// were never set, or if they were packed for another instruction set than the context's.
  void forward(const RnnForward<T>& arguments, RnnTape<T>& tape, const Context& context = {}) const {
    forward_in(Phase::real, arguments, tape, context);
  }

  /// Evaluation, which needs no tape: as above with `training` false, whatever the arguments say.
  void forward(const RnnForward<T>& arguments, const Context& context = {}) const {
    evaluate(Phase::real, arguments, nullptr, context);
  }

  /// Goes back through the call that filled the tape, and uses the tape up.
  ///
  /// Throws Error, before anything is written, on arguments that break the rules of RnnBackward, and on a
  /// tape that is used up or that this cell has not filled since its last set_weights.
  void backward(const RnnBackward<T>& arguments, RnnTape<T>& tape, const Context& context = {}) const {
    backward_in(Phase::real, arguments, tape, context);
  }

  /// @cond
  // These only turn a field of the wrong type into an error that names it.
  template <class = void>
  void set_weights(const MistypedWeights<const Compute<T>>& weights, const Context& context = {});
  template <class = void>
  void forward(const MistypedRnnForward<T>& arguments, RnnTape<T>& tape, const Context& context = {}) const;
  template <class = void>
  void forward(const MistypedRnnForward<T>& arguments, const Context& context = {}) const;
  template <class = void>
  void backward(const MistypedRnnBackward<T>& arguments, RnnTape<T>& tape, const Context& context = {}) const;
  /// @endcond

 private:
  template <class, class>
  friend class RecurrentLayer;

  static std::string_view obstacle_to_fusing(const RnnOptions& options);
  void check_ready(const Check& check, const Context& context) const;
  void forward_in(Phase phase, const RnnForward<T>& arguments, RnnTape<T>& tape, const Context& context) const;
  void backward_in(Phase phase, const RnnBackward<T>& arguments, RnnTape<T>& tape, const Context& context) const;
  void evaluate(Phase phase, const RnnForward<T>& arguments, TapeScratch* scratch, const Context& context) const;
  void run_forward(Phase phase, const RnnForward<T>& arguments, Recording<Compute<T>>* recording, Workspace& workspace,
                   const Context& context) const;

  Layout layout_;
  bool fused_ = false;
  FusedCell<float> packed_;
  StandardBackend<Compute<T>, Equations> standard_;
  BiasesSet biases_;
  Isa isa_ = Isa::portable;
  OwnSnapshot snapshot_;  // without a token until weights are set
};

template <class T, class Equations>
RnnCell<T, Equations>::RnnCell(Index inputs, Index units, const RnnOptions& options)
    : layout_(checked_layout({Equations::names.cell}, Equations::wiring(options), inputs, units, options)) {
  const Check check{Equations::names.cell};
  const std::string_view obstacle = obstacle_to_fusing(options);
  check.that(options.backend != Backend::fused || obstacle.empty(), "backend is fused, but that ", obstacle);
  fused_ = options.backend != Backend::standard && obstacle.empty();
}

template <class T, class Equations>
void RnnCell<T, Equations>::set_weights(const RnnWeights<const Compute<T>>& weights, const Context& context) {
  const Check check{Equations::names.set_weights};
  check_context(check.function, context);
  check_weights(check, layout_, weights);
  std::shared_ptr<const char> token = snapshot_.token ? snapshot_.token : std::make_shared<const char>();
  if constexpr (can_fuse) {
    // Only a packing for another instruction set needs other memory, and the old one must outlast a failure to get it.
    FusedCell<float> fresh;
    FusedCell<float>& packing = context.isa == isa_ ? packed_ : fresh;
    // A small cell's time goes to its equations, and its two loops must give the same bits.
    const OperandFormat format =
        is_small(layout_) ? operand_format<float>(context.isa) : operand_format<T>(context.isa);
    if (fused_) packing.template set_weights<Equations>(layout_, weights, format, context);
    if (&packing == &fresh) packed_ = std::move(fresh);
  }
  if (!fused_) standard_.set_weights(layout_, weights);
  biases_ = BiasesSet{.bias = weights.bias.given(), .recurrent_bias = weights.recurrent_bias.given()};
  isa_ = context.isa;
  snapshot_.token = std::move(token);
  ++snapshot_.version;
}

template <class T, class Equations>
void RnnCell<T, Equations>::forward_in(Phase phase, const RnnForward<T>& arguments, RnnTape<T>& tape,
                                       const Context& context) const {
  if (!arguments.training) return evaluate(phase, arguments, &tape.scratch_, context);
  const Check check{Equations::names.forward};
  check_ready(check, context);
  check_forward(check, layout_, has_c, arguments);
  check_masks(check, layout_, arguments);
  const TapeScratch::Loan loan(tape.scratch_, context);
  run_forward(phase, arguments, &tape.recording_, loan.workspace(), context);
  if (phase == Phase::real) tape.recording_.weights = snapshot_;
}

/// `scratch` is null without a tape.
template <class T, class Equations>
void RnnCell<T, Equations>::evaluate(Phase phase, const RnnForward<T>& arguments, TapeScratch* scratch,
                                     const Context& context) const {
  const Check check{Equations::names.forward};
  check_ready(check, context);
  check_forward(check, layout_, has_c, arguments);
  if constexpr (can_fuse) {
    if (fused_ && suits_small_loop(packed_, arguments.x.steps(), arguments.x.batch())) {
      if (phase == Phase::real) evaluate_small<Equations>(packed_, arguments, context);
      return;
    }
  }
  RnnForward<T> unmasked = arguments;
  unmasked.input_masks = {};
  unmasked.recurrent_masks = {};
  TapeScratch own;
  const TapeScratch::Loan loan(scratch != nullptr ? *scratch : own, context);
  run_forward(phase, unmasked, nullptr, loan.workspace(), context);
}

template <class T, class Equations>
void RnnCell<T, Equations>::backward_in(Phase phase, const RnnBackward<T>& arguments, RnnTape<T>& tape,
                                        const Context& context) const {
  const Check check{Equations::names.backward};
  Recording<Compute<T>>& recording = tape.recording_;
  check_ready(check, context);
  snapshot_.check_tape(check, recording.weights);
  check_weight_gradients(check, layout_, biases_, arguments.d_weights);
  check_backward(check, layout_, has_c, recording, arguments);
  const TapeScratch::Loan loan(tape.scratch_, context);
  if constexpr (can_fuse) {
    if (fused_) fused_backward(phase, packed_, arguments, recording, loan.workspace(), context);
  }
  if (!fused_) standard_.backward(phase, arguments, recording, loan.workspace());
  if (phase == Phase::real) recording.weights.token = nullptr;
}

template <class T, class Equations>
std::string_view RnnCell<T, Equations>::obstacle_to_fusing(const RnnOptions& options) {
  if (!can_fuse) return "takes float only, and this cell is double";
  if (options.activation != Activation::tanh) return "needs tanh as activation";
  if (options.recurrent_activation != Activation::sigmoid) return "needs sigmoid as recurrent_activation";
  return {};
}

template <class T, class Equations>
void RnnCell<T, Equations>::check_ready(const Check& check, const Context& context) const {
  if (snapshot_.token != nullptr && context.isa == isa_) return;
  check_context(check.function, context);
  snapshot_.check_set(check);
  check.that(context.isa == isa_, "the context's isa is ", name_of(context.isa), ", but the weights were packed for ",
             name_of(isa_));
}

template <class T, class Equations>
void RnnCell<T, Equations>::run_forward(Phase phase, const RnnForward<T>& arguments, Recording<Compute<T>>* recording,
                                        Workspace& workspace, const Context& context) const {
  if constexpr (can_fuse) {
    if (fused_) fused_forward(phase, packed_, arguments, recording, workspace, context);
  }
  if (!fused_) standard_.forward(phase, arguments, recording, workspace);
}

}  // namespace trainkern::detail
