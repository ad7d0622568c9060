#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "trainkern/rnn/checks.hpp"
#include "trainkern/rnn/cpu/backward.hpp"
#include "trainkern/rnn/cpu/forward.hpp"
#include "trainkern/rnn/cpu/packed_weights.hpp"
#include "trainkern/rnn/program/trace.hpp"

namespace trainkern {

/// A recurrent cell from its equations, over weights that you own, in float, double or Eigen::bfloat16.
///
/// It runs a step or a sequence. A const cell may be used by many threads at once. See docs/own_cells.md.
template <class T>
class RecurrentCell {
  static_assert(detail::FullPrecision<T> || std::is_same_v<T, Eigen::bfloat16>,
                "recurrent cells take float or double, or Eigen::bfloat16");
  using C = Compute<T>;

 public:
  using Scalar = T;
  /// Whether a cell of this type can have a c. c_size() tells whether this one does.
  static constexpr bool has_c = true;

  /// Traces the definition. Throws Error on a size below 1, a mistake in the definition, or an option that the
  /// definition does not ask for.
  RecurrentCell(const CellDefinition& definition, Index inputs, Index units, const RnnOptions& options = {});

  [[nodiscard]] Index inputs() const { return shape().inputs; }
  [[nodiscard]] Index units() const { return shape().units; }
  /// The widths of y, of h, and of c, which holds all other states side by side.
  /// @{
  [[nodiscard]] Index outputs() const { return shape().outputs; }
  [[nodiscard]] Index state_size() const { return shape().h_size; }
  [[nodiscard]] Index c_size() const { return shape().c_size; }
  /// @}
  [[nodiscard]] const RnnOptions& options() const { return recipe_.options; }

  /// The backend that runs: fused or standard, never automatic.
  [[nodiscard]] Backend backend() const { return recipe_.wiring ? Backend::fused : Backend::standard; }

  /// What the equations declare: the matrices and then the vectors, each in the order of their names.
  [[nodiscard]] std::span<const CellWeight> weights() const { return shape().weights; }

  /// The width of each mask, in the order in which the equations call dropout, and recurrent_dropout.
  /// @{
  [[nodiscard]] std::span<const Index> input_mask_widths() const { return shape().input_masks; }
  [[nodiscard]] std::span<const Index> recurrent_mask_widths() const { return shape().recurrent_masks; }
  /// @}

  /// Takes a copy of the weights, packed for the context. Call it again after they change. Biases may be left out.
  ///
  /// Throws Error on a weight that is missing, unknown, given twice or of the wrong shape.
  /// @{
  void set_weights(std::span<const NamedWeight<const C>> weights, const Context& context = {}) {
    set_listed_weights({shape(), weights}, context);
  }
  void set_weights(std::span<const NamedWeight<C>> weights, const Context& context = {}) {
    set_listed_weights({shape(), weights}, context);
  }
  void set_weights(std::initializer_list<NamedWeight<const C>> weights, const Context& context = {}) {
    set_weights(std::span(weights.begin(), weights.size()), context);
  }
  /// @}

  /// Runs one step or a whole sequence. Training overwrites the tape, and every argument may be reused afterwards.
  ///
  /// Evaluation does not change what the tape holds. It uses the tape's scratch if the context has no workspace.
  /// Throws Error, before anything is written, on arguments that break the rules of RnnForward, if weights
  /// were never set, or if they were packed for another instruction set or precision than the context's.
  void forward(const RnnForward<T>& arguments, RnnTape<T>& tape, const Context& context = {}) const {
    check_forward(arguments, arguments.training, context);
    run_forward(arguments, tape, context);
  }

  /// Evaluation, which needs no tape: as above with `training` false, whatever the arguments say.
  void forward(const RnnForward<T>& arguments, const Context& context = {}) const {
    check_forward(arguments, false, context);
    evaluate(arguments, nullptr, context);
  }

  /// Backpropagates through the call that filled the tape, and leaves the tape empty.
  ///
  /// Throws Error, before anything is written, on arguments that break the rules of RnnBackward, and on a
  /// tape that is used up or that this cell has not filled since its last set_weights.
  void backward(const RnnBackward<T>& arguments, RnnTape<T>& tape, const Context& context = {}) const {
    check_backward(arguments, tape, context);
    run_backward(arguments, tape, context);
  }

 private:
  template <class, class>
  friend class RnnCell;
  template <class>
  friend class RecurrentLayer;

  static constexpr const char* layer_name = "Recurrent";

  explicit RecurrentCell(const detail::CellRecipe<T>& recipe);
  static detail::CellRecipe<T> recipe_of(const CellDefinition& definition, Index inputs, Index units,
                                         const RnnOptions& options);

  [[nodiscard]] const detail::CellShape& shape() const { return recipe_.graph->shape; }
  [[nodiscard]] bool takes_small_loop(const RnnForward<T>& arguments) const;
  void set_listed_weights(const detail::WeightList<const C>& weights, const Context& context);

  void check_ready(const detail::Check& check, const Context& context) const;
  void check_forward(const RnnForward<T>& arguments, bool training, const Context& context) const;
  void check_backward(const RnnBackward<T>& arguments, const RnnTape<T>& tape, const Context& context) const;

  /// These check and allocate, and change nothing visible. After them, run_forward or run_backward with the same
  /// arguments cannot fail.
  void prepare_forward(const RnnForward<T>& arguments, RnnTape<T>& tape, const Context& context) const;
  void prepare_backward(const RnnBackward<T>& arguments, RnnTape<T>& tape, const Context& context) const;

  /// For arguments that have been checked. They allocate what is missing before they write.
  void run_forward(const RnnForward<T>& arguments, RnnTape<T>& tape, const Context& context) const;
  void run_backward(const RnnBackward<T>& arguments, RnnTape<T>& tape, const Context& context) const;
  void evaluate(const RnnForward<T>& arguments, detail::TapeScratch* scratch, const Context& context) const;

  detail::CellForward<T> forward_pass(const RnnForward<T>& arguments, detail::Recording<C>* recording,
                                      const Context& context) const;
  detail::CellBackward<T> backward_pass(const RnnBackward<T>& arguments, RnnTape<T>& tape,
                                        const Context& context) const;

  detail::OwnSnapshot snapshot_;  // has no token until weights are set; declared first, since copying it may throw
  detail::CellRecipe<T> recipe_;
  detail::PackedWeights<T> weights_;
  detail::WeightsSet set_;
};

template <class T>
TRAINKERN_DETAIL_NOINLINE RecurrentCell<T>::RecurrentCell(const CellDefinition& definition, Index inputs, Index units,
                                                          const RnnOptions& options)
    : RecurrentCell(recipe_of(definition, inputs, units, options)) {}

template <class T>
TRAINKERN_DETAIL_NOINLINE RecurrentCell<T>::RecurrentCell(const detail::CellRecipe<T>& recipe) : recipe_(recipe) {}

template <class T>
detail::CellRecipe<T> RecurrentCell<T>::recipe_of(const CellDefinition& definition, Index inputs, Index units,
                                                  const RnnOptions& options) {
  using namespace detail;
  const Check check{"RecurrentCell"};
  check.that(options.backend != Backend::fused, "backend is fused, but that is for LstmCell and GruCell alone");
  CellRecipe<T> recipe("RecurrentCell", definition, inputs, units, options);
  const auto check_asked = [&](std::string_view option, bool is_default, bool is_asked_for) {
    check.that(is_default || is_asked_for, option,
               " is set, but this cell's equations never call CellBuilder::", option);
  };
  const RnnOptions defaults;
  check_asked("activation", options.activation == defaults.activation, recipe.graph->uses_activation);
  check_asked("recurrent_activation", options.recurrent_activation == defaults.recurrent_activation,
              recipe.graph->uses_recurrent_activation);
  check_asked("reset_after", options.reset_after == defaults.reset_after, recipe.graph->uses_reset_after);
  recipe.equations = program_kernels<C, Repertoire::whole>();
  return recipe;
}

template <class T>
void RecurrentCell<T>::set_listed_weights(const detail::WeightList<const C>& weights, const Context& context) {
  using namespace detail;
  const Check check{recipe_.name, "set_weights"};
  check_context(check.function, context);
  check_weights(check, shape(), weights);
  std::shared_ptr<const char> token = snapshot_.token ? snapshot_.token : std::make_shared<const char>();
  if (!snapshot_.token) set_ = WeightsSet(shape());
  // New memory is needed only for another context. If allocating it throws, the old weights stay as they are.
  if (!snapshot_.token || !weights_.are_packed_for(context)) weights_ = PackedWeights<T>(recipe_, context);
  weights_.pack(weights, context);
  set_.assign(weights);
  snapshot_.token = std::move(token);
  ++snapshot_.version;
}

template <class T>
bool RecurrentCell<T>::takes_small_loop(const RnnForward<T>& arguments) const {
  return detail::suits_small_loop(weights_.for_small_loop(), arguments.x.steps(), arguments.x.batch());
}

template <class T>
void RecurrentCell<T>::check_ready(const detail::Check& check, const Context& context) const {
  if (weights_.are_packed_for(context) && snapshot_.is_current()) return;
  detail::check_context(check.function, context);
  snapshot_.check_current(check);
  weights_.refuse(check, context);
}

template <class T>
void RecurrentCell<T>::check_forward(const RnnForward<T>& arguments, bool training, const Context& context) const {
  const detail::Check check{recipe_.name, "forward"};
  check_ready(check, context);
  detail::check_forward(check, shape(), arguments);
  if (!training) return;
  detail::check_masks(check, shape(), arguments);
  check.that(shape().zoneout_masks.empty() || arguments.zoneout_key != RandomKey{},
             "training with zoneout needs a zoneout_key: take one from SeedGenerator::next()");
}

template <class T>
void RecurrentCell<T>::check_backward(const RnnBackward<T>& arguments, const RnnTape<T>& tape,
                                      const Context& context) const {
  const detail::Check check{recipe_.name, "backward"};
  check_ready(check, context);
  snapshot_.check_tape(check, tape.recording_.weights);
  detail::check_weight_gradients(check, shape(), set_, arguments);
  detail::check_backward(check, shape(), tape.recording_, arguments);
}

template <class T>
TRAINKERN_DETAIL_NOINLINE detail::CellForward<T> RecurrentCell<T>::forward_pass(const RnnForward<T>& arguments,
                                                                                detail::Recording<C>* recording,
                                                                                const Context& context) const {
  detail::CallMasks masks;
  if (recording != nullptr)
    masks = detail::CallMasks{.input = arguments.input_masks, .recurrent = arguments.recurrent_masks};
  return {weights_.packed_for(masks), arguments, masks, recording, context};
}

template <class T>
detail::CellBackward<T> RecurrentCell<T>::backward_pass(const RnnBackward<T>& arguments, RnnTape<T>& tape,
                                                        const Context& context) const {
  return {weights_.packed_for(tape.recording_.masks()), arguments, tape.recording_, context};
}

template <class T>
void RecurrentCell<T>::prepare_forward(const RnnForward<T>& arguments, RnnTape<T>& tape, const Context& context) const {
  check_forward(arguments, arguments.training, context);
  if (!arguments.training && takes_small_loop(arguments)) return;
  const detail::TapeScratch::Reservation reservation(tape.scratch_, context);
  forward_pass(arguments, arguments.training ? &tape.recording_ : nullptr, context).prepare(reservation.workspace());
}

template <class T>
void RecurrentCell<T>::prepare_backward(const RnnBackward<T>& arguments, RnnTape<T>& tape,
                                        const Context& context) const {
  check_backward(arguments, tape, context);
  const detail::TapeScratch::Reservation reservation(tape.scratch_, context);
  backward_pass(arguments, tape, context).prepare(reservation.workspace());
}

template <class T>
void RecurrentCell<T>::run_forward(const RnnForward<T>& arguments, RnnTape<T>& tape, const Context& context) const {
  if (!arguments.training) return evaluate(arguments, &tape.scratch_, context);
  const detail::TapeScratch::Reservation reservation(tape.scratch_, context);
  forward_pass(arguments, &tape.recording_, context).run(reservation.workspace());
  tape.recording_.weights = snapshot_;
}

template <class T>
void RecurrentCell<T>::run_backward(const RnnBackward<T>& arguments, RnnTape<T>& tape, const Context& context) const {
  const detail::TapeScratch::Reservation reservation(tape.scratch_, context);
  backward_pass(arguments, tape, context).run(reservation.workspace());
  tape.clear();
}

/// `scratch` is null without a tape.
template <class T>
void RecurrentCell<T>::evaluate(const RnnForward<T>& arguments, detail::TapeScratch* scratch,
                                const Context& context) const {
  if (takes_small_loop(arguments)) return recipe_.evaluate_small(weights_.for_small_loop(), arguments, context);
  detail::TapeScratch own;
  const detail::TapeScratch::Reservation reservation(scratch != nullptr ? *scratch : own, context);
  forward_pass(arguments, nullptr, context).run(reservation.workspace());
}

TRAINKERN_DETAIL_PRECOMPILED(class RecurrentCell<float>);

}  // namespace trainkern
