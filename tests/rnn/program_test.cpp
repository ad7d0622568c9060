// Cells from their equations: random programs against central differences and the plain twin, on any threads.

#include <set>

#include "rnn/forced.hpp"
#include "rnn/plain_cell.hpp"
#include "rnn/random_cell.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"

namespace trainkern::test {
namespace {

Problem random_program(Random& random, const Shape& shape) {
  return Problem::draw(random, RandomCell::definition(random.bits()), shape);
}

Shape small_shape(Random& random, Index most_units) {
  return {random.between(0, 5), random.between(1, 4), random.between(1, most_units), random.between(1, most_units)};
}

ISA_SUITE(RnnProgram);

TEST(RnnProgramGradients, OfRandomProgramsAgreeWithCentralDifferences) {
  Random random(1);
  std::set<detail::Operation> seen;
  for (int trial = 0; trial < 150; ++trial) {
    SCOPED_TRACE(trial);
    const Problem problem = random_program(random, small_shape(random, 6));
    const auto graph = problem.graph();
    for (const detail::Node& node : graph->nodes) seen.insert(node.operation);
    expect_central_differences(problem, random);
  }
  constexpr int of_the_compiler_alone = 2;  // gradient and copy
  EXPECT_EQ(std::ssize(seen), static_cast<int>(detail::Operation::multiply_add) - of_the_compiler_alone);
}

TEST_P(RnnProgram, RandomProgramsAgreeWithThePlainTwin) {
  Random random(2);
  for (int trial = 0; trial < 250; ++trial) {
    SCOPED_TRACE(trial);
    Problem problem = random_program(random, small_shape(random, 37)).spoil_padding();
    problem.training = random.chance(0.85);
    const Tensors expected = solve_plainly(problem);
    expect_results(solve<double>(problem, Backend::automatic, context()), expected, 1e-11, 0.1);
    expect_results(solve_skipping<double>(problem, context()), expected, 1e-11, 0.1);
    expect_results(solve<float>(problem, Backend::automatic, context()), expected, 5e-5, 0.1);
    expect_results(solve_skipping<float>(problem, context()), expected, 5e-5, 0.1);
  }
}

TEST_P(RnnProgram, RandomProgramsAgreeWithThePlainTwinAcrossChunksAndBlocks) {
  Random random(3);
  for (const Shape& shape : {Shape{9, 47, 3, 5}, Shape{2, 3, 700, 9}, Shape{2, 3, 5, 410}}) {
    for (int trial = 0; trial < 6; ++trial) {
      SCOPED_TRACE(testing::PrintToString(shape) + std::to_string(trial));
      const Problem problem = random_program(random, shape);
      expect_results(solve_skipping<double>(problem, context()), solve_plainly(problem), 1e-10, 0.1);
    }
  }
}

/// It has a vector and a norm before the time loop, and two stages within it.
void deep_cell(CellBuilder& cell) {
  const Index n = cell.units();
  const auto h = cell.state("h", n);
  const auto x = cell.dropout(normalize(cell.input()) * cell.vector("gain", cell.inputs()));
  const auto low = cell.product("down", x, n) + cell.bias("down_bias", n);
  const auto r = sigmoid(cell.product("gate", cell.recurrent_dropout(h), n) + cell.product("up", tanh(low), n));
  const auto new_h =
      tanh(cell.block_product("heads", r * h, n, 2) + cell.product("direct", cell.dropout(cell.input()), n));
  cell.update(h, cell.zoneout(h, new_h, 0.2));
  cell.output(new_h * low);
}

TEST_P(RnnProgram, BitsAreTheSameOnAnyNumberOfThreads) {
  Random random(4);
  const auto expect_the_same_bits = [](const Problem& problem) {
    const Tensors serial = solve<float>(problem, Backend::automatic, context());
    const Tensors skipping = solve_skipping(problem, context());
    for_several_thread_counts([&](Executor* executor) {
      expect_results(solve<float>(problem, Backend::automatic, context(executor)), serial, 0);
      expect_results(solve_skipping(problem, context(executor)), skipping, 0);
    });
  };
  // Threads share out the samples of small cells, and the columns and rows of a large one.
  for (const CellDefinition& definition :
       {CellDefinition(deep_cell), CellDefinition(cells::layer_norm_lstm), cells::slstm(2)})
    expect_the_same_bits(Problem::draw(random, definition, {23, 29, 30, 42}));
  expect_the_same_bits(Problem::draw(random, deep_cell, {4, 6, 100, 602}));
  for (int trial = 0; trial < 10; ++trial) {
    const Problem problem = random_program(random, {30, 30, 20, 50});
    CrowdExecutor crowd;
    expect_results(solve_skipping(problem, context(&crowd)), solve_skipping(problem, context()), 0);
  }
}

TEST_P(RnnProgram, EvaluationHasTheBitsOfTrainingWithoutMasks) {
  Random random(5);
  Problem problem = Problem::draw(random, cells::layer_norm_gru, {30, 9, 11, 21});
  problem.options.zoneout = 0;
  problem.input_masks.clear();
  problem.recurrent_masks.clear();
  const Tensors trained = solve<float>(problem, Backend::automatic, context());
  problem.training = false;
  for (const auto& [name, value] : solve<float>(problem, Backend::automatic, context()))
    EXPECT_TRUE(close_doubles(value, trained.at(name), 0)) << name;
}

TEST_P(RnnProgram, AnLstmAndAGruAsProgramsEqualTheHandFusedOnes) {
  Random random(6);
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    const Index inputs = random.between(1, 70), units = random.between(1, 70);
    const Problem problem = Problem::draw(random, 9, 7, inputs, units).vary_masks(random).spoil_padding();
    expect_results(solve<float>(problem, Backend::standard, context()),
                   solve<float>(problem, Backend::fused, context()), 1e-5);
  }
}

TEST(RnnProgramMemory, AWarmStepAllocatesNothing) {
  Random random(7);
  ThreadExecutor executor(2);
  const Context context{.executor = &executor};
  for (const CellDefinition& definition : {CellDefinition(deep_cell), cells::slstm(2), cells::projected_lstm(7)}) {
    const Problem problem = Problem::draw(random, definition, {20, 24, 40, 42});
    Arguments<float> arguments(problem);
    const auto weights = arguments.named_weights();
    const RnnForward<float> forward = arguments.forward();
    const RnnBackward<float> backward = arguments.backward();
    RecurrentCell<float> cell(definition, problem.inputs, problem.units, problem.options);
    RnnTape<float> tape;
    const auto step = [&] {
      cell.set_weights(weights, context);
      cell.forward(forward, tape, context);
      cell.backward(backward, tape, context);
    };
    EXPECT_EQ(allocations_when_warm(step), 0);
  }
}

TEST(RnnProgramPlan, ProductsOfTheInputAloneLeaveTheTimeLoop) {
  const auto products_in_loop = [](const CellDefinition& definition) {
    const detail::Plan plan = detail::compile(*detail::Trace::of({"test"}, definition, 6, 8, {}), 8);
    return plan.product_count() - plan.stage(plan.input_stages).products.begin;
  };
  EXPECT_EQ(products_in_loop(cells::min_gru), 0);
  EXPECT_EQ(products_in_loop(cells::augru), 1);
  EXPECT_EQ(products_in_loop(deep_cell), 3);  // the gate, and two heads
  EXPECT_EQ(products_in_loop([](CellBuilder& cell) {
              const auto h = cell.state("h", 8);
              cell.update(h, cell.product("kernel", concatenate(cell.input(), h), 8));
              cell.output(h);
            }),
            1);
}

TEST(RnnProgramPlan, AProductOfAConcatenationOrOfAGatedMaskIsWhatItsPartsSay) {
  // A copy hides its operand from the product.
  const auto definition = [](bool hidden) {
    return [hidden](CellBuilder& cell) {
      const auto h = cell.state("h", cell.units());
      const auto x = cell.dropout(cell.input());
      const auto operand = concatenate(x, sigmoid(h) * cell.recurrent_dropout(h));
      const auto new_h = tanh(cell.product("kernel", hidden ? operand + 0 : operand, cell.units()));
      cell.update(h, new_h);
      cell.output(new_h);
    };
  };
  Random random(8);
  for (int trial = 0; trial < 5; ++trial) {
    Problem problem = Problem::draw(random, definition(false), {5, 3, 7, 9});
    const Tensors apart = solve<double>(problem, Backend::automatic);
    problem.definition = definition(true);
    expect_results(apart, solve<double>(problem, Backend::automatic), 1e-13);
  }
}

TEST_P(RnnProgram, DroppedTermsAreSkipped) {
  Random random(9);
  Problem problem =
      Problem{.steps = 30, .batch = 5, .inputs = 38, .units = 45, .definition = cells::augru}.fill(random);
  Matrix<bool> kept(5, 37);
  for (Index i = 0; i < kept.size(); ++i) kept(i) = i % 37 > 0 && random.chance(0.5);
  problem.input_masks = {DropoutMask::from_kept(kept, 0.5)};
  const Tensors expected = solve_plainly(problem);
  problem.tensors["kernel"].row(0).setConstant(std::nan(""));
  expect_results(solve<float>(problem, Backend::automatic, context()), expected, 2e-5);
}

TEST(RnnProgramGradients, OfAVectorKeepTheirPrecisionOverManySteps) {
  constexpr Index steps = 1'000'000;
  RecurrentCell<float> cell([](CellBuilder& own) { own.output(own.input() + own.vector("bias", 1)); }, 1, 1);
  Matrix<float> bias = Matrix<float>::Zero(1, 1), d_bias = bias;
  const float tenth = 0.1F;
  const SequenceView<const float> tenths(&tenth, steps, 1, 1, 0, 1);
  const std::array gradients{NamedWeight<float>{"bias", d_bias}};
  RnnTape<float> tape;
  cell.set_weights({{"bias", bias}});
  cell.forward({.x = tenths}, tape);
  cell.backward({.d_y = tenths, .d_named_weights = gradients}, tape);
  EXPECT_NEAR(d_bias(0), 1e5, 1e2);
}

TEST(RnnProgramWeights, WrongOnesAreRefusedByName) {
  RecurrentCell<float> cell(cells::min_gru, 3, 2, {.zoneout = 0.5});
  Matrix<float> kernel = Matrix<float>::Zero(3, 4), bias = Matrix<float>::Zero(1, 4), x = Matrix<float>::Zero(1, 3);
  EXPECT_REFUSED("kernel is required", cell.set_weights({{"bias", bias}}));
  EXPECT_REFUSED("kernal is given, but the cell has no such weight", cell.set_weights({{"kernal", kernel}}));
  EXPECT_REFUSED("bias is given twice", cell.set_weights({{"kernel", kernel}, {"bias", bias}, {"bias", bias}}));
  EXPECT_REFUSED("bias has 3 elements, but must have 4", cell.set_weights({{"kernel", kernel}, {"bias", x}}));
  cell.set_weights({{"kernel", kernel}, {"bias", bias}});

  RnnTape<float> tape;
  const std::array masks{uniform_mask(1, 2, true)};
  EXPECT_REFUSED("needs a zoneout_key", cell.forward({.x = time_major(x, 1)}, tape));
  EXPECT_REFUSED("no such dropout", cell.forward({.x = time_major(x, 1), .recurrent_masks = masks}, tape));
  cell.forward({.x = time_major(x, 1), .zoneout_key = {1, 2}}, tape);
  const std::array gradients{NamedWeight<float>{"kernel", kernel}};
  EXPECT_REFUSED("d_named_weights.bias is absent", cell.backward({.d_named_weights = gradients}, tape));
  EXPECT_REFUSED("both d_weights and",
                 cell.backward({.d_weights = {.bias = bias}, .d_named_weights = gradients}, tape));
}

}  // namespace
}  // namespace trainkern::test
