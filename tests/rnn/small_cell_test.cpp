// Evaluation of small cells for a few samples, which has a loop of its own, and calls of one step.

#include "rnn/problem.hpp"
#include "support/allocations.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(SmallCell);

template <class T>
void expect_bits_of_training(Problem problem, const Context& context) {
  problem.input_masks.clear();
  problem.recurrent_masks.clear();
  const Tensors trained = solve<T>(problem, Backend::fused, context);
  problem.training = false;
  for (const auto& [name, value] : solve<T>(problem, Backend::fused, context))
    EXPECT_TRUE(close_doubles(value, trained.at(name), 0)) << name;
}

TEST_P(SmallCell, EvaluationHasTheBitsOfTraining) {
  Random random(1);
  for (Index units = 1; units <= 66; ++units) {
    SCOPED_TRACE(units);
    const Index batch = units < 20 ? random.between(1, 3) : 1;
    Problem problem = Problem::draw(random, random.between(0, 9), batch, random.between(1, 11), units).spoil_padding();
    expect_bits_of_training<float>(problem, context());
    expect_bits_of_training<Eigen::bfloat16>(problem, context());
  }
  for (const Index inputs : {383, 384, 385})
    expect_bits_of_training<Eigen::bfloat16>(Problem::draw(random, 1, 1, inputs, 21), context());
}

TEST_P(SmallCell, ThreadsShareOutTheSamplesOfALongSequence) {
  Random random(2);
  ThreadExecutor executor(2);
  Problem problem = Problem::draw(random, 900, 3, 2, 16);
  problem.training = false;
  expect_results(solve<float>(problem, Backend::fused, context(&executor)),
                 solve<float>(problem, Backend::fused, context()), 0);
  EXPECT_GT(executor.runs(), 0);
}

TEST(SmallCellCall, AllocatesNothingWithoutAWorkspace) {
  Random random(3);
  const Problem problem = Problem{.steps = 1, .batch = 1, .inputs = 3, .units = 24}.fill(random);
  Arguments<float> arguments(problem);
  LstmCell<float> cell(problem.inputs, problem.units);
  cell.set_weights(arguments.weights());
  const RnnForward<float> forward = arguments.forward();
  EXPECT_EQ(allocations_when_warm([&] { cell.forward(forward); }), 0);
}

TEST(SmallCellCall, TheQuickCheckOfOneStepAgreesWithTheFullOne) {
  Random random(4);
  std::array<float, 80> memory{};
  const auto somewhere = [&] { return memory.data() + random.between(0, 72); };
  const auto size = [&](Index right) { return random.chance(0.03) ? right + 1 : right; };
  const auto state = [&] {
    return random.chance(0.25) ? MatrixView<float>() : MatrixView<float>(somewhere(), 1, size(4));
  };
  int passed = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    RnnForward<float> call{.x = {somewhere(), 1, 1, size(3), 0, 0}};
    if (random.chance(0.8)) call.y = {somewhere(), size(1), 1, size(4), 0, 0};
    call.h = state();
    call.c = state();
    call.h0 = random.chance(0.5) ? call.h : state();
    call.c0 = random.chance(0.5) ? call.c : state();
    const detail::CellShape shape{
        .inputs = 3, .units = 4, .outputs = 4, .h_size = 4, .c_size = random.chance(0.9) ? 4 : 0};
    bool is_right = true;
    try {
      detail::check_forward_shapes({"forward"}, shape, call);
    } catch (const Error&) {
      is_right = false;
    }
    ASSERT_EQ(detail::is_plain_step(shape, call), is_right) << trial;
    passed += is_right ? 1 : 0;
  }
  EXPECT_GT(passed, 300);
}

}  // namespace
}  // namespace trainkern::test
