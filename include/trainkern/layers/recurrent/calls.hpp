#pragma once

#include "trainkern/layers/recurrent/arguments.hpp"

namespace trainkern {

template <class Layer>
class Bidirectional;
template <class Layer>
class Stacked;

namespace detail {

/// forward and backward, as every recurrent layer has them.
///
/// A layer's prepare_forward and prepare_backward check and allocate for all its parts, and then its run_forward and
/// run_backward cannot fail. So a call that throws has written no output, drawn no mask, carried no state and left the
/// tape as it was. The context is passed on as it came: each RecurrentLayer completes it, since it may have its own.
template <class Layer, class T, class Tape>
class RecurrentCalls {
 public:
  /// Runs over a sequence and, if both the call and the layer are in training, draws new masks and keeps what
  /// backward needs in the layer's tape.
  ///
  /// Throws Error on a wrong shape, an overlap or a bad length.
  void forward(const RecurrentForward<T>& arguments, const Context& context = {}) {
    forward(arguments, tape_, context);
  }

  /// The same with the caller's tape, for a layer that runs more than once before backward.
  void forward(const RecurrentForward<T>& arguments, Tape& tape, const Context& context = {}) {
    layer().prepare_forward(arguments, tape, context);
    layer().run_forward(arguments, tape, context);
  }

  /// Adds to the gradients of the parameters that are not frozen, and uses up the tape.
  ///
  /// Throws Error on a wrong shape, an overlap, a tape that holds no training call of this layer, weights that have
  /// changed since that call, or a gradient that a step has used and that has not been cleared.
  void backward(const RecurrentBackward<T>& arguments, const Context& context = {}) {
    backward(arguments, tape_, context);
  }

  /// The same with the caller's tape.
  void backward(const RecurrentBackward<T>& arguments, Tape& tape, const Context& context = {}) {
    layer().prepare_backward(arguments, tape, context);
    layer().run_backward(arguments, tape, context);
  }

 private:
  friend Layer;
  RecurrentCalls() = default;

  Layer& layer() { return static_cast<Layer&>(*this); }

  Tape tape_;
};

}  // namespace detail
}  // namespace trainkern
