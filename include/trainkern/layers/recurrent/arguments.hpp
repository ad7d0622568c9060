#pragma once

#include <cstdint>
#include <utility>

#include "trainkern/core/check.hpp"
#include "trainkern/layers/recurrent/slices.hpp"
#include "trainkern/rnn/layout.hpp"

namespace trainkern {

/// The fields of RnnDropout and RnnOptions, then the layer's own.
struct RecurrentOptions {
  double dropout = 0, recurrent_dropout = 0;
  int mask_count = 1;
  Activation activation = Activation::tanh, recurrent_activation = Activation::sigmoid;
  bool reset_after = true;
  bool reverse = false;
  PaddedOutput padded_output = PaddedOutput::zero;
  Backend backend = Backend::automatic;
  bool use_bias = true;
  bool unit_forget_bias = true;  ///< An LSTM's forget gate starts with a bias of 1.
  bool stateful = false;         ///< Each call starts from the final state of the one before.
  bool shared_by_batch = false;  ///< As in RnnDropout.
};

/// The arguments of a recurrent layer's forward. Only x is required.
///
/// h may be h0 and c may be c0; otherwise what is written overlaps no other argument.
template <class T>
struct RecurrentForward {
  SequenceView<const T> x = {};                   ///< steps x batch x inputs()
  SequenceView<T> y = {};                         ///< steps x batch x outputs()
  MatrixView<T> last = {};                        ///< batch x outputs(): the output of the final state
  MatrixView<const Compute<T>> h0 = {}, c0 = {};  ///< batch x state_size(); absent is zeros, or the carried state
  MatrixView<Compute<T>> h = {}, c = {};          ///< batch x state_size(): the final state
  VectorView<const int> lengths = {};             ///< batch; this or valid
  SequenceView<const bool> valid = {};            ///< steps x batch x 1
  SequenceView<const bool> starts = {};           ///< steps x batch x 1: a new sequence begins at this step
  bool training = true;                           ///< False: no dropout, and nothing is kept for backward
};

/// The arguments of a recurrent layer's backward, shaped as their namesakes in forward. Any may be absent.
///
/// d_h0 may be d_h and d_c0 may be d_c; otherwise what is written overlaps no other argument.
template <class T>
struct RecurrentBackward {
  SequenceView<const T> d_y = {};
  MatrixView<const T> d_last = {};
  SequenceView<T> d_x = {};
  MatrixView<const Compute<T>> d_h = {}, d_c = {};
  MatrixView<Compute<T>> d_h0 = {}, d_c0 = {};
};

namespace detail {

/// What layers that hold other layers need of them.
struct LayerAccess {
  template <class Layer, class T, class Tape>
  static void forward(Phase phase, Layer& layer, const RecurrentForward<T>& arguments, Tape& tape,
                      const Context& context) {
    layer.forward_in(phase, arguments, tape, context);
  }

  template <class Layer, class T, class Tape>
  static void backward(Phase phase, Layer& layer, const RecurrentBackward<T>& arguments, Tape& tape,
                       const Context& context) {
    layer.backward_in(phase, arguments, tape, context);
  }

  /// Changes whenever one of the layer's weights does.
  template <class Layer>
  static std::uint64_t weights_version(const Layer& layer) {
    return layer.weights_version();
  }

  /// Whether the layer and all its parts are in training.
  template <class Layer>
  static bool all_in_training(const Layer& layer) {
    return layer.all_in_training();
  }
};

/// The arguments for the part of a layer that has these columns of its states.
template <class T>
RecurrentForward<T> with_state_columns(RecurrentForward<T> arguments, Range columns) {
  arguments.h0 = columns_of(arguments.h0, columns);
  arguments.c0 = columns_of(arguments.c0, columns);
  arguments.h = columns_of(arguments.h, columns);
  arguments.c = columns_of(arguments.c, columns);
  return arguments;
}

template <class T>
RecurrentBackward<T> with_state_columns(RecurrentBackward<T> arguments, Range columns) {
  arguments.d_h = columns_of(arguments.d_h, columns);
  arguments.d_c = columns_of(arguments.d_c, columns);
  arguments.d_h0 = columns_of(arguments.d_h0, columns);
  arguments.d_c0 = columns_of(arguments.d_c0, columns);
  return arguments;
}

template <class Layer, class T>
void check_layer_call(const Check& check, const Layer& layer, const RecurrentForward<T>& a) {
  check.given("x", a.x);
  const Index steps = a.x.steps(), batch = a.x.batch();
  check.that(Layer::has_c || !(a.c0.given() || a.c.given()), "a GRU has no c, but c0 or c is given");
  check.shape("x", a.x, steps, batch, layer.inputs());
  check.shape("y", a.y, steps, batch, layer.outputs());
  check.shape("last", a.last, batch, layer.outputs());
  check.shape("h0", a.h0, batch, layer.state_size());
  check.shape("c0", a.c0, batch, layer.state_size());
  check.shape("h", a.h, batch, layer.state_size());
  check.shape("c", a.c, batch, layer.state_size());
  check.shape("starts", a.starts, steps, batch, 1);
  check.apart(
      {{"y", a.y},
       {"last", a.last},
       {.name = "h", .bytes = a.h, .may_be = {"h0"}},
       {.name = "c", .bytes = a.c, .may_be = {"c0"}}},
      {{"x", a.x}, {"h0", a.h0}, {"c0", a.c0}, {"lengths", a.lengths}, {"valid", a.valid}, {"starts", a.starts}});
}

template <class Layer, class T>
void check_layer_call(const Check& check, const Layer& layer, const RecurrentBackward<T>& a, Index steps, Index batch) {
  check.that(Layer::has_c || !(a.d_c0.given() || a.d_c.given()), "a GRU has no c, but d_c0 or d_c is given");
  check.shape("d_y", a.d_y, steps, batch, layer.outputs());
  check.shape("d_last", a.d_last, batch, layer.outputs());
  check.shape("d_x", a.d_x, steps, batch, layer.inputs());
  check.shape("d_h", a.d_h, batch, layer.state_size());
  check.shape("d_c", a.d_c, batch, layer.state_size());
  check.shape("d_h0", a.d_h0, batch, layer.state_size());
  check.shape("d_c0", a.d_c0, batch, layer.state_size());
  check.apart({{"d_x", a.d_x},
               {.name = "d_h0", .bytes = a.d_h0, .may_be = {"d_h"}},
               {.name = "d_c0", .bytes = a.d_c0, .may_be = {"d_c"}}},
              {{"d_y", a.d_y}, {"d_last", a.d_last}, {"d_h", a.d_h}, {"d_c", a.d_c}});
}

inline constexpr const char* tape_not_filled =
    "the tape is used up, or no training forward of this layer has filled it, with all its parts in training";
inline constexpr const char* weights_changed =
    "the weights have changed since forward; call backward before the optimizer's step";

/// The call that filled the tape of a layer made of layers, so that backward can refuse before any part runs.
struct TapeLabel {
  const void* layer = nullptr;
  std::uint64_t weights_version = 0;
  Index steps = 0, batch = 0;

  TapeLabel() = default;
  TapeLabel(const TapeLabel&) = default;
  TapeLabel& operator=(const TapeLabel&) = default;

  /// The tape that is moved from is empty.
  TapeLabel(TapeLabel&& other) noexcept { *this = std::move(other); }
  TapeLabel& operator=(TapeLabel&& other) noexcept {
    *this = std::as_const(other);
    other.erase();
    return *this;
  }

  void erase() { layer = nullptr; }

  /// After a training call. A part in evaluation has kept nothing, and then there is no way back through the whole.
  template <class Layer, class T>
  void write(const Layer& owner, const SequenceView<T>& x) {
    layer = LayerAccess::all_in_training(owner) ? &owner : nullptr;
    weights_version = LayerAccess::weights_version(owner);
    steps = x.steps();
    batch = x.batch();
  }

  template <class Layer, class T>
  void check_backward(const Check& check, const Layer& owner, const RecurrentBackward<T>& arguments) const {
    check.that(layer == &owner, tape_not_filled);
    check.that(weights_version == LayerAccess::weights_version(owner), weights_changed);
    check_layer_call(check, owner, arguments, steps, batch);
  }
};

}  // namespace detail
}  // namespace trainkern
