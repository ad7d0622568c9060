#pragma once

#include <trainkern/rnn.hpp>

#include "kernels/instance.hpp"
#include "kernels/matmul.hpp"

namespace trainkern {

TEST_KERNEL(class RecurrentCell<double>);
TEST_KERNEL(class RecurrentCell<Eigen::bfloat16>);
TEST_KERNEL(class RnnCell<double, detail::LstmEquations>);
TEST_KERNEL(class RnnCell<double, detail::GruEquations>);
TEST_KERNEL(class RnnCell<Eigen::bfloat16, detail::LstmEquations>);
TEST_KERNEL(class RnnCell<Eigen::bfloat16, detail::GruEquations>);

namespace test {

/// A call of the time loops that skips wherever there is a mask, and has the context's products even in a small cell.
template <class T>
struct ForcedCall {
  enum class Equations { lstm, gru, traced };

  Equations equations;
  const detail::Graph& graph;
  RnnOptions options;
  std::span<const NamedWeight<Compute<T>>> weights;
  RnnForward<T> forward;
  RnnBackward<T> backward;  // in training

  void run(const Context& context) const;
};

/// The inner loops of the plain twin, which would be slow without optimisation.
double plain_dot(const double* a, const double* b, Index size);
void plain_add_scaled(double* to, const double* from, double factor, Index size);

}  // namespace test
}  // namespace trainkern
