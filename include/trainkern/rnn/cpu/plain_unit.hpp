#pragma once

#include "trainkern/core/activation.hpp"
#include "trainkern/rnn/layout.hpp"
#include "trainkern/simd/portable.hpp"

namespace trainkern::detail::portable {

/// What a cell's equations see of one unit of one sample, in the standard backend. GateLanes is the fused twin.
template <class T>
struct PlainUnit {
  const Layout& layout;
  T* record;
  T* carried;
  const T* biases;

  [[nodiscard]] T get(int block) const { return record[layout.offset_of(block)]; }
  void set(int block, T value) const { record[layout.offset_of(block)] = value; }
  /// The products in a block, plus their biases.
  [[nodiscard]] T sum(int block) const { return get(block) + biases[layout.offset_of(block)]; }

  [[nodiscard]] T state(int block) const { return carried[layout.offset_of(block)]; }
  void set_state(int block, T value) const { carried[layout.offset_of(block)] = value; }
  void clear_state(int block) const { set_state(block, 0); }

  /// The recurrent activation and the activation, and their slopes in terms of their values.
  [[nodiscard]] T recurrent_activation(T x) const { return activate(layout.options.recurrent_activation, x); }
  [[nodiscard]] T activation(T x) const { return activate(layout.options.activation, x); }
  [[nodiscard]] T recurrent_slope(T y) const { return slope(layout.options.recurrent_activation, y); }
  [[nodiscard]] T activation_slope(T y) const { return slope(layout.options.activation, y); }
};

}  // namespace trainkern::detail::portable
