#pragma once

#include "trainkern/rnn/program/builder.hpp"

namespace trainkern::cells {

/// The LSTM with a projection (Sak, Senior and Beaufays, 2014), without peepholes, as nn.LSTM has it under proj_size.
/// c has `units` columns, and h and the output have `projection`. Throws Error if that is below 1.
///
///     i, f, g, o = x W + h U + b
///     c' = σ(f) c + σ(i) tanh(g)
///     h' = (σ(o) tanh(c')) P
inline CellDefinition projected_lstm(Index projection) {
  if (projection < 1) detail::fail("projected_lstm", "projection is ", projection, ", but must be at least 1");
  return [projection](CellBuilder& cell) {
    const Index n = cell.units();
    const auto h = cell.state("h", projection), c = cell.state("c", n);
    const auto [i, f, g, o] = split<4>(cell.product("kernel", cell.dropout(cell.input()), 4 * n) +
                                       cell.product("recurrent_kernel", cell.recurrent_dropout(h), 4 * n) +
                                       cell.bias("bias", 4 * n, Initializer::forget_gate(1, 4)));
    const auto new_c = sigmoid(f) * c + sigmoid(i) * tanh(g);
    const auto new_h = cell.product("projection", sigmoid(o) * tanh(new_c), projection, Initializer::glorot_uniform());
    cell.update(c, new_c);
    cell.update(h, new_h);
    cell.output(new_h);

    cell.torch_name("kernel", "weight_ih");
    cell.torch_name("recurrent_kernel", "weight_hh");
    cell.torch_name("bias", "bias_ih", "bias_hh");
    cell.torch_name("projection", "weight_hr");
  };
}

}  // namespace trainkern::cells
