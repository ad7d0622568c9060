#pragma once

#include "trainkern/core/check.hpp"
#include "trainkern/layers/recurrent/slices.hpp"
#include "trainkern/rnn/arguments.hpp"

namespace trainkern {

/// The options of a recurrent layer: those of RnnDropout and RnnOptions, and the layer's own.
struct RecurrentOptions {
  double dropout = 0, recurrent_dropout = 0;  ///< The rates for the input and for the recurrent input.
  int mask_count = 1;                         ///< 1 for a mask that all gates share, or the number of gates.
  Activation activation = Activation::tanh, recurrent_activation = Activation::sigmoid;
  bool reset_after = true;  ///< GRU: whether the reset gate acts after the recurrent product or before it.
  bool reverse = false;     ///< Runs from the last step to the first. Outputs stay aligned with inputs.
  PaddedOutput padded_output = PaddedOutput::zero;
  Backend backend = Backend::automatic;
  bool use_bias = true;
  bool unit_forget_bias = true;       ///< An LSTM's forget gate starts with a bias of 1.
  bool stateful = false;              ///< Each call starts from the final state of the one before.
  bool shared_by_batch = false;       ///< All samples drop the same units.
  double zoneout = 0, zoneout_c = 0;  ///< As in RnnOptions.
};

/// The arguments of a recurrent layer's forward. Only x is required.
///
/// h may be h0 and c may be c0; otherwise what is written overlaps no other argument.
template <class T>
struct RecurrentForward {
  Field<SequenceView<const T>> x = {};                   ///< steps x batch x inputs()
  Field<SequenceView<T>> y = {};                         ///< steps x batch x outputs()
  Field<MatrixView<T>> last = {};                        ///< batch x outputs(): the output of the last valid step
  Field<MatrixView<const Compute<T>>> h0 = {}, c0 = {};  ///< as h and c; absent is zeros, or the carried state
  Field<MatrixView<Compute<T>>> h = {}, c = {};          ///< the final state: batch x state_size(), and x c_size()
  Field<VectorView<const int>> lengths = {};             ///< batch: each sample's steps; or give valid
  Field<SequenceView<const bool>> valid = {};            ///< steps x batch x 1: false marks padding
  Field<SequenceView<const bool>> starts = {};           ///< steps x batch x 1: a new sequence begins at this step
  bool training = true;                                  ///< False: no dropout, and nothing is kept for backward
};

/// The arguments of a recurrent layer's backward, shaped as their namesakes in forward. Any may be absent.
///
/// d_h0 may be d_h and d_c0 may be d_c; otherwise what is written overlaps no other argument.
template <class T>
struct RecurrentBackward {
  Field<SequenceView<const T>> d_y = {};
  Field<MatrixView<const T>> d_last = {};
  Field<SequenceView<T>> d_x = {};
  Field<MatrixView<const Compute<T>>> d_h = {}, d_c = {};
  Field<MatrixView<Compute<T>>> d_h0 = {}, d_c0 = {};
};

namespace detail {

/// Where a part of a layer has its states.
struct StateColumns {
  Range h, c;

  /// Those of a part that follows this one.
  template <class Layer>
  [[nodiscard]] StateColumns then(const Layer& part) const {
    return {.h = {h.end, h.end + part.state_size()}, .c = {c.end, c.end + part.c_size()}};
  }
  /// Those of a part that comes before this one.
  template <class Layer>
  [[nodiscard]] StateColumns preceded_by(const Layer& part) const {
    return {.h = {h.begin - part.state_size(), h.begin}, .c = {c.begin - part.c_size(), c.begin}};
  }
};

/// Absent if the part has no such state.
template <class T>
MatrixView<T> state_part(const MatrixView<T>& state, Range columns) {
  return columns.size() > 0 ? columns_of(state, columns) : MatrixView<T>();
}

/// The arguments for the part of a layer that has these columns of its states.
template <class T>
RecurrentForward<T> with_state_columns(RecurrentForward<T> arguments, const StateColumns& columns) {
  arguments.h0 = state_part(arguments.h0, columns.h);
  arguments.c0 = state_part(arguments.c0, columns.c);
  arguments.h = state_part(arguments.h, columns.h);
  arguments.c = state_part(arguments.c, columns.c);
  return arguments;
}

template <class T>
RecurrentBackward<T> with_state_columns(RecurrentBackward<T> arguments, const StateColumns& columns) {
  arguments.d_h = state_part(arguments.d_h, columns.h);
  arguments.d_c = state_part(arguments.d_c, columns.c);
  arguments.d_h0 = state_part(arguments.d_h0, columns.h);
  arguments.d_c0 = state_part(arguments.d_c0, columns.c);
  return arguments;
}

template <class Layer, class T>
void check_layer_call(const Check& check, const Layer& layer, const RecurrentForward<T>& a) {
  check.given("x", a.x);
  const Index steps = a.x.steps(), batch = a.x.batch();
  check.that(layer.c_size() > 0 || !(a.c0.given() || a.c.given()),
             "c0 or c is given, but this layer has no c: its only state is h");
  check.shape("x", a.x, steps, batch, layer.inputs());
  check.shape("y", a.y, steps, batch, layer.outputs());
  check.shape("last", a.last, batch, layer.outputs());
  check.shape("h0", a.h0, batch, layer.state_size());
  check.shape("c0", a.c0, batch, layer.c_size());
  check.shape("h", a.h, batch, layer.state_size());
  check.shape("c", a.c, batch, layer.c_size());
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
  check.that(layer.c_size() > 0 || !(a.d_c0.given() || a.d_c.given()),
             "d_c0 or d_c is given, but this layer has no c: its only state is h");
  check.shape("d_y", a.d_y, steps, batch, layer.outputs());
  check.shape("d_last", a.d_last, batch, layer.outputs());
  check.shape("d_x", a.d_x, steps, batch, layer.inputs());
  check.shape("d_h", a.d_h, batch, layer.state_size());
  check.shape("d_c", a.d_c, batch, layer.c_size());
  check.shape("d_h0", a.d_h0, batch, layer.state_size());
  check.shape("d_c0", a.d_c0, batch, layer.c_size());
  check.apart({{"d_x", a.d_x},
               {.name = "d_h0", .bytes = a.d_h0, .may_be = {"d_h"}},
               {.name = "d_c0", .bytes = a.d_c0, .may_be = {"d_c"}}},
              {{"d_y", a.d_y}, {"d_last", a.d_last}, {"d_h", a.d_h}, {"d_c", a.d_c}});
}

inline constexpr const char* tape_not_filled =
    "the tape is used up, or no training forward of this layer has filled it, with all its parts in training";
inline constexpr const char* changed_since_forward =
    "the weights have changed since forward; call backward before the optimizer's step";

}  // namespace detail
}  // namespace trainkern
