// The ways in which a trainer drives a cell, and what they cost in memory.

#include <algorithm>
#include <vector>

#include "rnn/rig.hpp"
#include "support/allocations.hpp"

namespace trainkern::test {
namespace {

template <class T>
SequenceView<T> one_step(SequenceView<T> sequence, Index t) {
  return time_major(sequence.step(t), sequence.batch());
}

template <class Cell>
Tensors solve_step_by_step(const Problem& p, Backend backend) {
  Arguments<float> arguments(p);
  Cell cell(p.inputs, p.units, {.reset_after = p.options.reset_after, .backend = backend});
  cell.set_weights(arguments.weights());
  const RnnForward<float> forward = arguments.forward();
  const RnnBackward<float> backward = arguments.backward();
  std::vector<RnnTape<float>> tapes(static_cast<std::size_t>(p.steps));
  RnnForward<float> step = forward;
  for (Index t = 0; t < p.steps; ++t) {
    step.x = one_step(forward.x, t);
    step.y = one_step(forward.y, t);
    cell.forward(step, tapes[static_cast<std::size_t>(t)]);
    step.h0 = step.h;
    step.c0 = step.c;
  }
  RnnBackward<float> back = backward;
  for (Index t = p.steps - 1; t >= 0; --t) {
    back.d_y = one_step(backward.d_y, t);
    back.d_x = one_step(backward.d_x, t);
    cell.backward(back, tapes[static_cast<std::size_t>(t)]);
    back.d_h = back.d_h0;
    back.d_c = back.d_c0;
  }
  return arguments.results();
}

TEST(RnnUsage, StepByStepEqualsTheWholeSequence) {
  Random random(1);
  for (const Backend backend : {Backend::fused, Backend::standard}) {
    for (const int kind : {0, 1, 2}) {
      Problem p{.is_lstm = kind == 0,
                .steps = 7,
                .batch = 5,
                .inputs = 9,
                .units = 21,
                .options = {.reset_after = kind == 1}};
      p.fill(random).add_masks(random, p.gates(), p.gates());
      const Tensors whole = solve<float>(p, backend);
      const Tensors stepped =
          p.is_lstm ? solve_step_by_step<LstmCell<float>>(p, backend) : solve_step_by_step<GruCell<float>>(p, backend);
      EXPECT_TRUE(same_bits(stepped.at("y"), whole.at("y")));
      expect_results(stepped, whole, 2e-6);
    }
  }
}

TEST(RnnUsage, ATapeAndACellCopyWhatTheyNeed) {
  for (const Backend backend : {Backend::fused, Backend::standard}) {
    Rig rig(6, 4, backend);
    const Tensors expected = solve<float>(rig.problem, backend);
    rig.arguments.weights().kernel.eigen().setZero();
    rig.cell.forward(rig.forward, rig.tape);
    for (DropoutMask& mask : rig.problem.input_masks) mask.redraw({9, 9});
    std::fill_n(const_cast<float*>(rig.forward.x.data()), rig.problem.inputs, std::nanf(""));
    rig.cell.backward(rig.backward, rig.tape);
    expect_results(rig.arguments.results(), expected, 0);
  }
}

TEST(RnnUsage, EvaluationIgnoresMasksAndLeavesTheTapeAlone) {
  Rig rig, other(3, 2);
  rig.cell.forward(rig.forward, rig.tape);
  other.forward.training = false;
  rig.cell.forward(other.forward, rig.tape);
  rig.cell.backward(rig.backward, rig.tape);
  expect_results(rig.arguments.results(), solve<float>(rig.problem, Backend::fused), 0);

  const Matrix<double> evaluated = other.arguments.results().at("y");
  other.forward.training = true;
  other.forward.input_masks = other.forward.recurrent_masks = {};
  rig.cell.forward(other.forward, rig.tape);
  EXPECT_TRUE(same_bits(other.arguments.results().at("y"), evaluated));
}

TEST(RnnUsage, WeightGradientsAccumulateAndEveryOutputIsOptional) {
  Rig rig;
  const Tensors once = solve<float>(rig.problem, Backend::fused);
  rig.forward.y = {};
  rig.forward.h = rig.forward.c = {};
  rig.cell.forward(rig.forward, rig.tape);
  rig.cell.backward(
      {.d_y = rig.backward.d_y, .d_x = rig.backward.d_x, .d_h = rig.backward.d_h, .d_c = rig.backward.d_c}, rig.tape);
  rig.backward.d_x = {};
  for (int pass = 0; pass < 2; ++pass) {
    rig.cell.forward(rig.forward, rig.tape);
    rig.cell.backward(rig.backward, rig.tape);
  }
  const Tensors twice = rig.arguments.results();
  EXPECT_TRUE(same_bits(twice.at("d_x"), once.at("d_x")));
  for (const char* name : {"d_kernel", "d_recurrent_kernel", "d_bias"})
    EXPECT_TRUE(close_doubles(twice.at(name) / 2, once.at(name), 1e-6)) << name;
}

TEST(RnnUsage, NoStepsOrNoSamplesAreValid) {
  for (const Backend backend : {Backend::fused, Backend::standard}) {
    const Problem no_steps = Rig::make(0, 3, backend);
    const Tensors results = solve<float>(no_steps, backend);
    EXPECT_TRUE(close(results.at("c"), no_steps.tensors.at("c0"), 1e-7));
    EXPECT_TRUE(close(results.at("d_h0"), no_steps.tensors.at("d_h"), 1e-7));
    EXPECT_TRUE(solve<float>(Rig::make(0, 0, backend), backend).at("d_kernel").isZero(0));
  }
}

TEST(RnnUsage, ManyThreadsEvaluateOneConstCellEvenWithOneTape) {
  Rig rig(20, 1);
  const LstmCell<float>& cell = rig.cell;
  cell.forward(rig.forward);
  constexpr int threads = 4;
  Matrix<float> h = Matrix<float>::Zero(threads, cell.units()), c = h;
  ThreadExecutor(threads).run(threads, [&](Index i) {
    RnnForward<float> step{
        .h0 = rig.forward.h0, .c0 = rig.forward.c0, .h = h.middleRows(i, 1), .c = c.middleRows(i, 1)};
    for (Index t = 0; t < rig.problem.steps; ++t) {
      step.x = one_step(rig.forward.x, t);
      step.training = false;
      cell.forward(step, rig.tape);
      step.h0 = step.h;
      step.c0 = step.c;
    }
  });
  for (Index i = 0; i < threads; ++i) EXPECT_TRUE(same_bits(h.row(i), rig.forward.h));
}

TEST(RnnUsage, BackwardMayHaveOtherThreadsThanForward) {
  Rig rig(30, 24);
  ThreadExecutor executor(3);
  rig.cell.forward(rig.forward, rig.tape, {.executor = &executor});
  rig.cell.backward(rig.backward, rig.tape);
  EXPECT_EQ(executor.runs(), 1);
  expect_results(rig.arguments.results(), solve<float>(rig.problem, Backend::fused), 0);
}

TEST(RnnUsage, SubnormalsAreFlushedInsideOnly) {
  if (compiled_isas().size() == 1) GTEST_SKIP() << "no way to flush on this platform";
  Problem p = Rig::make(3, 2, Backend::fused);
  for (const char* name : {"d_y", "d_h", "d_c"}) p.tensors[name] *= 1e-39;
  EXPECT_TRUE(solve<float>(p, Backend::fused).at("d_x").isZero(0));
  const volatile float smallest = std::numeric_limits<float>::min();
  EXPECT_GT(smallest / 2, 0);
}

TEST(RnnMemory, AWarmTrainingStepDoesNotAllocateWhateverItsLengths) {
  Rig rig(30, 24);
  RnnMaskCache masks({0.1, 0.2, 4}, SeedGenerator(1));
  const RnnWeights<float> weights = rig.arguments.weights();
  std::vector<int> lengths(24);
  rig.forward.lengths = lengths;
  ThreadExecutor executor(2);
  const Context context{.executor = &executor};
  const auto step = [&] {
    for (int& length : lengths) length += 10;
    const auto sequence = masks.sequence();
    rig.forward.input_masks = masks.input_masks(24, rig.cell.inputs());
    rig.forward.recurrent_masks = masks.recurrent_masks(24, rig.cell.units());
    rig.cell.set_weights(weights, context);
    rig.cell.forward(rig.forward, rig.tape, context);
    rig.cell.backward(rig.backward, rig.tape, context);
  };
  EXPECT_EQ(allocations_when_warm(step), 0);
}

TEST(RnnMemory, EvaluationBorrowsTheScratchOfATape) {
  Rig rig;
  rig.forward.training = false;
  EXPECT_EQ(allocations_when_warm([&] { rig.cell.forward(rig.forward, rig.tape); }), 0);
  EXPECT_TRUE(rig.tape.empty());
}

TEST(RnnMemory, TheTapeGrowsLinearlyAndEvaluationNotAtAll) {
  const auto bytes = [](Index steps) {
    Rig rig(steps, 1);
    Workspace workspace;
    rig.cell.forward(rig.forward, rig.tape);
    EXPECT_EQ(allocations_when_warm([&] { rig.cell.forward(rig.forward, {.workspace = &workspace}); }), 0);
    return std::pair{rig.tape.bytes(), workspace.bytes()};
  };
  const auto shorter = bytes(1000), longer = bytes(10'000);
  EXPECT_LE(longer.first, 10 * shorter.first);
  EXPECT_EQ(longer.second, shorter.second);
}

}  // namespace
}  // namespace trainkern::test
