#include <trainkern/dropout.hpp>

#include "own_names.hpp"

// All that the header gave.
namespace given {
using trainkern::Compute, trainkern::Context, trainkern::Dropout, trainkern::DropoutMask, trainkern::Error,
    trainkern::Executor, trainkern::Index, trainkern::Isa, trainkern::Matrix, trainkern::MatrixView,
    trainkern::RandomKey, trainkern::SeedGenerator, trainkern::SequenceView, trainkern::TaskRef, trainkern::VectorView,
    trainkern::Workspace, trainkern::batch_major, trainkern::best_isa, trainkern::bias_dropout_add,
    trainkern::bias_dropout_add_backward, trainkern::dropout, trainkern::dropout_add, trainkern::supported,
    trainkern::time_major;
}

int main() {
  SeedGenerator seeds(1);
  const Dropout options{0.5, seeds.fork("layer").next(), true, 0, 0};
  const Matrix<float> x = Matrix<float>::Ones(4, 8);
  Matrix<float> out(4, 8), masked(4, 8);
  bias_dropout_add(x, {}, {}, out, options);
  DropoutMask(4, 8, options).apply(x, masked);
  return out == masked && out.sum() > 0 && out.minCoeff() == 0 ? 0 : 1;
}
