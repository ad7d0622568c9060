#pragma once

// What layers do with parameters that their options may leave out, or that may be frozen.

#include <optional>
#include <string_view>

#include "trainkern/module/parameter.hpp"

namespace trainkern::detail {

/// The value of an optional parameter. Throws Error if the layer's options leave it out.
template <class Optional>
auto& present(Optional& parameter, std::string_view layer, std::string_view name) {
  if (!parameter) fail(layer, "with these options the layer has no ", name);
  return *parameter;
}

template <class T>
VectorView<const T> value_of(const std::optional<Parameter<T>>& parameter) {
  return parameter ? parameter->value().row(0) : VectorView<const T>();
}

/// As for a Parameter. One that the options leave out has no gradient.
template <class T>
MatrixView<Compute<T>> prepare_grad(std::optional<Parameter<T>>& parameter) {
  return parameter ? prepare_grad(*parameter) : MatrixView<Compute<T>>();
}

template <class T>
void mark_gradient_received(std::optional<Parameter<T>>& parameter) {
  if (parameter) mark_gradient_received(*parameter);
}

}  // namespace trainkern::detail
