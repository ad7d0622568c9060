// The cells against Keras's results.

#include "rnn/forced.hpp"
#include "support/reference_case.hpp"

namespace trainkern::test {
namespace {

Activation activation_named(const std::string& name) {
  const std::map<std::string, Activation> activations{{"tanh", Activation::tanh},
                                                      {"sigmoid", Activation::sigmoid},
                                                      {"relu", Activation::relu},
                                                      {"hard_sigmoid", Activation::hard_sigmoid},
                                                      {"linear", Activation::linear}};
  return activations.at(name);
}

std::vector<DropoutMask> masks_of(const ReferenceCase& c, const std::string& tensor, const std::string& rate) {
  std::vector<DropoutMask> masks;
  if (!c.has(tensor)) return masks;
  const Matrix<bool> kept = c.matrix<bool>(tensor);
  const Index batch = c.shape(tensor)[1];
  for (Index i = 0; i < c.shape(tensor)[0]; ++i)
    masks.push_back(DropoutMask::from_kept(kept.middleRows(i * batch, batch), c.real(rate)));
  return masks;
}

Problem problem_of(const ReferenceCase& c) {
  const std::vector<Index>& shape = c.shape("x");
  Problem p{.is_lstm = c.text("kind") == "lstm",
            .steps = shape[0],
            .batch = shape[1],
            .inputs = shape[2],
            .units = c.shape("recurrent_kernel")[0]};
  p.options = {.activation = activation_named(c.text("activation")),
               .recurrent_activation = activation_named(c.text("recurrent_activation")),
               .reset_after = p.is_lstm || c.flag("reset_after"),
               .reverse = c.flag("reverse"),
               .padded_output = c.text("padded_output") == "zero" ? PaddedOutput::zero : PaddedOutput::repeat};
  p.training = c.flag("training");
  for (const char* name :
       {"x", "kernel", "recurrent_kernel", "bias", "recurrent_bias", "h0", "c0", "d_y", "d_h", "d_c"}) {
    if (c.has(name)) p.tensors[name] = c.matrix(name);
  }
  const auto column = [&](const char* name) {
    return Matrix<bool>(Eigen::Map<Matrix<bool>>(c.matrix<bool>(name).data(), p.steps * p.batch, 1));
  };
  if (c.has("lengths")) p.lengths = c.vector<int>("lengths");
  if (c.has("valid")) p.valid = column("valid");
  if (c.has("reset")) p.reset = column("reset");
  p.input_masks = masks_of(c, "input_masks", "dropout");
  p.recurrent_masks = masks_of(c, "recurrent_masks", "recurrent_dropout");
  return p;
}

template <class T, class Solve>
void expect_keras_results(const Solve& results_of) {
  for (const char* kind : {"lstm", "gru"}) {
    const std::vector<ReferenceCase> cases = reference_cases(kind);
    if (cases.empty()) GTEST_SKIP() << no_cases;
    for (const ReferenceCase& c : cases) {
      SCOPED_TRACE(c.name());
      const double tolerance = std::is_same_v<T, double> ? 1e-12 : c.name().ends_with("saturated") ? 2e-4 : 2e-5;
      for (const auto& [name, value] : results_of(problem_of(c))) {
        EXPECT_TRUE(close_doubles(value, c.matrix("expected." + name), tolerance)) << name;
      }
    }
  }
}

template <class T>
void expect_keras_results(Backend backend, const Context& context) {
  expect_keras_results<T>([&](const Problem& problem) { return solve<T>(problem, backend, context); });
}

ISA_SUITE(RnnReference);

TEST_P(RnnReference, FusedWhereItAppliesGivesTheResultsOfKeras) {
  expect_keras_results<float>(Backend::automatic, context());
}

TEST_P(RnnReference, SkippingGivesTheResultsOfKeras) {
  expect_keras_results<float>([&](const Problem& problem) {
    const RnnOptions& options = problem.options;
    const bool fuses = options.activation == Activation::tanh && options.recurrent_activation == Activation::sigmoid;
    return fuses ? solve_skipping(problem, context()) : solve<float>(problem, Backend::standard);
  });
}

TEST(RnnStandardReference, FloatGivesTheResultsOfKeras) { expect_keras_results<float>(Backend::standard, {}); }

TEST(RnnStandardReference, DoubleGivesTheResultsOfKeras) { expect_keras_results<double>(Backend::automatic, {}); }

}  // namespace
}  // namespace trainkern::test
