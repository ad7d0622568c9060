#pragma once

#include "trainkern/rnn/program/builder.hpp"

namespace trainkern::cells {

/// Elman's network, as Keras's SimpleRNN and PyTorch's nn.RNN have it. φ is the option `activation`.
///
///     h' = φ(x W + h U + b)
inline void simple_rnn(CellBuilder& cell) {
  const Index n = cell.units();
  const auto h = cell.state("h", n);
  const auto new_h =
      cell.activation(cell.product("kernel", cell.dropout(cell.input()), n) +
                      cell.product("recurrent_kernel", cell.recurrent_dropout(h), n) + cell.bias("bias", n));
  cell.update(h, new_h);
  cell.output(new_h);

  cell.torch_name("kernel", "weight_ih");
  cell.torch_name("recurrent_kernel", "weight_hh");
  cell.torch_name("bias", "bias_ih", "bias_hh");
}

}  // namespace trainkern::cells
