#pragma once

#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "trainkern/rnn/checks.hpp"
#include "trainkern/rnn/cpu/fused/backward.hpp"
#include "trainkern/rnn/cpu/fused/formats.hpp"
#include "trainkern/rnn/cpu/fused/forward.hpp"
#include "trainkern/rnn/cpu/fused/small.hpp"
#include "trainkern/rnn/cpu/standard.hpp"

namespace trainkern {

/// A recurrent cell over a step or a sequence, in float, double or Eigen::bfloat16: an LstmCell or a GruCell.
///
/// A const cell may be used by many threads at once.
template <class T, class Equations>
class RnnCell {
  static_assert(detail::FullPrecision<T> || std::is_same_v<T, Eigen::bfloat16>,
                "recurrent cells take float or double, or Eigen::bfloat16");
  static constexpr bool can_fuse = std::is_same_v<Compute<T>, float>;

 public:
  using Scalar = T;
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
    check_forward(arguments, arguments.training, context);
    run_forward(arguments, tape, context);
  }

  /// Evaluation, which needs no tape: as above with `training` false, whatever the arguments say.
  void forward(const RnnForward<T>& arguments, const Context& context = {}) const {
    check_forward(arguments, false, context);
    evaluate(arguments, nullptr, context);
  }

  /// Goes back through the call that filled the tape, and uses the tape up.
  ///
  /// Throws Error, before anything is written, on arguments that break the rules of RnnBackward, and on a
  /// tape that is used up or that this cell has not filled since its last set_weights.
  void backward(const RnnBackward<T>& arguments, RnnTape<T>& tape, const Context& context = {}) const {
    check_backward(arguments, tape, context);
    run_backward(arguments, tape, context);
  }

 private:
  template <class>
  friend class RecurrentLayer;

  static std::string_view obstacle_to_fusing(const RnnOptions& options);
  [[nodiscard]] bool takes_small_loop(const RnnForward<T>& arguments) const;

  void check_ready(const detail::Check& check, const Context& context) const;
  void check_forward(const RnnForward<T>& arguments, bool with_masks, const Context& context) const;
  void check_backward(const RnnBackward<T>& arguments, const RnnTape<T>& tape, const Context& context) const;

  /// These check and allocate, and change nothing that shows. After them the same call's run cannot fail.
  void prepare_forward(const RnnForward<T>& arguments, RnnTape<T>& tape, const Context& context) const;
  void prepare_backward(const RnnBackward<T>& arguments, RnnTape<T>& tape, const Context& context) const;

  /// For arguments that have been checked. They allocate what is missing before they write.
  void run_forward(const RnnForward<T>& arguments, RnnTape<T>& tape, const Context& context) const;
  void run_backward(const RnnBackward<T>& arguments, RnnTape<T>& tape, const Context& context) const;
  void evaluate(const RnnForward<T>& arguments, detail::TapeScratch* scratch, const Context& context) const;
  void run_backend(const RnnForward<T>& arguments, detail::Recording<Compute<T>>* recording,
                   detail::TapeScratch& scratch, const Context& context) const;

  detail::OwnSnapshot snapshot_;  // without a token until weights are set; first, since it may refuse a copy
  detail::Layout layout_;
  bool fused_ = false;
  detail::FusedCell<float> packed_;
  detail::StandardBackend<Compute<T>, Equations> standard_;
  detail::BiasesSet biases_;
  Isa isa_ = Isa::portable;
};

template <class T, class Equations>
TRAINKERN_DETAIL_NOINLINE RnnCell<T, Equations>::RnnCell(Index inputs, Index units, const RnnOptions& options)
    : layout_(
          detail::checked_layout(detail::Check{Equations::name}, Equations::wiring(options), inputs, units, options)) {
  const detail::Check check{Equations::name};
  const std::string_view obstacle = obstacle_to_fusing(options);
  check.that(options.backend != Backend::fused || obstacle.empty(), "backend is fused, but that ", obstacle);
  fused_ = options.backend != Backend::standard && obstacle.empty();
}

template <class T, class Equations>
void RnnCell<T, Equations>::set_weights(const RnnWeights<const Compute<T>>& weights, const Context& context) {
  using namespace detail;
  const Check check{Equations::name, "set_weights"};
  check_context(check.function, context);
  check_weights(check, layout_, weights);
  std::shared_ptr<const char> token = snapshot_.token ? snapshot_.token : std::make_shared<const char>();
  if constexpr (can_fuse) {
    // A small cell's time goes to its equations, and its two loops must give the same bits.
    const OperandFormat format =
        is_small(layout_) ? operand_format<float>(context.isa) : operand_format<T>(context.isa);
    if (fused_) packed_.template set_weights<Equations>(layout_, weights, format, context);
  }
  if (!fused_) standard_.set_weights(layout_, weights);
  biases_ = BiasesSet{.bias = weights.bias.given(), .recurrent_bias = weights.recurrent_bias.given()};
  isa_ = context.isa;
  snapshot_.token = std::move(token);
  ++snapshot_.version;
}

template <class T, class Equations>
std::string_view RnnCell<T, Equations>::obstacle_to_fusing(const RnnOptions& options) {
  if (!can_fuse) return "takes float only, and this cell is double";
  if (options.activation != Activation::tanh) return "needs tanh as activation";
  if (options.recurrent_activation != Activation::sigmoid) return "needs sigmoid as recurrent_activation";
  return {};
}

template <class T, class Equations>
bool RnnCell<T, Equations>::takes_small_loop(const RnnForward<T>& arguments) const {
  return fused_ && detail::suits_small_loop(packed_, arguments.x.steps(), arguments.x.batch());
}

template <class T, class Equations>
void RnnCell<T, Equations>::check_ready(const detail::Check& check, const Context& context) const {
  if (context.isa == isa_ && snapshot_.is_current()) return;
  detail::check_context(check.function, context);
  snapshot_.check_current(check);
  detail::fail(check.function, "the context's isa is ", detail::name_of(context.isa),
               ", but the weights were packed for ", detail::name_of(isa_));
}

template <class T, class Equations>
void RnnCell<T, Equations>::check_forward(const RnnForward<T>& arguments, bool with_masks,
                                          const Context& context) const {
  const detail::Check check{Equations::name, "forward"};
  check_ready(check, context);
  detail::check_forward(check, layout_, has_c, arguments);
  if (with_masks) detail::check_masks(check, layout_, arguments);
}

template <class T, class Equations>
void RnnCell<T, Equations>::check_backward(const RnnBackward<T>& arguments, const RnnTape<T>& tape,
                                           const Context& context) const {
  const detail::Check check{Equations::name, "backward"};
  check_ready(check, context);
  snapshot_.check_tape(check, tape.recording_.weights);
  detail::check_weight_gradients(check, layout_, biases_, arguments.d_weights);
  detail::check_backward(check, layout_, has_c, tape.recording_, arguments);
}

/// In evaluation the arguments have no masks.
template <class T, class Equations>
void RnnCell<T, Equations>::prepare_forward(const RnnForward<T>& arguments, RnnTape<T>& tape,
                                            const Context& context) const {
  check_forward(arguments, arguments.training, context);
  if (!arguments.training && takes_small_loop(arguments)) return;
  detail::Recording<Compute<T>>* const recording = arguments.training ? &tape.recording_ : nullptr;
  const detail::TapeScratch::Loan loan(tape.scratch_, context);
  if constexpr (can_fuse) {
    if (fused_) detail::FusedForward<T>(packed_, arguments, recording, context).prepare(loan.workspace());
  }
  if (!fused_) standard_.prepare(arguments, recording, loan.workspace());
}

template <class T, class Equations>
void RnnCell<T, Equations>::prepare_backward(const RnnBackward<T>& arguments, RnnTape<T>& tape,
                                             const Context& context) const {
  check_backward(arguments, tape, context);
  const detail::TapeScratch::Loan loan(tape.scratch_, context);
  if constexpr (can_fuse) {
    if (fused_) detail::FusedBackward<T>(packed_, arguments, tape.recording_, context).prepare(loan.workspace());
  }
  if (!fused_) standard_.allocate(loan.workspace());
}

template <class T, class Equations>
void RnnCell<T, Equations>::run_forward(const RnnForward<T>& arguments, RnnTape<T>& tape,
                                        const Context& context) const {
  if (!arguments.training) return evaluate(arguments, &tape.scratch_, context);
  run_backend(arguments, &tape.recording_, tape.scratch_, context);
  tape.recording_.weights = snapshot_;
}

template <class T, class Equations>
void RnnCell<T, Equations>::run_backward(const RnnBackward<T>& arguments, RnnTape<T>& tape,
                                         const Context& context) const {
  const detail::TapeScratch::Loan loan(tape.scratch_, context);
  if constexpr (can_fuse) {
    if (fused_) detail::FusedBackward<T>(packed_, arguments, tape.recording_, context).run(loan.workspace());
  }
  if (!fused_) standard_.backward(arguments, tape.recording_, loan.workspace());
  tape.clear();
}

/// `scratch` is null without a tape.
template <class T, class Equations>
void RnnCell<T, Equations>::evaluate(const RnnForward<T>& arguments, detail::TapeScratch* scratch,
                                     const Context& context) const {
  if constexpr (can_fuse) {
    if (takes_small_loop(arguments)) return detail::evaluate_small<Equations>(packed_, arguments, context);
  }
  RnnForward<T> unmasked = arguments;
  unmasked.input_masks = {};
  unmasked.recurrent_masks = {};
  detail::TapeScratch own;
  run_backend(unmasked, nullptr, scratch != nullptr ? *scratch : own, context);
}

template <class T, class Equations>
void RnnCell<T, Equations>::run_backend(const RnnForward<T>& arguments, detail::Recording<Compute<T>>* recording,
                                        detail::TapeScratch& scratch, const Context& context) const {
  const detail::TapeScratch::Loan loan(scratch, context);
  if constexpr (can_fuse) {
    if (fused_) detail::FusedForward<T>(packed_, arguments, recording, context).run(loan.workspace());
  }
  if (!fused_) standard_.forward(arguments, recording, loan.workspace());
}

}  // namespace trainkern
