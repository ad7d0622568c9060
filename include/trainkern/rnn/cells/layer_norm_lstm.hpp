#pragma once

#include "trainkern/rnn/program/builder.hpp"

namespace trainkern::cells {

/// The LSTM of "Layer Normalization" (Ba, Kiros and Hinton, 2016), with a norm on each product and on c.
///
///     i, f, g, o = LN(x W; α1) + LN(h U; α2) + b
///     c' = σ(f) c + σ(i) tanh(g)
///     h' = σ(o) tanh(LN(c'; α3, β3))
///
/// The paper gives each of the first two norms a shift as well. Those would only add to b.
inline void layer_norm_lstm(CellBuilder& cell) {
  const Index n = cell.units();
  const auto h = cell.state("h", n), c = cell.state("c", n);
  const auto from_x = normalize(cell.product("kernel", cell.dropout(cell.input()), 4 * n));
  const auto from_h = normalize(cell.product("recurrent_kernel", cell.recurrent_dropout(h), 4 * n));
  const auto [i, f, g, o] =
      split<4>(from_x * cell.vector("input_gain", 4 * n, 1) + from_h * cell.vector("recurrent_gain", 4 * n, 1) +
               cell.bias("bias", 4 * n, Initializer::forget_gate(1, 4)));
  const auto new_c = sigmoid(f) * c + sigmoid(i) * tanh(g);
  const auto new_h = sigmoid(o) * tanh(normalize(new_c) * cell.vector("c_gain", n, 1) + cell.bias("c_bias", n));
  cell.update(c, new_c);
  cell.update(h, new_h);
  cell.output(new_h);
}

}  // namespace trainkern::cells
