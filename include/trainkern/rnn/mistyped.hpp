#pragma once

// The twins of the argument structs, for calls with a field of the wrong type. See core/field.hpp.

#include <span>

#include "trainkern/core/field.hpp"
#include "trainkern/rnn/arguments.hpp"

namespace trainkern::detail {

template <class T>
struct MistypedWeights {
  Field<FieldName::kernel, MatrixView<T>> kernel = {};
  Field<FieldName::recurrent_kernel, MatrixView<T>> recurrent_kernel = {};
  Field<FieldName::bias, VectorView<T>> bias = {};
  Field<FieldName::recurrent_bias, VectorView<T>> recurrent_bias = {};
};

template <class T>
struct MistypedRnnForward {
  Field<FieldName::x, SequenceView<const T>> x = {};
  Field<FieldName::y, SequenceView<T>> y = {};
  Field<FieldName::h0, MatrixView<const Compute<T>>> h0 = {};
  Field<FieldName::c0, MatrixView<const Compute<T>>> c0 = {};
  Field<FieldName::h, MatrixView<Compute<T>>> h = {};
  Field<FieldName::c, MatrixView<Compute<T>>> c = {};
  Field<FieldName::lengths, VectorView<const int>> lengths = {};
  Field<FieldName::valid, SequenceView<const bool>> valid = {};
  Field<FieldName::reset, SequenceView<const bool>> reset = {};
  std::span<const DropoutMask> input_masks = {}, recurrent_masks = {};
  bool training = true;
};

template <class T>
struct MistypedRnnBackward {
  Field<FieldName::d_y, SequenceView<const T>> d_y = {};
  Field<FieldName::d_x, SequenceView<T>> d_x = {};
  Field<FieldName::d_h, MatrixView<const Compute<T>>> d_h = {};
  Field<FieldName::d_c, MatrixView<const Compute<T>>> d_c = {};
  Field<FieldName::d_h0, MatrixView<Compute<T>>> d_h0 = {};
  Field<FieldName::d_c0, MatrixView<Compute<T>>> d_c0 = {};
  RnnWeights<Compute<T>> d_weights = {};
};

}  // namespace trainkern::detail
