#pragma once

#include "trainkern/rnn/program/builder.hpp"

namespace trainkern::cells {

/// The sLSTM of "xLSTM" (Beck et al., 2024), with an exponential input gate and a sigmoid forget gate. Each R is
/// block-diagonal, with a block for each head. The call's c holds c, the normaliser n and the stabiliser m.
///
///     i, f, z, o = x W + h R + b
///     m' = max(log σ(f) + m, i)
///     c' = exp(log σ(f) + m - m') c + exp(i - m') tanh(z)
///     n' = exp(log σ(f) + m - m') n + exp(i - m')
///     h' = σ(o) c' / n'
///
/// `heads` must divide the units, or constructing the cell throws Error.
///
/// n' is at least 1 once an input gate has set m. Before that it can underflow, so the divisor is at least 1e-30.
inline CellDefinition slstm(Index heads = 1) {
  return [heads](CellBuilder& cell) {
    const Index units = cell.units();
    const auto h = cell.state("h", units), c = cell.state("c", units);
    const auto n = cell.state("n", units), m = cell.state("m", units);
    const auto [x_i, x_f, x_z, x_o] = split<4>(cell.product("kernel", cell.dropout(cell.input()), 4 * units) +
                                               cell.bias("bias", 4 * units, Initializer::forget_gate(1, 4)));
    const auto dropped_h = cell.recurrent_dropout(h);
    const auto from_h = [&](const char* name) { return cell.block_product(name, dropped_h, units, heads); };
    const auto i = x_i + from_h("recurrent_i");
    const auto log_f = log_sigmoid(x_f + from_h("recurrent_f")) + m;
    const auto new_m = max(log_f, i);
    const auto input_gate = exp(i - new_m), forget_gate = exp(log_f - new_m);
    const auto new_c = forget_gate * c + input_gate * tanh(x_z + from_h("recurrent_z"));
    const auto new_n = forget_gate * n + input_gate;
    const auto new_h = sigmoid(x_o + from_h("recurrent_o")) * (new_c / max(new_n, 1e-30));
    cell.update(c, new_c);
    cell.update(n, new_n);
    cell.update(m, new_m);
    cell.update(h, new_h);
    cell.output(new_h);
  };
}

}  // namespace trainkern::cells
