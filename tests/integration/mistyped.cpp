// Each call has one field of the wrong type, and the comment above it has what its error must say.

#include <cstdint>
#include <trainkern/layers.hpp>
#include <vector>

using namespace trainkern;

void use(Lstm<float>& lstm, Stacked<Bidirectional<Gru<float>>>& stack, Bidirectional<Lstm<double>>& two_way,
         GruCell<float>& cell, RnnTape<float>& tape, Matrix<float>& floats, Matrix<double>& doubles,
         const std::vector<std::int64_t>& lengths) {
  Context context;
  // error: FieldName::x,.*const float.*double
  lstm.forward({.x = time_major(doubles, 1)});
  // error: FieldName::lengths,.*const int.*long
  stack.forward({.x = time_major(floats, 1), .lengths = lengths}, context);
  // error: FieldName::d_last,.*const float.*double
  lstm.backward({.d_last = doubles}, tape);
  // error: FieldName::d_x,.*double.*float
  two_way.backward({.d_x = time_major(floats, 1)});
  // error: FieldName::recurrent_kernel,.*const float.*double
  cell.set_weights({.kernel = floats, .recurrent_kernel = doubles});
  // error: FieldName::h0,.*const float.*double
  cell.forward({.x = time_major(floats, 1), .h0 = doubles}, tape);
  // error: FieldName::d_h0,.*float.*double
  cell.backward({.d_h0 = doubles}, tape);
}
