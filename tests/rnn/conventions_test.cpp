// The defaults and differences that the manual states of Keras's and PyTorch's cells. Their results come from
// tests/cases/conventions.py.

#include <span>
#include <string>
#include <vector>

#include "support/reference_case.hpp"
#include "trainkern/checkpoint.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {
namespace {

constexpr double conventions_tolerance = 1e-5;

/// The layer's output, batch-major, with the weights that Keras's layer of that name had.
template <class Layer>
Matrix<float> output_with_keras_weights(const ReferenceCase& c, const std::string& name,
                                        const RecurrentOptions& options, VectorView<const int> lengths = {}) {
  const Matrix<float> x = c.matrix<float>("x");
  const Index batch = c.shape("x")[0], units = c.shape(name + ".weight.1")[0];
  Layer layer(x.cols(), units, SeedGenerator(1), options);
  int number = 0;
  for (auto& [path, parameter] : layer.template named_parameters<float>())
    parameter.edit().eigen() = c.matrix<float>(name + ".weight." + std::to_string(number++));
  Matrix<float> y = nans(x.rows(), units);
  layer.forward({.x = batch_major(x, batch), .y = batch_major(y, batch), .lengths = lengths});
  return y;
}

TEST(CellConventions, KerasRepeatsItsOutputOnPaddingByDefault) {
  for (const ReferenceCase& c : reference_cases("conventions_recurrent")) {
    const std::vector<int> lengths = c.vector<int>("lengths");
    const auto y =
        output_with_keras_weights<Lstm<float>>(c, "padded", {.padded_output = PaddedOutput::repeat}, lengths);
    EXPECT_TRUE(close(y, c.matrix("expected.padded"), conventions_tolerance));
  }
}

TEST(CellConventions, GoBackwardsGivesOurOutputsInTheOppositeOrder) {
  for (const ReferenceCase& c : reference_cases("conventions_recurrent")) {
    const Index steps = c.shape("x")[1];
    Matrix<float> y = output_with_keras_weights<Lstm<float>>(c, "backwards", {.reverse = true});
    for (Index first = 0; first < y.rows(); first += steps) y.middleRows(first, steps).colwise().reverseInPlace();
    EXPECT_TRUE(close(y, c.matrix("expected.backwards"), conventions_tolerance));
  }
}

TEST(CellConventions, ASimpleRnnFollowsKeras) {
  for (const ReferenceCase& c : reference_cases("conventions_recurrent")) {
    const Matrix<float> y = output_with_keras_weights<SimpleRnn<float>>(c, "simple", {});
    EXPECT_TRUE(close(y, c.matrix("expected.simple"), conventions_tolerance));
  }
}

template <class Layer>
void expect_step_of_torch_cell(const ReferenceCase& c, const std::string& name) {
  const Matrix<float> x = c.matrix<float>("x");
  Matrix<float> h = c.matrix<float>("h0");
  Layer layer(x.cols(), h.cols(), SeedGenerator(1));
  load_torch(c.path(), layer, {.prefix = name});
  layer.forward({.x = time_major(x, x.rows()), .h0 = h, .h = h});
  EXPECT_TRUE(close(h, c.matrix("expected." + name), conventions_tolerance)) << name;
}

TEST(CellConventions, PyTorchsSingleCellsLoadAndGiveTheirSteps) {
  for (const ReferenceCase& c : reference_cases("conventions_cells")) {
    expect_step_of_torch_cell<Lstm<float>>(c, "lstm");
    expect_step_of_torch_cell<Gru<float>>(c, "gru");
    expect_step_of_torch_cell<SimpleRnn<float>>(c, "rnn");
  }
}

TEST(CellConventions, EqualOperandsOfMaxAndMinShareTheGradientAsInPyTorch) {
  const auto definition = [](CellBuilder& own) {
    const auto [a, b] = split<2>(own.input());
    own.output(max(a, b) + 4 * min(a, b));
  };
  RecurrentCell<float> cell(definition, 2, 1);
  cell.set_weights(std::span<const NamedWeight<float>>());
  for (const ReferenceCase& c : reference_cases("conventions_ties")) {
    const Matrix<float> x = c.matrix<float>("x"), d_y = Matrix<float>::Ones(x.rows(), 1);
    Matrix<float> d_x = nans(x.rows(), 2);
    RnnTape<float> tape;
    cell.forward({.x = time_major(x, 1)}, tape);
    cell.backward({.d_y = time_major(d_y, 1), .d_x = time_major(d_x, 1)}, tape);
    EXPECT_TRUE(close(d_x, c.matrix("expected.d_x"), 0));
  }
}

}  // namespace
}  // namespace trainkern::test
