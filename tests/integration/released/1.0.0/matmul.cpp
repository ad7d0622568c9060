#include <trainkern/matmul.hpp>

#include "own_names.hpp"

// All that the header gave.
namespace given {
using trainkern::Compute, trainkern::Context, trainkern::Error, trainkern::Executor, trainkern::Index, trainkern::Isa,
    trainkern::MatmulOptions, trainkern::Matrix, trainkern::MatrixView, trainkern::SequenceView, trainkern::TaskRef,
    trainkern::VectorView, trainkern::Workspace, trainkern::batch_major, trainkern::best_isa, trainkern::matmul,
    trainkern::supported, trainkern::time_major;
}

int main() {
  const Matrix<float> a = Matrix<float>::Constant(2, 3, 2);
  Matrix<float> out = Matrix<float>::Ones(2, 2);
  matmul(a, a, out, MatmulOptions{false, true, true});
  return out(1, 1) == 13 ? 0 : 1;
}
