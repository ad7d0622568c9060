// Cells of bfloat16. Products of pairs run natively where the CPU has them, and emulated everywhere.

#include "rnn/forced.hpp"

namespace trainkern::test {
namespace {

using Bf16 = Eigen::bfloat16;

// The errors that docs/rnn.md states, as shares of a result's largest element.
constexpr double error_with_float_products = 1e-2, error_with_pairs = 3e-2;

Tensors solve_with_pairs(const Problem& problem, const Context& context) {
  return solve_skipping<Bf16>(problem, context, emulated_pairs());
}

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
  const Tensors expected = solve<double>(problem, Backend::standard);
  const bool paired = detail::operand_format<Bf16>(context.isa).paired;
  expect_results(solve<Bf16>(problem, Backend::fused, context), expected,
                 paired ? error_with_pairs : error_with_float_products);
  expect_results(solve_with_pairs(problem, context), expected, error_with_pairs);
}

ISA_SUITE(RnnBf16);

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

TEST_P(RnnBf16, WithFloatProductsOnlyYAndDXAreRounded) {
  Random random(4);
  for (int trial = 0; trial < 20; ++trial) {
    const Problem problem = draw(random, {5, 3, random.between(1, 40), random.between(1, 40)});
    const Tensors expected = solve<double>(problem, Backend::standard);
    for (const Tensors& results : {solve_skipping<Bf16>(problem, context()), solve<Bf16>(problem, Backend::standard)}) {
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
                    pairs = solve_with_pairs(problem, context());
      for_several_thread_counts([&](Executor* executor) {
        expect_results(solve<Bf16>(problem, Backend::fused, context(executor)), cell, 0);
        expect_results(solve_with_pairs(problem, context(executor)), pairs, 0);
      });
    }
  }
}

TEST(RnnBf16Instructions, AgreeWithTheirEmulation) {
  const Context context;
  const detail::OperandFormat native = detail::operand_format<Bf16>(context.isa);
  if (!native.paired) GTEST_SKIP() << "the cells do not use AVX-512 BF16 on this CPU";
  Random random(6);
  for (int trial = 0; trial < 10; ++trial) {
    const Problem problem = draw(random, {9, 7, random.between(1, 70), random.between(1, 70)});
    expect_results(solve_skipping<Bf16>(problem, context, native), solve_with_pairs(problem, context),
                   error_with_float_products);
  }
}

}  // namespace
}  // namespace trainkern::test
