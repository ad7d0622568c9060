#pragma once

#include <trainkern/rnn.hpp>

/// An LSTM whose gates also look at c. The library derives the backward pass, and brings the masks and the threads.
inline void peephole(trainkern::CellBuilder& cell) {
  const trainkern::Index n = cell.units();
  const auto h = cell.state("h", n), c = cell.state("c", n);
  const auto [i, f, g, o] = trainkern::split<4>(cell.product("kernel", cell.dropout(cell.input()), 4 * n) +
                                                cell.product("recurrent_kernel", cell.recurrent_dropout(h), 4 * n) +
                                                cell.bias("bias", 4 * n, {0, 1, 0, 0}));
  const auto new_c = sigmoid(f + cell.vector("p_f", n) * c) * c + sigmoid(i + cell.vector("p_i", n) * c) * tanh(g);
  const auto new_h = sigmoid(o + cell.vector("p_o", n) * new_c) * tanh(new_c);
  cell.update(c, new_c);
  cell.update(h, new_h);
  cell.output(new_h);
}
