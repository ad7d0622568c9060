#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "kernels/matmul.hpp"
#include "kernels/module.hpp"
#include "kernels/rnn.hpp"
#include "support/errors.hpp"
#include "support/matrices.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {

/// Makes biases non-zero too.
template <class T>
void randomize(Module& module, Random& random) {
  for (auto& [path, parameter] : module.named_parameters<T>())
    parameter.edit().eigen() = random.matrix<T>(parameter.rows(), parameter.cols(), 0.6);
}

/// Random inputs for a layer, time-major, with room for all its results.
template <class Layer>
struct LayerRun {
  using T = typename Layer::Scalar;

  Index steps, batch;
  Matrix<T> x, h0, c0, d_y, d_last, d_h, d_c;
  Matrix<T> y, last, h, c, d_x, d_h0, d_c0;

  LayerRun(const Layer& layer, Index step_count, Index batch_size, Random& random)
      : steps(step_count), batch(batch_size) {
    x = random.matrix<T>(steps * batch, layer.inputs());
    d_y = random.matrix<T>(steps * batch, layer.outputs());
    d_last = random.matrix<T>(batch, layer.outputs());
    h0 = random.matrix<T>(batch, layer.state_size());
    c0 = random.matrix<T>(batch, layer.c_size());
    d_h = random.matrix<T>(batch, layer.state_size());
    d_c = random.matrix<T>(batch, layer.c_size());
    h = d_h0 = nans<T>(batch, layer.state_size());
    c = d_c0 = nans<T>(batch, layer.c_size());
    y = nans<T>(d_y.rows(), d_y.cols());
    last = nans<T>(batch, layer.outputs());
    d_x = nans<T>(x.rows(), x.cols());
  }

  RecurrentForward<T> forward() {
    return {time_major(x, batch), time_major(y, batch), last, h0, if_any(c0), h, if_any(c)};
  }

  RecurrentBackward<T> backward() {
    return {time_major(d_y, batch), d_last, time_major(d_x, batch), d_h, if_any(d_c), d_h0, if_any(d_c0)};
  }

  /// The loss whose gradients are d_y, d_last, d_h and d_c.
  [[nodiscard]] T loss() const {
    const auto dot = [](const Matrix<T>& a, const Matrix<T>& b) { return a.cwiseProduct(b).sum(); };
    return dot(y, d_y) + dot(last, d_last) + dot(h, d_h) + dot(c, d_c);
  }

  static MatrixView<T> if_any(Matrix<T>& state) { return state.cols() > 0 ? state : MatrixView<T>(); }
};

}  // namespace trainkern::test
