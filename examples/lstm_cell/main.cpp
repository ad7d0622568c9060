// An LSTM cell on weights that the caller owns, with recurrent dropout and padding. It learns to delay its input.
#include <iostream>
#include <trainkern/rnn.hpp>
#include <vector>

using namespace trainkern;

int main() try {
  const Index steps = 12, batch = 4, units = 16;
  Matrix<float> kernel = Matrix<float>::Random(1, 4 * units), d_kernel;
  Matrix<float> recurrent = 0.2F * Matrix<float>::Random(units, 4 * units), d_recurrent;
  const std::vector<int> lengths{12, 7, 12, 3};

  LstmCell<float> cell(1, units);
  RnnMaskCache masks({.recurrent_dropout = 0.1, .mask_count = 4}, SeedGenerator(1));
  RnnTape<float> tape;
  Matrix<float> x(steps * batch, 1), y(steps * batch, units), d_y = Matrix<float>::Zero(steps * batch, units);

  for (int update = 0; update <= 1000; ++update) {
    x = 0.5F * Matrix<float>::Random(steps * batch, 1);
    const auto sequence = masks.sequence();  // the masks hold for all steps, and end with this scope
    cell.set_weights({kernel, recurrent});   // a packed copy, so again after each change
    cell.forward({.x = time_major(x, batch),
                  .y = time_major(y, batch),
                  .lengths = lengths,
                  .recurrent_masks = masks.recurrent_masks(batch, units)},
                 tape);

    // Unit 0 should repeat the input of the step before.
    for (Index row = batch; row < steps * batch; ++row) {
      const bool is_valid = row / batch < lengths[static_cast<std::size_t>(row % batch)];
      d_y(row, 0) = is_valid ? y(row, 0) - x(row - batch, 0) : 0;
    }
    d_kernel.setZero(1, 4 * units);
    d_recurrent.setZero(units, 4 * units);
    cell.backward({.d_y = time_major(d_y, batch), .d_weights = {d_kernel, d_recurrent}}, tape);
    kernel -= 0.2F * d_kernel;
    recurrent -= 0.2F * d_recurrent;
    if (update % 250 == 0) std::cout << "update " << update << ": squared error " << d_y.squaredNorm() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
