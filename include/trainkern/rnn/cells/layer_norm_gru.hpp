#pragma once

#include "trainkern/rnn/program/builder.hpp"

namespace trainkern::cells {

/// The GRU of "Layer Normalization" (Ba, Kiros and Hinton, 2016). The two gates share their norms, and the candidate
/// has its own.
///
///     z, r = LN(x W_zr; α1, β1) + LN(h U_zr; α2, β2)
///     g  = tanh(LN(x W_g; α3, β3) + σ(r) LN(h U_g; α4, β4))
///     h' = (1 - σ(z)) h + σ(z) g
inline void layer_norm_gru(CellBuilder& cell) {
  const Index n = cell.units();
  const auto h = cell.state("h", n);
  const auto norms = [n](const CellValue& sums) {
    return concatenate(normalize(sums.columns(0, 2 * n)), normalize(sums.columns(2 * n, n)));
  };
  const auto from_x = norms(cell.product("kernel", cell.dropout(cell.input()), 3 * n));
  const auto from_h = norms(cell.product("recurrent_kernel", cell.recurrent_dropout(h), 3 * n));
  const auto [x_z, x_r, x_g] = split<3>(from_x * cell.vector("input_gain", 3 * n, 1) + cell.bias("bias", 3 * n));
  const auto [h_z, h_r, h_g] =
      split<3>(from_h * cell.vector("recurrent_gain", 3 * n, 1) + cell.bias("recurrent_bias", 3 * n));
  const auto z = sigmoid(x_z + h_z);
  const auto new_h = (1 - z) * h + z * tanh(x_g + sigmoid(x_r + h_r) * h_g);
  cell.update(h, new_h);
  cell.output(new_h);
}

}  // namespace trainkern::cells
