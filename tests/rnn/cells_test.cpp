// The cells of rnn/cells against PyTorch versions of their equations.

#include "rnn/forced.hpp"
#include "rnn/keras.hpp"
#include "rnn/plain_cell.hpp"

namespace trainkern::test {
namespace {

Problem traced_problem(const ReferenceCase& c) {
  const std::map<std::string, CellDefinition> definitions{
      {"traced_simple_rnn", cells::simple_rnn},
      {"traced_layer_norm_lstm", cells::layer_norm_lstm},
      {"traced_layer_norm_gru", cells::layer_norm_gru},
      {"traced_projected_lstm", cells::projected_lstm(c.integer("projection"))},
      {"traced_min_gru", cells::min_gru},
      {"traced_slstm", cells::slstm(c.integer("heads"))},
      {"traced_augru", cells::augru}};
  const std::vector<Index>& shape = c.shape("x");
  Problem p{.steps = shape[0], .batch = shape[1], .inputs = shape[2], .units = c.integer("units")};
  p.definition = definitions.at(c.name());
  const auto graph = p.graph();
  for (const CellWeight& weight : graph->shape.weights) p.tensors[weight.name] = c.matrix(weight.name);
  for (const char* name : {"x", "h0", "c0", "d_y", "d_h", "d_c"}) {
    if (c.has(name)) p.tensors[name] = c.matrix(name);
  }
  p.lengths = c.vector<int>("lengths");
  p.input_masks = masks_of(c, "input_masks", "rate");
  p.recurrent_masks = masks_of(c, "recurrent_masks", "rate");
  return p;
}

void expect_case(const ReferenceCase& c, const Tensors& results, double tolerance) {
  for (const auto& [name, value] : results)
    EXPECT_TRUE(close_doubles(value, c.matrix("expected." + (name == "last" ? "h" : name)), tolerance)) << name;
}

ISA_SUITE(ShippedCells);

TEST_P(ShippedCells, GiveTheOutputsAndGradientsOfPyTorch) {
  const std::vector<ReferenceCase> cases = reference_cases("traced");
  EXPECT_GE(cases.size(), 7U);
  for (const ReferenceCase& c : cases) {
    SCOPED_TRACE(c.name());
    const Problem problem = traced_problem(c);
    expect_case(c, solve<double>(problem, Backend::automatic, context()), 1e-12);
    expect_case(c, solve<float>(problem, Backend::automatic, context()), 2e-5);
    expect_case(c, solve_skipping(problem, context()), 2e-5);
    expect_case(c, solve<Eigen::bfloat16>(problem, Backend::automatic, context()), 3e-2);
  }
}

TEST(PlainTwin, GivesTheResultsOfPyTorchAndKeras) {
  for (const ReferenceCase& c : reference_cases("traced")) expect_case(c, solve_plainly(traced_problem(c)), 1e-12);
  expect_keras_results<double>(solve_plainly);
}

TEST_P(ShippedCells, AnSlstmStaysFiniteWhenItsGatesWouldOverflowOrUnderflow) {
  Random random(1);
  for (const double input_gate : {-200.0, 200.0}) {
    Problem problem =
        Problem{.steps = 20, .batch = 2, .inputs = 3, .units = 4, .definition = cells::slstm(2)}.fill(random);
    problem.tensors.erase("c0");
    problem.tensors["bias"].leftCols(4).setConstant(input_gate);
    for (const auto& [name, value] : solve<float>(problem, Backend::automatic, context()))
      EXPECT_TRUE(value.allFinite()) << name;
  }
}

}  // namespace
}  // namespace trainkern::test
