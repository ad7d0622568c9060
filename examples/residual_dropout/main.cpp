// The end of a residual block, forward and backward. The mask is never stored: its key regenerates it.
#include <iostream>
#include <trainkern/dropout.hpp>

using namespace trainkern;

int main() try {
  const Index rows = 3, cols = 8;
  const Matrix<float> x = Matrix<float>::Ones(rows, cols), bias = Matrix<float>::Constant(1, cols, 0.5F);
  const Matrix<float> residual = Matrix<float>::Constant(rows, cols, 10);

  SeedGenerator seeds(42);
  const Dropout options{.rate = 0.25, .key = seeds.next()};  // a new key for every step

  Matrix<float> out(rows, cols);
  bias_dropout_add(x, bias, residual, out, options);
  std::cout << "out\n" << out << '\n';

  const Matrix<float> d_out = Matrix<float>::Constant(rows, cols, 3);  // also the residual's gradient
  Matrix<float> d_x(rows, cols), d_bias = Matrix<float>::Zero(1, cols);
  bias_dropout_add_backward(d_out, d_x, d_bias, options);
  std::cout << "d_x\n" << d_x << "\nd_bias\n" << d_bias << '\n';

  // A shard that says where it lies gets its part of the same mask.
  Matrix<float> right(rows, cols / 2);
  dropout(d_out.rightCols(cols / 2), right, {.rate = 0.25, .key = options.key, .offset = cols / 2, .row_pitch = cols});
  std::cout << "the right half alone " << (right == d_x.rightCols(cols / 2) ? "matches" : "differs") << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
