#pragma once

#include <concepts>
#include <span>
#include <string_view>
#include <type_traits>

#include "trainkern/core/activation.hpp"
#include "trainkern/core/field.hpp"
#include "trainkern/core/sequence_view.hpp"
#include "trainkern/dropout/mask.hpp"

namespace trainkern {

/// What a padded step puts out: zeros, or the last valid output since the call's start or the last reset.
enum class PaddedOutput { zero, repeat };

/// How a cell's equations run. Both have the same products, threads and time loops.
///
/// `fused` is code written by hand, for an LSTM or a GRU in float or bfloat16, with tanh and sigmoid and no zoneout.
/// `standard` runs the program that is traced from the equations, and takes anything.
enum class Backend { automatic, fused, standard };

/// The options of a cell.
struct RnnOptions {
  Activation activation = Activation::tanh;               ///< Of the candidate, and of an LSTM's output.
  Activation recurrent_activation = Activation::sigmoid;  ///< Of the gates.
  bool reset_after = true;  ///< GRU: whether the reset gate acts after the recurrent product or before it.
  bool reverse = false;     ///< Runs from the last step to the first. Outputs stay aligned with inputs.
  PaddedOutput padded_output = PaddedOutput::zero;
  Backend backend = Backend::automatic;
  /// The chance that an element of h, and of c, keeps its value in a training step. Evaluation takes the mean.
  double zoneout = 0, zoneout_c = 0;
};

namespace detail {

/// Where the views and masks of the structs below lie. trainkern::cuda has the same structs over device memory.
struct HostMemory {
  template <class T>
  using Vector = VectorView<T>;
  template <class T>
  using Matrix = MatrixView<T>;
  template <class T>
  using Sequence = SequenceView<T>;
  using Mask = DropoutMask;
};

/// A VectorView as a field of those structs.
template <class T, class Memory>
using VectorField = Field<typename Memory::template Vector<T>>;
/// The same for a MatrixView.
template <class T, class Memory>
using MatrixField = Field<typename Memory::template Matrix<T>>;
/// The same for a SequenceView.
template <class T, class Memory>
using SequenceField = Field<typename Memory::template Sequence<T>>;

}  // namespace detail

/// A cell's weights or their gradients, laid out as in Keras. LSTM gates are i, f, c, o; GRU gates are z, r, h.
template <class T, class Memory = detail::HostMemory>
struct RnnWeights {
  detail::MatrixField<T, Memory> kernel = {};            ///< inputs x (gates * units)
  detail::MatrixField<T, Memory> recurrent_kernel = {};  ///< units x (gates * units)
  detail::VectorField<T, Memory> bias = {};              ///< gates * units, or absent
  detail::VectorField<T, Memory> recurrent_bias = {};    ///< gates * units, or absent; for a GRU with reset_after only

  template <std::same_as<const T> Const>
  operator RnnWeights<Const, Memory>() const {
    return {kernel, recurrent_kernel, bias, recurrent_bias};
  }
};

/// A weight of a RecurrentCell, or its gradient, under the name that the equations give it. A vector is one row.
template <class T>
struct NamedWeight {
  std::string_view name;     ///< As in CellWeight.
  MatrixView<T> value = {};  ///< Absent for a bias that is left out.
};

/// The arguments of a forward pass. All but x may be absent.
///
/// h is batch x state_size(), and c is batch x c_size(). For an LSTM, those and outputs() are the units.
///
/// h may be h0 and c may be c0. Otherwise no output overlaps another argument.
template <class T, class Memory = detail::HostMemory>
struct RnnForward {
  detail::SequenceField<const T, Memory> x = {};                   ///< steps x batch x inputs
  detail::SequenceField<T, Memory> y = {};                         ///< steps x batch x outputs, written
  detail::MatrixField<const Compute<T>, Memory> h0 = {}, c0 = {};  ///< The initial state; zeros if absent.
  detail::MatrixField<Compute<T>, Memory> h = {}, c = {};          ///< The final state, written.
  /// For each sample, the number of leading steps that are not padding.
  detail::VectorField<const int, Memory> lengths = {};
  /// In place of lengths, any pattern: steps x batch x 1.
  detail::SequenceField<const bool, Memory> valid = {};
  /// Zeroes a sample's state just before that step: steps x batch x 1.
  detail::SequenceField<const bool, Memory> reset = {};
  /// None, one for all, or one for each gate or each call of dropout in the equations. A mask has a row for each
  /// sample, or one that serves all.
  std::span<const typename Memory::Mask> input_masks = {}, recurrent_masks = {};
  bool training = true;                      ///< False: masks are ignored, and nothing is kept for backward.
  detail::MatrixField<T, Memory> last = {};  ///< batch x outputs, written: the output of each sample's last valid step.
  RandomKey zoneout_key = {};                ///< A new one for each training call of a cell with zoneout.
};

/// The arguments of a backward pass, shaped like the forward arguments that they belong to. An absent input is zeros.
///
/// d_h0 may be d_h and d_c0 may be d_c. Otherwise no output overlaps another argument.
template <class T, class Memory = detail::HostMemory>
struct RnnBackward {
  detail::SequenceField<const T, Memory> d_y = {};                   ///< steps x batch x outputs
  detail::SequenceField<T, Memory> d_x = {};                         ///< steps x batch x inputs, overwritten
  detail::MatrixField<const Compute<T>, Memory> d_h = {}, d_c = {};  ///< Of the final state.
  detail::MatrixField<Compute<T>, Memory> d_h0 = {}, d_c0 = {};      ///< Of the initial state, overwritten.
  RnnWeights<Compute<T>, Memory> d_weights = {};  ///< Added to. Wholly absent, or one for each weight that was set.
  std::span<const NamedWeight<Compute<T>>> d_named_weights = {};  ///< In place of d_weights, for any other names.
  detail::MatrixField<const T, Memory> d_last = {};               ///< batch x outputs
};

}  // namespace trainkern
