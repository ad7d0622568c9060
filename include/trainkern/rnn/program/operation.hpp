#pragma once

#include <cstdint>

namespace trainkern::detail {

/// What traced cells are made of. Operands are a and b; in the gradients d is that of the result, and y the result.
enum class Operation : std::uint8_t {
  // Leaves, which lie in memory before a stage's equations run.
  input,
  state,
  vector,
  number,
  sum,       // of products
  gradient,  // of a state, or of a product's operand

  copy,
  add,
  subtract,
  multiply,
  divide,
  max,
  min,
  tanh,  // from here to exp, the gradient needs y alone
  sigmoid,
  relu,
  hard_sigmoid,
  exp,
  log,
  sqrt,
  softplus,
  concatenate,  // it becomes copies
  broadcast,
  row_sum,
  layer_norm,
  rms_norm,
  dropout,
  zoneout_mask,  // 1 where a state takes its new value; in evaluation, the chance of that

  multiply_add,   // (a, b, c)
  tanh_backward,  // (d, y), as are the next three
  sigmoid_backward,
  relu_backward,
  hard_sigmoid_backward,
  max_backward,         // (d, a, b): the gradient of a
  layer_norm_backward,  // (d, a), as is the next
  rms_norm_backward,
};

constexpr bool is_leaf(Operation operation) { return operation <= Operation::gradient; }

/// Whether each column of the result comes from that column of the operands alone, so that it may replace one.
constexpr bool is_by_column(Operation operation) {
  return (operation >= Operation::copy && operation <= Operation::softplus) ||
         (operation >= Operation::multiply_add && operation <= Operation::max_backward);
}

}  // namespace trainkern::detail
