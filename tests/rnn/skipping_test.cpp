// The products that skip dropped terms, against the plain twin.

#include "rnn/forced.hpp"
#include "rnn/plain_cell.hpp"
#include "support/allocations.hpp"

namespace trainkern::test {
namespace {

Problem draw_masked(Random& random, const Shape& shape) {
  return Problem::draw(random, shape[0], shape[1], shape[2], shape[3]).vary_masks(random).spoil_padding();
}

ISA_SUITE(RnnSkipping);

TEST_P(RnnSkipping, AgreesWithThePlainTwin) {
  Random random(1);
  for (int trial = 0; trial < 150; ++trial) {
    SCOPED_TRACE(trial);
    const Problem problem = draw_masked(
        random, {random.between(0, 15), random.between(1, 7), random.between(1, 70), random.between(1, 70)});
    expect_results(solve_skipping(problem, context()), solve_plainly(problem), 2e-5);
  }
}

TEST_P(RnnSkipping, AgreesWithThePlainTwinAcrossRunsAndBlocks) {
  Random random(2);
  for (const Shape& shape : {Shape{800, 2, 5, 3}, Shape{3, 150, 6, 5}, Shape{7, 2, 1301, 20}, Shape{2, 2, 9, 410}}) {
    for (int trial = 0; trial < 6; ++trial) {
      SCOPED_TRACE(testing::PrintToString(shape) + std::to_string(trial));
      const Problem problem = draw_masked(random, shape);
      expect_results(solve_skipping(problem, context()), solve_plainly(problem), 2e-5);
    }
  }
}

TEST_P(RnnSkipping, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(3);
  // Threads share out the samples of the first, and the columns of the second.
  for (const Shape& shape : {Shape{21, 45, 33, 41}, Shape{17, 2, 230, 270}}) {
    for (int trial = 0; trial < 5; ++trial) {
      const Problem problem = draw_masked(random, shape);
      const Tensors serial = solve_skipping(problem, context());
      for_several_thread_counts(
          [&](Executor* executor) { expect_results(solve_skipping(problem, context(executor)), serial, 0); });
    }
  }
}

/// Of a size at which cells skip by their own choice. Every sample drops the first input and the first unit.
Problem problem_that_skips(Index mask_rows) {
  Random random(4);
  Problem problem = Problem{.steps = 30, .batch = 5, .inputs = 37, .units = 45}.fill(random);
  const auto mask = [&](Index cols) {
    Matrix<bool> kept(mask_rows, cols);
    for (Index i = 0; i < kept.size(); ++i) kept(i) = i % cols > 0 && random.chance(0.5);
    return DropoutMask::from_kept(kept, 0.5);
  };
  problem.input_masks = {mask(problem.inputs)};
  problem.recurrent_masks = {mask(problem.units)};
  return problem;
}

TEST_P(RnnSkipping, CellsDoNotReadTheWeightsOfTermsThatTheySkip) {
  for (const Index mask_rows : {1, 5}) {
    Problem problem = problem_that_skips(mask_rows);
    const Tensors expected = solve_plainly(problem);
    problem.tensors["kernel"].row(0).setConstant(std::nan(""));
    if (mask_rows == 1) problem.tensors["recurrent_kernel"].row(0).setConstant(std::nan(""));
    expect_results(solve<float>(problem, Backend::fused, context()), expected, 2e-5);
  }
}

TEST_P(RnnSkipping, AnInfiniteInputLeavesTheOtherGradientsOfXFinite) {
  Problem problem = problem_that_skips(5);
  Index kept_input = 0;
  while (!problem.input_masks[0].kept(0, kept_input)) ++kept_input;
  problem.tensors["x"](0, kept_input) = std::numeric_limits<double>::infinity();
  EXPECT_TRUE(close_doubles(solve<float>(problem, Backend::fused, context()).at("d_x"),
                            solve_plainly(problem).at("d_x"), 2e-5));
}

TEST(RnnSkippingMemory, AWarmStepDoesNotAllocateWhateverItsMasksKeep) {
  for (const Index mask_rows : {1, 5}) {
    Problem problem = problem_that_skips(mask_rows);
    Arguments<float> arguments(problem);
    RnnForward<float> forward = arguments.forward();
    const RnnBackward<float> backward = arguments.backward();
    LstmCell<float> cell(problem.inputs, problem.units);
    cell.set_weights(arguments.weights());
    RnnTape<float> tape;
    const auto mask = [&](Index cols, bool kept) { return std::array{uniform_mask(mask_rows, cols, kept)}; };
    const std::array input_masks{mask(problem.inputs, false), mask(problem.inputs, true)};
    const std::array recurrent_masks{mask(problem.units, false), mask(problem.units, true)};
    std::size_t calls = 0;
    const auto step = [&] {
      const std::size_t kind = calls++ < 2 ? 0 : 1;
      forward.input_masks = input_masks[kind];
      forward.recurrent_masks = recurrent_masks[kind];
      cell.forward(forward, tape);
      cell.backward(backward, tape);
    };
    EXPECT_EQ(allocations_when_warm(step), 0);
  }
}

}  // namespace
}  // namespace trainkern::test
