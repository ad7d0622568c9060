// The program in the README.

#include <cstdio>
#include <trainkern/trainkern.hpp>
using namespace trainkern;  // NOLINT(google-global-names-in-headers)

int main() {
  const Index steps = 10, batch = 4, inputs = 8, units = 16;
  Lstm<float> lstm(inputs, units, SeedGenerator(1), {.dropout = 0.1, .recurrent_dropout = 0.1});
  ThreadPool pool;  // all cores
  lstm.set_context({.executor = &pool});
  Adam adam(lstm, {.learning_rate = 0.01});

  const Matrix<float> x = Matrix<float>::Random(steps * batch, inputs);  // a row for each step and sample
  Matrix<float> y(steps * batch, units), error;
  for (int update = 0; update <= 100; ++update) {
    lstm.forward({.x = time_major(x, batch), .y = time_major(y, batch)});
    error = y.array() - 0.5F;  // the gradient of half the squared error
    clear_grads(lstm);
    lstm.backward({.d_y = time_major(error, batch)});
    adam.step();
    if (update % 20 == 0) std::printf("squared error %.3f\n", error.squaredNorm());
  }
}
