#pragma once

// The end of a classifier: a linear layer and its loss.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <trainkern/layers.hpp>
#include <trainkern/matmul.hpp>

namespace example {

namespace tk = trainkern;

/// out = x * kernel + bias, for a sample in each row.
struct Dense : tk::Module {
  tk::Parameter<float> kernel, bias;

  Dense(tk::Index inputs, tk::Index outputs, tk::RandomKey key)
      : kernel(*this, "kernel", inputs, outputs), bias(*this, "bias", outputs) {
    tk::glorot_uniform(kernel, key);
  }

  void forward(const tk::Matrix<float>& x, tk::Matrix<float>& out, const tk::Context& context) const {
    out.resize(x.rows(), bias.size());
    for (tk::Index r = 0; r < out.rows(); ++r) out.row(r) = bias.value().row(0).eigen();
    tk::matmul(x, kernel.value(), out, {.accumulate = true}, context);
  }

  /// Gradients of parameters are added to, and d_x is overwritten.
  void backward(const tk::Matrix<float>& x, const tk::Matrix<float>& d_out, tk::Matrix<float>& d_x,
                const tk::Context& context) {
    auto d_bias = bias.grad().row(0).eigen();
    for (tk::Index r = 0; r < d_out.rows(); ++r) d_bias += d_out.row(r);
    tk::matmul(x, d_out, kernel.grad(), {.transpose_a = true, .accumulate = true}, context);
    d_x.resize(x.rows(), x.cols());
    tk::matmul(d_out, kernel.value(), d_x, {.transpose_b = true}, context);
  }
};

/// The mean cross-entropy of each row's softmax against its target. Turns `logits` into their gradient.
inline double softmax_cross_entropy(tk::Matrix<float>& logits, std::span<const std::int32_t> targets) {
  const auto count = static_cast<float>(logits.rows());
  double loss = 0;
  for (tk::Index r = 0; r < logits.rows(); ++r) {
    auto row = logits.row(r).array();
    const std::int32_t target = targets[static_cast<std::size_t>(r)];
    row -= row.maxCoeff();
    loss -= row[target];
    row = row.exp();
    const float sum = row.sum();
    loss += std::log(sum);
    row *= 1 / (sum * count);
    row[target] -= 1 / count;
  }
  return loss / count;
}

}  // namespace example
