#pragma once

#include "trainkern/rnn/program/builder.hpp"

namespace trainkern::cells {

/// The GRU with an attentional update gate, of "Deep Interest Evolution Network" (Zhou et al., 2019).
/// The last column of the input is the step's attention score a, and its gradient is the last column of d_x.
/// So the cell needs at least 2 inputs, or constructing it throws Error.
///
///     u  = σ(x W_u + h U_u + b_u)
///     r  = σ(x W_r + h U_r + b_r)
///     g  = tanh(x W_g + r (h U_g) + b_g)
///     h' = (1 - a u) h + a u g
inline void augru(CellBuilder& cell) {
  const Index n = cell.units(), features = cell.inputs() - 1;
  if (features < 1) detail::fail("augru", "inputs is 1, but must count the features and then the attention score");
  const auto x = cell.input().columns(0, features), attention = cell.input().columns(features, 1);
  const auto h = cell.state("h", n);
  const auto [x_u, x_r, x_g] = split<3>(cell.product("kernel", cell.dropout(x), 3 * n) + cell.bias("bias", 3 * n));
  const auto [h_u, h_r, h_g] = split<3>(cell.product("recurrent_kernel", cell.recurrent_dropout(h), 3 * n));
  const auto u = attention * sigmoid(x_u + h_u);
  const auto new_h = (1 - u) * h + u * tanh(x_g + sigmoid(x_r + h_r) * h_g);
  cell.update(h, new_h);
  cell.output(new_h);
}

}  // namespace trainkern::cells
