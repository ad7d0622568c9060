#pragma once

#include "trainkern/layers/recurrent/arguments.hpp"
#include "trainkern/layers/recurrent/mistyped.hpp"

namespace trainkern::detail {

/// forward and backward, as every recurrent layer has them. Each is rehearsed before it runs, so one that throws has
/// written no output, drawn no mask, carried no state and left the tape as it was.
template <class Layer, class T, class Tape>
class RecurrentCalls : public MistypedCalls<T, Tape> {
 public:
  using MistypedCalls<T, Tape>::forward;
  using MistypedCalls<T, Tape>::backward;

  /// Runs over a sequence and, if both the call and the layer are in training, draws new masks and keeps what
  /// backward needs in the layer's tape.
  ///
  /// Throws Error on a wrong shape, an overlap or a bad length.
  void forward(const RecurrentForward<T>& arguments, const Context& context = {}) {
    forward(arguments, tape_, context);
  }

  /// The same with the caller's tape, for a layer that runs more than once before backward.
  void forward(const RecurrentForward<T>& arguments, Tape& tape, const Context& context = {}) {
    LayerAccess::forward(Phase::rehearsal, layer(), arguments, tape, context);
    LayerAccess::forward(Phase::real, layer(), arguments, tape, context);
  }

  /// Adds to the gradients of the parameters that are not frozen, and uses up the tape.
  ///
  /// Throws Error on a wrong shape, an overlap, a tape that holds no training call of this layer, or weights that have
  /// changed since that call.
  void backward(const RecurrentBackward<T>& arguments, const Context& context = {}) {
    backward(arguments, tape_, context);
  }

  void backward(const RecurrentBackward<T>& arguments, Tape& tape, const Context& context = {}) {
    LayerAccess::backward(Phase::rehearsal, layer(), arguments, tape, context);
    LayerAccess::backward(Phase::real, layer(), arguments, tape, context);
  }

 private:
  friend Layer;
  RecurrentCalls() = default;

  Layer& layer() { return static_cast<Layer&>(*this); }

  Tape tape_;
};

}  // namespace trainkern::detail
