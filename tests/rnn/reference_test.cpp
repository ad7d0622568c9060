// The cells against Keras's results.

#include "rnn/forced.hpp"
#include "rnn/keras.hpp"

namespace trainkern::test {
namespace {

template <class T>
void expect_keras_results_from(Backend backend, const Context& context) {
  expect_keras_results<T>([&](const Problem& problem) { return solve<T>(problem, backend, context); });
}

ISA_SUITE(RnnReference);

TEST_P(RnnReference, FusedWhereItAppliesGivesTheResultsOfKeras) {
  expect_keras_results_from<float>(Backend::automatic, context());
}

TEST_P(RnnReference, SkippingGivesTheResultsOfKeras) {
  expect_keras_results<float>([&](const Problem& problem) {
    const RnnOptions& options = problem.options;
    const bool fuses = options.activation == Activation::tanh && options.recurrent_activation == Activation::sigmoid;
    return fuses ? solve_skipping(problem, context()) : solve<float>(problem, Backend::standard);
  });
}

TEST_P(RnnReference, ProgramsGiveTheResultsOfKeras) {
  expect_keras_results_from<float>(Backend::standard, context());
  expect_keras_results_from<double>(Backend::automatic, context());
}

}  // namespace
}  // namespace trainkern::test
