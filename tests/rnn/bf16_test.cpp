// Cells of bfloat16, and cells whose products may round. Each method runs natively where the CPU has it, and emulated.

#include "support/bf16.hpp"
#include "rnn/forced.hpp"
#include "rnn/plain_cell.hpp"
#include "support/errors.hpp"

namespace trainkern::test {
namespace {

using Bf16 = Eigen::bfloat16;

// The errors that docs/rnn.md states, as shares of a result's largest element.
constexpr double error_with_float_products = 1e-2, error_with_pairs = 3e-2;

/// With an x and a d_y that bfloat16 holds exactly.
Problem draw(Random& random, const Shape& shape) {
  Problem problem = Problem::draw(random, shape[0], shape[1], shape[2], shape[3]).vary_masks(random).spoil_padding();
  for (const char* name : {"x", "d_y"}) {
    if (problem.tensors.contains(name))
      problem.tensors[name] = converted<double>(converted<Bf16>(problem.tensors[name]));
  }
  return problem;
}

void expect_stated_errors(const Problem& problem, const Context& context) {
  const Tensors expected = solve_plainly(problem);
  const bool rounds = product_method(context) != ProductMethod::float_vectors;
  expect_results(solve<Bf16>(problem, Backend::fused, context), expected,
                 rounds ? error_with_pairs : error_with_float_products);
  expect_results(solve_skipping<Bf16>(problem, context), expected, error_with_pairs);
}

BF16_SUITE(RnnBf16);
ISA_SUITE(RnnBf16Storage);

TEST_P(RnnBf16, AgreesWithDouble) {
  Random random(1);
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    Problem problem =
        draw(random, {random.between(0, 20), random.between(1, 8), random.between(3, 70), random.between(3, 70)});
    problem.training = random.chance(0.85);
    expect_stated_errors(problem, context());
  }
}

TEST_P(RnnBf16, AgreesWithDoubleAcrossBlocks) {
  Random random(2);
  for (const Shape& shape : {Shape{3, 411, 6, 5}, Shape{3, 3, 1543, 20}, Shape{1, 3, 9, 771}}) {
    for (int trial = 0; trial < 3; ++trial) expect_stated_errors(draw(random, shape), context());
  }
}

TEST_P(RnnBf16, TheErrorDoesNotGrowOverAThousandSteps) {
  Random random(3);
  for (int trial = 0; trial < 4; ++trial) {
    Problem problem = draw(random, {1000, 2, 16, 32});
    problem.reset.reset();
    expect_stated_errors(problem, context());
  }
}

TEST_P(RnnBf16Storage, WithFloatProductsOnlyYAndDXAreRounded) {
  Random random(4);
  for (int trial = 0; trial < 20; ++trial) {
    const Problem problem = draw(random, {5, 3, random.between(1, 40), random.between(1, 80)});
    const Context full{.isa = GetParam(), .precision = Precision::full};
    const Tensors expected = solve_plainly(problem);
    for (const Tensors& results : {solve_skipping<Bf16>(problem, full), solve<Bf16>(problem, Backend::fused, full),
                                   solve<Bf16>(problem, Backend::standard, full)}) {
      for (const auto& [name, value] : results) {
        const double tolerance = name == "y" || name == "d_x" ? error_with_float_products : 2e-5;
        EXPECT_TRUE(close_doubles(value, expected.at(name), tolerance)) << name;
      }
    }
  }
}

TEST_P(RnnBf16, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(5);
  for (const Shape& shape : {Shape{21, 45, 33, 41}, Shape{3, 3, 41, 530}}) {
    for (int trial = 0; trial < 2; ++trial) {
      const Problem problem = draw(random, shape);
      const Tensors cell = solve<Bf16>(problem, Backend::fused, context()),
                    pairs = solve_skipping<Bf16>(problem, context());
      for_several_thread_counts([&](Executor* executor) {
        expect_results(solve<Bf16>(problem, Backend::fused, context(executor)), cell, 0);
        expect_results(solve_skipping<Bf16>(problem, context(executor)), pairs, 0);
      });
    }
  }
}

TEST_P(RnnBf16, FloatCellsAndTracedCellsRoundWhenTheContextPermitsIt) {
  Random random(6);
  const Shape shape{4, 5, 37, 70};
  for (const Problem& problem :
       {draw(random, shape), Problem::draw(random, cells::layer_norm_gru, shape),
        Problem::draw(random, cells::slstm(2), shape), Problem::draw(random, cells::projected_lstm(33), shape)}) {
    const Tensors expected = solve_plainly(problem), rounded = solve<float>(problem, Backend::automatic, context());
    expect_results(rounded, expected, error_with_pairs);
    expect_results(solve_skipping<Bf16>(problem, context()), expected, error_with_pairs);
    EXPECT_FALSE(close_doubles(rounded.at("y"), expected.at("y"), 2e-5));
  }
}

TEST(RnnBf16Context, WeightsServeOnlyThePrecisionThatTheyWerePackedFor) {
  Random random(7);
  const Problem problem = Problem{.steps = 1, .batch = 1, .inputs = 2, .units = 3}.fill(random);
  Arguments<float> arguments(problem);
  LstmCell<float> cell(problem.inputs, problem.units);
  cell.set_weights(arguments.weights(), {.precision = Precision::bf16});
  EXPECT_REFUSED("packed for another precision", cell.forward(arguments.forward()));
}

}  // namespace
}  // namespace trainkern::test
