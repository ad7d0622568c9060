#pragma once

#include "trainkern/rnn/program/builder.hpp"

namespace trainkern::cells {

/// The minGRU of "Were RNNs All We Needed?" (Feng et al., 2024). Its one product runs before the time loop.
///
///     z, g = x W + b
///     h' = (1 - σ(z)) h + σ(z) g
///
/// The paper's form in log space makes g positive for the sake of its parallel scan. This is the plain form.
inline void min_gru(CellBuilder& cell) {
  const Index n = cell.units();
  const auto h = cell.state("h", n);
  const auto [z, g] = split<2>(cell.product("kernel", cell.dropout(cell.input()), 2 * n) + cell.bias("bias", 2 * n));
  const auto new_h = h + sigmoid(z) * (g - h);
  cell.update(h, new_h);
  cell.output(new_h);
}

}  // namespace trainkern::cells
