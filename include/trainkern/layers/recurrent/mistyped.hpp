#pragma once

// The twins of the layers' calls, for those with a field of the wrong type. See core/field.hpp.

#include "trainkern/core/context.hpp"
#include "trainkern/core/field.hpp"
#include "trainkern/core/sequence_view.hpp"

namespace trainkern::detail {

template <class T>
struct MistypedForward {
  Field<FieldName::x, SequenceView<const T>> x = {};
  Field<FieldName::y, SequenceView<T>> y = {};
  Field<FieldName::last, MatrixView<T>> last = {};
  Field<FieldName::h0, MatrixView<const Compute<T>>> h0 = {};
  Field<FieldName::c0, MatrixView<const Compute<T>>> c0 = {};
  Field<FieldName::h, MatrixView<Compute<T>>> h = {};
  Field<FieldName::c, MatrixView<Compute<T>>> c = {};
  Field<FieldName::lengths, VectorView<const int>> lengths = {};
  Field<FieldName::valid, SequenceView<const bool>> valid = {};
  Field<FieldName::starts, SequenceView<const bool>> starts = {};
  bool training = true;
};

template <class T>
struct MistypedBackward {
  Field<FieldName::d_y, SequenceView<const T>> d_y = {};
  Field<FieldName::d_last, MatrixView<const T>> d_last = {};
  Field<FieldName::d_x, SequenceView<T>> d_x = {};
  Field<FieldName::d_h, MatrixView<const Compute<T>>> d_h = {};
  Field<FieldName::d_c, MatrixView<const Compute<T>>> d_c = {};
  Field<FieldName::d_h0, MatrixView<Compute<T>>> d_h0 = {};
  Field<FieldName::d_c0, MatrixView<Compute<T>>> d_c0 = {};
};

template <class T, class Tape>
struct MistypedCalls {
  template <class = void>
  void forward(const MistypedForward<T>& arguments, const Context& context = {});
  template <class = void>
  void forward(const MistypedForward<T>& arguments, Tape& tape, const Context& context = {});
  template <class = void>
  void backward(const MistypedBackward<T>& arguments, const Context& context = {});
  template <class = void>
  void backward(const MistypedBackward<T>& arguments, Tape& tape, const Context& context = {});
};

}  // namespace trainkern::detail
