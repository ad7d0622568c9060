// Each call has one field of the wrong type. Its error must say so, and have the types of the comment above it.

#include <cstdint>
#include <trainkern/trainkern.hpp>
#include <utility>
#include <vector>

using namespace trainkern;

void use(Lstm<float>& lstm, Stacked<Bidirectional<Gru<float>>>& stack, Bidirectional<Lstm<double>>& two_way,
         GruCell<float>& cell, RnnTape<float>& tape, Matrix<float>& floats, Matrix<double>& doubles,
         const std::vector<std::int64_t>& lengths) {
  Context context;
  // error: SequenceView<const float> from SequenceView<double>
  lstm.forward({.x = time_major(doubles, 1)});
  // error: VectorView<const int> from vector<long
  stack.forward({.x = time_major(floats, 1), .lengths = lengths}, context);
  // error: MatrixView<const float> from Matrix<double
  lstm.backward({.d_last = doubles}, tape);
  // error: SequenceView<double> from SequenceView<float>
  two_way.backward({.d_x = time_major(floats, 1)});
  // error: VectorView<const float> from Matrix<double
  cell.set_weights({.kernel = floats, .recurrent_kernel = floats, .bias = doubles});
  // error: MatrixView<float> from const Eigen::Matrix<float
  cell.forward({.x = time_major(floats, 1), .h = std::as_const(floats)}, tape);
  // error: MatrixView<float> from Matrix<double
  cell.backward({.d_h0 = doubles}, tape);
}
