#pragma once

// A clear compile error for a field of the wrong type in an argument struct.
//
// The compiler's own verdict on forward({.x = doubles}) is "no matching function", which names nothing. So such a
// function has a twin that is never defined, whose struct has the same fields as Fields, which take anything. The twin
// is a template, and so is chosen only where the real function does not match.

#include <type_traits>

namespace trainkern::detail {

enum class FieldName {
  x,
  y,
  last,
  h0,
  c0,
  h,
  c,
  lengths,
  valid,
  reset,
  starts,
  d_y,
  d_last,
  d_x,
  d_h,
  d_c,
  d_h0,
  d_c0,
  kernel,
  recurrent_kernel,
  bias,
  recurrent_bias
};

/// Never defined: the error spells out its arguments.
template <FieldName field, class Wanted, class Given>
struct FieldHasTheWrongType;

template <FieldName field, class View>
struct Field : View {
  using View::View;

  Field() = default;

  template <class Given>
  Field(Given&& /*given*/) {
    if constexpr (!std::is_convertible_v<Given, View>) {
      static_cast<void>(sizeof(FieldHasTheWrongType<field, View, std::remove_cvref_t<Given>>));
    }
  }
};

}  // namespace trainkern::detail
