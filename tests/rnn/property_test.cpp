// Random shapes and options: fused against the plain twin, standard against central differences, threads against one.

#include "rnn/plain_cell.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(RnnProperty);

TEST_P(RnnProperty, FusedAgreesWithThePlainTwin) {
  Random random(1);
  for (int trial = 0; trial < 120; ++trial) {
    SCOPED_TRACE(trial);
    const Index steps = random.between(0, 9), batch = random.between(1, 14), inputs = random.between(1, 70);
    Problem problem = Problem::draw(random, steps, batch, inputs, random.between(1, 70));
    problem.training = random.chance(0.85);
    expect_results(solve<float>(problem, Backend::fused, context()), solve_plainly(problem), 2e-5);
  }
}

TEST_P(RnnProperty, FusedAgreesWithThePlainTwinAcrossChunksAndBlocks) {
  Random random(2);
  for (const Shape& shape :
       {Shape{130, 7, 5, 9}, Shape{900, 1, 3, 4}, Shape{3, 410, 6, 5}, Shape{2, 7, 801, 20}, Shape{2, 3, 9, 530}}) {
    for (int trial = 0; trial < 3; ++trial) {
      SCOPED_TRACE(testing::PrintToString(shape));
      Problem problem = Problem::draw(random, shape[0], shape[1], shape[2], shape[3]);
      problem.training = trial > 0;
      expect_results(solve<float>(problem, Backend::fused, context()), solve_plainly(problem), 2e-5);
    }
  }
}

TEST_P(RnnProperty, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(3);
  // Threads share out the samples of the first two, and the columns of the third.
  for (const Shape& shape : {Shape{21, 45, 30, 41}, Shape{160, 5, 50, 33}, Shape{2, 3, 40, 790}}) {
    for (int trial = 0; trial < 3; ++trial) {
      Problem problem = Problem::draw(random, shape[0], shape[1], shape[2], shape[3]);
      problem.training = trial > 0;
      const Tensors serial = solve<float>(problem, Backend::fused, context());
      CrowdExecutor crowd;
      expect_results(solve<float>(problem, Backend::fused, context(&crowd)), serial, 0);
      for (const int threads : {2, 3, 7}) {
        ThreadExecutor executor(threads);
        expect_results(solve<float>(problem, Backend::fused, context(&executor)), serial, 0);
        EXPECT_GT(executor.runs(), 0);
      }
    }
  }
}

TEST(RnnGradients, StandardAgreesWithCentralDifferences) {
  Random random(4);
  const auto activations = {Activation::tanh, Activation::sigmoid, Activation::relu, Activation::hard_sigmoid,
                            Activation::linear};
  for (int trial = 0; trial < 100; ++trial) {
    const Index steps = random.between(1, 4), batch = random.between(1, 3), inputs = random.between(1, 4);
    Problem problem = Problem::draw(random, steps, batch, inputs, random.between(1, 4));
    if (trial % 2 == 1) {
      problem.options.activation = random.pick(activations);
      problem.options.recurrent_activation = random.pick(activations);
      // Without a bias, a dropped input puts relu right on its kink.
      problem.tensors["bias"] = random.matrix<double>(1, problem.gates() * problem.units);
    }
    SCOPED_TRACE(trial);
    expect_central_differences(problem, random);
  }
}

}  // namespace
}  // namespace trainkern::test
