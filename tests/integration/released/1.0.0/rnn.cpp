#include <trainkern/rnn.hpp>
#include <utility>

#include "own_names.hpp"

// All that the header gave.
namespace given {
using trainkern::Activation, trainkern::Backend, trainkern::Compute, trainkern::Context, trainkern::Dropout,
    trainkern::DropoutMask, trainkern::Error, trainkern::Executor, trainkern::GruCell, trainkern::Index, trainkern::Isa,
    trainkern::LstmCell, trainkern::Matrix, trainkern::MatrixView, trainkern::PaddedOutput, trainkern::RandomKey,
    trainkern::RnnBackward, trainkern::RnnDropout, trainkern::RnnForward, trainkern::RnnMaskCache,
    trainkern::RnnOptions, trainkern::RnnTape, trainkern::RnnWeights, trainkern::SeedGenerator, trainkern::SequenceView,
    trainkern::TaskRef, trainkern::VectorView, trainkern::Workspace, trainkern::batch_major, trainkern::best_isa,
    trainkern::supported, trainkern::time_major;
}

int main() {
  const Matrix<float> kernel = Matrix<float>::Constant(2, 6, 0.5F), x = Matrix<float>::Ones(3, 2);
  Matrix<float> y(3, 2), d_x(3, 2);
  GruCell<float> cell(2, 2, RnnOptions{Activation::tanh, Activation::sigmoid, false});
  cell.set_weights({kernel, kernel});
  RnnMaskCache masks({0, 0.5, 3}, SeedGenerator(1));
  const auto scope = masks.sequence();
  RnnTape<float> tape;
  RnnForward<float> arguments{time_major(x, 1), time_major(y, 1)};
  arguments.recurrent_masks = masks.recurrent_masks(1, 2);
  std::swap(arguments.h0, arguments.c0);
  cell.forward(arguments, tape);
  cell.backward({time_major(y, 1), time_major(d_x, 1)}, tape);
  return y(0, 0) > 0.2F && y(0, 0) < 0.21F && tape.empty() ? 0 : 1;
}
