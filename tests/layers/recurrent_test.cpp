#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "harness.hpp"
#include "support/allocations.hpp"
#include "support/contexts.hpp"

namespace trainkern::test {
namespace {

std::vector<std::string> paths_of(Module& module) {
  std::vector<std::string> paths;
  for (auto& [path, parameter] : module.named_parameters<float>()) paths.push_back(path);
  return paths;
}

/// A linear GRU whose output is mask(x) + mask(h): its update gate is shut and its reset gate open.
std::unique_ptr<Gru<float>> mask_probe(Index units, double dropout, double recurrent_dropout,
                                       bool shared_by_batch = false) {
  auto gru = std::make_unique<Gru<float>>(units, units, SeedGenerator(1),
                                          RecurrentOptions{.dropout = dropout,
                                                           .recurrent_dropout = recurrent_dropout,
                                                           .activation = Activation::linear,
                                                           .recurrent_activation = Activation::hard_sigmoid,
                                                           .shared_by_batch = shared_by_batch});
  for (Parameter<float>* kernel : {&gru->kernel(), &gru->recurrent_kernel()}) {
    kernel->edit().eigen().setZero();
    kernel->edit().eigen().rightCols(units).setIdentity();
  }
  gru->bias().edit().eigen().leftCols(units).setConstant(-9);
  gru->bias().edit().eigen().middleCols(units, units).setConstant(9);
  return gru;
}

Matrix<float> probe_output(Gru<float>& probe, Index steps, Index batch, float x, float h0, bool training = true) {
  const Matrix<float> in = Matrix<float>::Constant(steps * batch, probe.units(), x);
  const Matrix<float> state = Matrix<float>::Constant(batch, probe.units(), h0);
  Matrix<float> y = nans(steps * batch, probe.units());
  probe.forward({.x = time_major(in, batch), .y = time_major(y, batch), .h0 = state, .training = training});
  return y;
}

double share_of_zeros(const Matrix<float>& values) {
  return static_cast<double>((values.array() == 0).count()) / static_cast<double>(values.size());
}

TEST(RecurrentLayer, ParametersAreNamedAsTheCellsWeights) {
  using Paths = std::vector<std::string>;
  Lstm<float> lstm(3, 4, SeedGenerator(1));
  Gru<float> gru(3, 4, SeedGenerator(1)), before(3, 4, SeedGenerator(1), {.reset_after = false});
  Stacked<Bidirectional<Gru<float>>> stack(1, 3, 4, SeedGenerator(1), {.use_bias = false});
  EXPECT_EQ(paths_of(lstm), (Paths{"kernel", "recurrent_kernel", "bias"}));
  EXPECT_EQ(paths_of(gru), (Paths{"kernel", "recurrent_kernel", "bias", "recurrent_bias"}));
  EXPECT_EQ(paths_of(before), paths_of(lstm));
  EXPECT_EQ(paths_of(stack), (Paths{"layers.0.forward_layer.kernel", "layers.0.forward_layer.recurrent_kernel",
                                    "layers.0.backward_layer.kernel", "layers.0.backward_layer.recurrent_kernel"}));
  EXPECT_REFUSED("no recurrent_bias", before.recurrent_bias());
}

TEST(RecurrentLayer, StartsAsInKeras) {
  Lstm<float> lstm(70, 30, SeedGenerator(1)), same(70, 30, SeedGenerator(1)), other(70, 30, SeedGenerator(2));
  const auto kernel = lstm.kernel().value().eigen();
  const double limit = std::sqrt(6.0 / (70 + 120));
  EXPECT_NEAR(kernel.maxCoeff(), 0.999 * limit, 0.001 * limit);
  EXPECT_NEAR(kernel.minCoeff(), -0.999 * limit, 0.001 * limit);
  EXPECT_NEAR(kernel.squaredNorm() / (70 * 120), limit * limit / 3, 0.03 * limit * limit / 3);
  EXPECT_NEAR(lstm.recurrent_kernel().value().eigen().squaredNorm(), 30, 1e-4);
  for (Index i = 0; i < 120; ++i) EXPECT_EQ(lstm.bias().value()(0, i), i / 30 == 1 ? 1 : 0);
  EXPECT_TRUE(same_bits(lstm.recurrent_kernel().value(), same.recurrent_kernel().value()));
  EXPECT_FALSE(same_bits(lstm.recurrent_kernel().value(), other.recurrent_kernel().value()));
  EXPECT_TRUE(Lstm<float>(2, 2, SeedGenerator(1), {.unit_forget_bias = false}).bias().value().eigen().isZero(0));
}

TEST(Initializers, OrthogonalHoldsForWideTallAndSquare) {
  for (const auto& [rows, cols] : {std::array<Index, 2>{1, 1}, {13, 52}, {40, 7}, {100, 100}}) {
    Module owner;
    Parameter<float> parameter(owner, "w", rows, cols);
    orthogonal(parameter, SeedGenerator(3).next());
    const Index n = std::min(rows, cols);
    Matrix<float> gram(n, n);
    matmul(parameter.value(), parameter.value(), gram, {.transpose_a = rows > cols, .transpose_b = rows <= cols});
    EXPECT_TRUE(close(gram, Matrix<float>(Matrix<float>::Identity(n, n)), 1e-6)) << rows << " x " << cols;
    EXPECT_REFUSED("a key is needed", orthogonal(parameter, {}));
  }
}

TEST(RecurrentLayer, EachTrainingCallHasNewMasksThatAllItsStepsShare) {
  const auto probe = mask_probe(64, 0.3, 0);
  probe->recurrent_kernel().edit().eigen().setZero();
  std::vector<Matrix<float>> seen;
  for (const Index batch : {4, 4, 7, 1, 4}) {
    const Matrix<float> y = probe_output(*probe, 3, batch, 1, 0);
    EXPECT_TRUE(same_bits(y.topRows(2 * batch), y.bottomRows(2 * batch)));
    for (const Matrix<float>& earlier : seen) EXPECT_FALSE(same_bits(y.topRows(1), earlier.topRows(1)));
    seen.push_back(y);
  }
}

TEST(RecurrentLayer, EvaluationAndRefusedCallsLeaveTheMasksAsIfTheyHadNotHappened) {
  const auto disturbed = mask_probe(16, 0.3, 0.3), quiet = mask_probe(16, 0.3, 0.3);
  EXPECT_TRUE(same_bits(probe_output(*disturbed, 2, 3, 1, 1), probe_output(*quiet, 2, 3, 1, 1)));
  EXPECT_TRUE(probe_output(*disturbed, 1, 5, 1, 1, false).isConstant(2, 0));
  const Matrix<float> x = Matrix<float>::Ones(2, 16);
  const std::vector<int> lengths{1, 2};
  EXPECT_REFUSED("lengths[1] is 2", disturbed->forward({.x = time_major(x, 2), .lengths = lengths}));
  EXPECT_TRUE(same_bits(probe_output(*disturbed, 2, 3, 1, 1), probe_output(*quiet, 2, 3, 1, 1)));
}

TEST(RecurrentLayer, MasksThatTheBatchSharesDropTheSameUnitsInEverySample) {
  const auto probe = mask_probe(64, 0.5, 0, true);
  const Matrix<float> first = probe_output(*probe, 1, 80, 1, 0), second = probe_output(*probe, 1, 80, 1, 0);
  EXPECT_TRUE(first == first.row(0).replicate(80, 1));
  EXPECT_NEAR(share_of_zeros(first), 0.5, 0.2);
  EXPECT_EQ(first.maxCoeff(), 2);
  EXPECT_FALSE(same_bits(first, second));
}

TEST(RecurrentLayer, EachMaskHasItsOwnRate) {
  for (const auto& [input, recurrent] : {std::array{0.0, 0.5}, {0.5, 0.0}, {0.1, 0.7}}) {
    const auto probe = mask_probe(32, input, recurrent);
    const Matrix<float> of_x = probe_output(*probe, 1, 200, 1, 0), of_h = probe_output(*probe, 1, 200, 0, 1);
    EXPECT_NEAR(share_of_zeros(of_x), input, 0.02);
    EXPECT_NEAR(share_of_zeros(of_h), recurrent, 0.02);
    EXPECT_NEAR(of_x.maxCoeff(), 1 / (1 - input), 1e-6);
    EXPECT_NEAR(of_h.maxCoeff(), 1 / (1 - recurrent), 1e-6);
  }
}

TEST(RecurrentLayer, RecurrentDropoutLeavesTheStateThatAGruCarries) {
  Gru<float> gru(2, 9, SeedGenerator(1), {.recurrent_dropout = 0.5});
  gru.kernel().edit().eigen().setZero();
  gru.recurrent_kernel().edit().eigen().setZero();
  gru.bias().edit().eigen().leftCols(9).setConstant(30);
  const Matrix<float> x = Matrix<float>::Ones(100 * 3, 2);
  Matrix<float> h = Matrix<float>::Constant(3, 9, 0.5F);
  gru.forward({.x = time_major(x, 3), .h0 = h, .h = h});
  EXPECT_TRUE(h.isConstant(0.5F, 1e-6F));
}

TEST(RecurrentLayer, StepByStepWithATapeEachEqualsTheWholeSequence) {
  const RecurrentOptions options{.dropout = 0.2, .recurrent_dropout = 0.3, .mask_count = 4};
  Lstm<float> whole(3, 5, SeedGenerator(1), options), stepped(3, 5, SeedGenerator(1), options);
  Random random(1);
  LayerRun a(whole, 4, 2, random);
  a.d_last.setZero();
  LayerRun b = a;
  whole.forward(a.forward());
  whole.backward(a.backward());

  std::vector<RnnTape<float>> tapes(4);
  const RandomKey masks = stepped.seeds().state();
  const auto step = [](Matrix<float>& all, std::size_t t) {
    return time_major(all.middleRows(2 * static_cast<Index>(t), 2), 2);
  };
  for (std::size_t t = 0; t < 4; ++t) {
    stepped.seeds().resume(masks);
    stepped.forward({.x = step(b.x, t), .y = step(b.y, t), .h0 = b.h0, .c0 = b.c0, .h = b.h0, .c = b.c0}, tapes[t]);
  }
  for (std::size_t t = 4; t-- > 0;) {
    stepped.backward(
        {.d_y = step(b.d_y, t), .d_x = step(b.d_x, t), .d_h = b.d_h, .d_c = b.d_c, .d_h0 = b.d_h, .d_c0 = b.d_c},
        tapes[t]);
  }
  EXPECT_TRUE(close(b.y, a.y, 1e-6));
  EXPECT_TRUE(close(b.d_x, a.d_x, 1e-6));
  EXPECT_TRUE(close(b.d_h, a.d_h0, 1e-6));
  EXPECT_TRUE(close(stepped.recurrent_kernel().grad(), whole.recurrent_kernel().grad(), 1e-6));
}

TEST(RecurrentLayer, AStatefulLayerGoesOnUntilItIsReset) {
  Lstm<float> plain(3, 5, SeedGenerator(1)), stateful(3, 5, SeedGenerator(1), {.stateful = true});
  Random random(2);
  const Matrix<float> x = random.matrix(6 * 2, 3);
  Matrix<float> whole = nans(12, 5), y = nans(6, 5);
  plain.forward({.x = time_major(x, 2), .y = time_major(whole, 2)});
  for (int round = 0; round < 2; ++round) {
    for (const Index first : {0, 6}) {
      stateful.forward({.x = time_major(x.middleRows(first, 6), 2), .y = time_major(y, 2), .training = round == 0});
      EXPECT_TRUE(close(y, whole.middleRows(first, 6), 1e-6));
      EXPECT_REFUSED("call reset_state()", stateful.forward({.x = time_major(x, 3)}));
    }
    stateful.reset_state();
  }
  stateful.forward({.x = time_major(x, 3)});

  const Matrix<float> zeros = Matrix<float>::Zero(2, 5);
  stateful.forward({.x = time_major(x.topRows(6), 2), .y = time_major(y, 2), .h0 = zeros, .c0 = zeros});
  EXPECT_TRUE(close(y, whole.topRows(6), 1e-6));
}

TEST(RecurrentLayer, FrozenWeightsGetNoGradientAndChangeNoOther) {
  Gru<float> free(3, 5, SeedGenerator(1)), partly(3, 5, SeedGenerator(1)), frozen(3, 5, SeedGenerator(1));
  partly.kernel().set_trainable(false);
  frozen.set_trainable(false);
  Random random(3);
  LayerRun run(free, 4, 2, random);
  std::vector<Matrix<float>> d_x;
  for (Gru<float>* gru : {&free, &partly, &frozen}) {
    gru->forward(run.forward());
    gru->backward(run.backward());
    d_x.push_back(run.d_x);
  }
  EXPECT_TRUE(same_bits(d_x[1], d_x[0]));
  EXPECT_TRUE(same_bits(d_x[2], d_x[0]));
  EXPECT_FALSE(partly.kernel().has_grad());
  EXPECT_TRUE(same_bits(partly.recurrent_bias().grad(), free.recurrent_bias().grad()));
  for (auto& [path, parameter] : frozen.named_parameters<float>()) EXPECT_FALSE(parameter.has_grad()) << path;
}

ISA_SUITE(RecurrentLayerOnIsa);

TEST_P(RecurrentLayerOnIsa, RepacksAfterAnEditATieOrAChangeOfInstructionSet) {
  Gru<float> gru(3, 5, SeedGenerator(1)), donor(3, 5, SeedGenerator(2));
  Random random(4);
  LayerRun run(gru, 4, 2, random);
  const auto matches_a_fresh_cell = [&] {
    GruCell<float> cell(3, 5);
    cell.set_weights(
        {gru.kernel().value(), gru.recurrent_kernel().value(), gru.bias().value(), gru.recurrent_bias().value()},
        context());
    Matrix<float> y = nans(8, 5), lent = y;
    cell.forward({.x = time_major(run.x, 2), .y = time_major(y, 2), .h0 = run.h0}, context());
    gru.cell(context()).forward({.x = time_major(run.x, 2), .y = time_major(lent, 2), .h0 = run.h0}, context());
    gru.forward(run.forward(), context());
    return close(run.y, y, 1e-6) && same_bits(lent, y) && same_bits(run.last, run.y.bottomRows(2));
  };
  gru.forward(run.forward());
  EXPECT_TRUE(matches_a_fresh_cell());
  for (auto& [path, parameter] : gru.named_parameters<float>()) {
    parameter.edit().eigen().array() += 0.1F;
    EXPECT_TRUE(matches_a_fresh_cell()) << path;
  }
  gru.kernel().tie(donor.kernel());
  EXPECT_TRUE(matches_a_fresh_cell());
}

TEST_P(RecurrentLayerOnIsa, WarmCallsAllocateNothing) {
  Stacked<Bidirectional<Lstm<float>>> stack(
      3, 5, 9, SeedGenerator(1), {.dropout = 0.1, .recurrent_dropout = 0.2, .mask_count = 4, .stateful = true},
      Merge::multiply);
  stack.layers[0].forward_layer().bias().set_trainable(false);
  Adam adam(stack);
  Random random(5);
  LayerRun run(stack, 6, 3, random);
  const Matrix<bool> starts = Matrix<bool>::Identity(6 * 3, 1);
  EXPECT_EQ(0, allocations_when_warm([&] {
              RecurrentForward<float> arguments = run.forward();
              arguments.starts = time_major(starts, 3);
              clear_grads(stack);
              stack.forward(arguments, context());
              stack.backward(run.backward(), context());
              adam.step(context());
              stack.forward({.x = arguments.x, .last = run.last, .training = false}, context());
            }));
}

TEST(RecurrentLayer, RefusesBadOptionsAndArguments) {
  EXPECT_REFUSED("mask_count is 4, but must be 1, or 3", Gru<float>(2, 2, SeedGenerator(1), {.mask_count = 4}));
  EXPECT_REFUSED("units is 0", Lstm<float>(2, 0, SeedGenerator(1)));
  EXPECT_REFUSED("dropout is 2", Lstm<float>(2, 2, SeedGenerator(1), {.dropout = 2}));

  Gru<float> gru(3, 5, SeedGenerator(1));
  Random random(6);
  LayerRun run(gru, 4, 2, random);
  const SequenceView<float> x = time_major(run.x, 2);
  EXPECT_REFUSED("Gru::backward: the tape is used up, or no training", gru.backward(run.backward()));
  EXPECT_REFUSED("x is required", gru.forward({}));
  EXPECT_REFUSED("this layer has no c", gru.forward({.x = x, .c = run.c}));
  EXPECT_REFUSED("last is 8 x 5, but must be 2 x 5", gru.forward({.x = x, .last = run.y}));
  EXPECT_REFUSED("last overlaps y", gru.forward({.x = x, .y = time_major(run.y, 2), .last = run.y.topRows(2)}));
  gru.forward(run.forward());
  EXPECT_REFUSED("d_last is 8 x 5", gru.backward({.d_last = run.d_y}));
  gru.bias().edit()(0, 0) = 1;
  EXPECT_REFUSED("the weights have changed since forward", gru.backward(run.backward()));
  EXPECT_TRUE(run.d_x.array().isNaN().all());
}

}  // namespace
}  // namespace trainkern::test
