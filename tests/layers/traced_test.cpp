// Layers of cells from their equations have all that an Lstm has.

#include <filesystem>
#include <string>
#include <vector>

#include "harness.hpp"
#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/scratch_path.hpp"

namespace trainkern::test {
namespace {

void lstm_equations(CellBuilder& cell) {
  const Index n = cell.units();
  const auto h = cell.state("h", n), c = cell.state("c", n);
  const auto [i, f, g, o] = split<4>(cell.product("kernel", cell.dropout(cell.input()), 4 * n) +
                                     cell.product("recurrent_kernel", cell.recurrent_dropout(h), 4 * n) +
                                     cell.bias("bias", 4 * n, Initializer::forget_gate(1, 4)));
  const auto new_c = sigmoid(f) * c + sigmoid(i) * tanh(g);
  const auto new_h = sigmoid(o) * tanh(new_c);
  cell.update(c, new_c);
  cell.update(h, new_h);
  cell.output(new_h);
}

void gru_equations(CellBuilder& cell) {
  const Index n = cell.units();
  const auto h = cell.state("h", n);
  const auto [x_z, x_r, x_g] =
      split<3>(cell.product("kernel", cell.dropout(cell.input()), 3 * n) + cell.bias("bias", 3 * n));
  const auto [h_z, h_r, h_g] =
      split<3>(cell.product("recurrent_kernel", cell.recurrent_dropout(h), 3 * n) + cell.bias("recurrent_bias", 3 * n));
  const auto z = sigmoid(x_z + h_z);
  const auto new_h = z * h + (1 - z) * tanh(x_g + sigmoid(x_r + h_r) * h_g);
  cell.update(h, new_h);
  cell.output(new_h);
}

template <class BuiltIn>
void expect_the_same_as(const CellDefinition& definition, const RecurrentOptions& options) {
  BuiltIn built_in(37, 41, SeedGenerator(1), options);
  Recurrent<float> traced(definition, 37, 41, SeedGenerator(1), options);
  Random random(2);
  LayerRun expected(built_in, 30, 4, random);
  LayerRun<Recurrent<float>> actual(traced, 30, 4, random = Random(2));
  const std::vector<int> lengths{30, 0, 7, 21};
  const auto train = [&](auto& layer, auto& run) {
    RecurrentForward<float> forward = run.forward();
    forward.lengths = lengths;
    layer.forward(forward);
    layer.backward(run.backward());
  };
  train(built_in, expected);
  train(traced, actual);
  EXPECT_TRUE(close(actual.y, expected.y, 1e-5));
  EXPECT_TRUE(close(actual.last, expected.last, 1e-5));
  EXPECT_TRUE(close(actual.d_x, expected.d_x, 1e-5));
  EXPECT_TRUE(close(actual.d_h0, expected.d_h0, 1e-5));
  for (const auto& [path, parameter] : built_in.template named_parameters<float>()) {
    EXPECT_TRUE(same_bits(traced.parameter(path).value(), parameter.value())) << path;
    EXPECT_TRUE(close(traced.parameter(path).grad(), parameter.grad(), 1e-5)) << path;
  }
}

TEST(Recurrent, ATracedLstmAndGruHaveTheWeightsMasksAndResultsOfTheBuiltInOnes) {
  for (const RecurrentOptions& options :
       {RecurrentOptions{.dropout = 0.5, .recurrent_dropout = 0.5},
        RecurrentOptions{
            .dropout = 0.3, .recurrent_dropout = 0.2, .reverse = true, .use_bias = false, .shared_by_batch = true},
        RecurrentOptions{.padded_output = PaddedOutput::repeat, .zoneout = 0.2}}) {
    expect_the_same_as<Lstm<float>>(lstm_equations, options);
    expect_the_same_as<Gru<float>>(gru_equations, options);
  }
}

TEST(Recurrent, InitialisersFillTheirParameters) {
  const auto definition = [](CellBuilder& cell) {
    const auto identity = Initializer::from_function([](Index r, Index c, double /*draw*/) { return r == c ? 1 : 0; });
    const auto h = cell.state("h", 4);
    cell.update(h, cell.product("identity", h, 4, identity) + cell.block_product("heads", h, 4, 2));
    cell.output(h * cell.vector("gain", 4, 2) + cell.vector("parts", 4, {1, -1}) +
                cell.vector("drawn", 4, Initializer::uniform(2, 3)) +
                cell.bias("bias", 4, Initializer::forget_gate(1, 2)));
  };
  const Recurrent<float> layer(definition, 1, 4, SeedGenerator(1));
  const auto value = [&](const char* name) { return Matrix<float>(layer.parameter(name).value().eigen()); };
  EXPECT_TRUE(value("identity").isIdentity(0));
  EXPECT_TRUE(value("gain").isConstant(2, 0));
  EXPECT_TRUE(same_bits(value("parts"), Matrix<float>{{1, 1, -1, -1}}));
  EXPECT_TRUE(same_bits(value("bias"), Matrix<float>{{0, 0, 1, 1}}));
  const Matrix<float> drawn = value("drawn"), heads = value("heads");
  EXPECT_TRUE(2 <= drawn.minCoeff() && drawn.minCoeff() < drawn.maxCoeff() && drawn.maxCoeff() <= 3);
  for (const Index row : {0, 2}) EXPECT_NEAR(heads.row(row).dot(heads.row(row + 1)), 0, 1e-6);
  for (Index row = 0; row < 4; ++row) EXPECT_NEAR(heads.row(row).norm(), 1, 1e-6);
  EXPECT_TRUE(Recurrent<float>(definition, 1, 4, SeedGenerator(1), {.unit_forget_bias = false})
                  .bias()
                  .value()
                  .eigen()
                  .isZero(0));
}

TEST(Recurrent, AnOptionThatTheEquationsWouldIgnoreIsRefused) {
  const auto scale = [](CellBuilder& cell) { cell.output(cell.input() * cell.vector("bias", 2)); };
  const auto with = [&](const RecurrentOptions& options) {
    const Recurrent<float> layer(scale, 2, 2, SeedGenerator(1), options);
  };
  EXPECT_REFUSED("dropout is set, but this cell's equations never call CellBuilder::dropout", with({.dropout = 0.1}));
  EXPECT_REFUSED("never call CellBuilder::bias", with({.use_bias = false}));
  EXPECT_REFUSED("no weight of this cell has Initializer::forget_gate", with({.unit_forget_bias = false}));
  EXPECT_REFUSED("mask_count is 4, but must be 1", with({.mask_count = 4}));
  EXPECT_REFUSED("recurrent_dropout is set", MinGru<float>(2, 2, SeedGenerator(1), {.recurrent_dropout = 0.1}));
  EXPECT_REFUSED("must count the features and then the attention", Augru<float>(1, 2, SeedGenerator(1)));
  EXPECT_REFUSED("has 3 blocks", Slstm<float>(2, 4, SeedGenerator(1), {}, 3));
  EXPECT_REFUSED("projection is 0", ProjectedLstm<float>(2, 4, SeedGenerator(1), {}, 0));
  EXPECT_REFUSED("has no gain", MinGru<float>(2, 2, SeedGenerator(1)).parameter("gain"));
}

TEST(Recurrent, ZoneoutKeepsAStateAtItsRateAnewAtEachStepAndTakesTheMeanInEvaluation) {
  const auto count = [](CellBuilder& cell) {
    const auto h = cell.state("h", 1000);
    cell.update(h, h + 1);
    cell.output(h);
  };
  Recurrent<float> layer(count, 1, 1, SeedGenerator(1), {.zoneout = 0.25});
  const Matrix<float> x = Matrix<float>::Zero(100 * 2, 1);
  Matrix<float> h(2, 1000), again(2, 1000);
  layer.forward({.x = time_major(x, 2), .h = h});
  EXPECT_NEAR(h.mean(), 75, 0.5);
  EXPECT_NEAR((h.array() - 75).square().mean(), 100 * 0.25 * 0.75, 2.5);  // a binomial's variance
  EXPECT_FALSE(same_bits(h.row(0), h.row(1)));
  layer.forward({.x = time_major(x, 2), .h = again});
  EXPECT_FALSE(same_bits(again, h));
  layer.forward({.x = time_major(x, 2), .h = h, .training = false});
  EXPECT_TRUE(h.isConstant(75, 1e-6F));
}

TEST(Recurrent, AStatefulLayerStreamsWhatAWholeSequenceGivesAndAllocatesNothing) {
  Slstm<float> whole(3, 6, SeedGenerator(1), {}, 2), stream(3, 6, SeedGenerator(1), {.stateful = true}, 2);
  const Matrix<float> x = Random(1).matrix(9, 3);
  Matrix<float> expected(9, 6), y(9, 6);
  whole.forward({.x = time_major(x, 1), .y = time_major(expected, 1)});
  const auto step = [&](Index t) {
    stream.forward({.x = time_major(x.middleRows(t, 1), 1), .y = time_major(y.middleRows(t, 1), 1), .training = false});
  };
  for (Index t = 0; t < 9; ++t) step(t);
  EXPECT_TRUE(same_bits(y, expected));
  EXPECT_EQ(allocations_when_warm([&] { step(0); }), 0);
}

TEST(Recurrent, AWarmTrainingStepAllocatesNothingAndAFrozenWeightGetsNoGradient) {
  Stacked<Bidirectional<LayerNormLstm<float>>> model(2, 5, 7, SeedGenerator(1), {.dropout = 0.1, .zoneout_c = 0.5});
  Parameter<float>& frozen = model.layers[0].forward_layer().parameter("input_gain");
  frozen.set_trainable(false);
  Adam adam(model);
  Random random(1);
  LayerRun run(model, 6, 3, random);
  const auto step = [&] {
    model.forward(run.forward());
    clear_grads(model);
    model.backward(run.backward());
    adam.step();
  };
  EXPECT_EQ(allocations_when_warm(step), 0);
  EXPECT_TRUE(frozen.value().eigen().isOnes(0));
  EXPECT_FALSE(model.layers[0].forward_layer().parameter("recurrent_gain").value().eigen().isOnes(1e-4F));
}

TEST(Recurrent, ACheckpointResumesWeightsMasksAndStates) {
  const RecurrentOptions options{.recurrent_dropout = 0.3, .stateful = true, .zoneout = 0.2};
  Stacked<Recurrent<float>> first(2, cells::projected_lstm(3), 4, 6, SeedGenerator(1), options);
  Stacked<Recurrent<float>> resumed(2, cells::projected_lstm(3), 4, 6, SeedGenerator(2), options);
  const Matrix<float> x = Random(1).matrix(5 * 2, 4);
  Matrix<float> expected(5 * 2, 3), y(5 * 2, 3);
  first.forward({.x = time_major(x, 2)});
  const std::filesystem::path path = scratch_path();
  save(path, first);
  load(path, resumed);
  std::filesystem::remove(path);
  first.forward({.x = time_major(x, 2), .y = time_major(expected, 2)});
  resumed.forward({.x = time_major(x, 2), .y = time_major(y, 2)});
  EXPECT_TRUE(same_bits(y, expected));
}

TEST(Recurrent, ALayerInAStackKeepsItsOwnContextAndRepacksForAnotherPrecision) {
  Stacked<MinGru<float>> stack(2, 100, 100, SeedGenerator(1));
  const Matrix<float> x = Random(1).matrix(50 * 8, 100);
  const auto output = [&](const Context& context) {
    Matrix<float> y(x.rows(), 100);
    stack.forward({.x = time_major(x, 8), .y = time_major(y, 8)}, context);
    return y;
  };
  const Matrix<float> exact = output({});
  EXPECT_FALSE(same_bits(output(emulate(ProductMethod::bf16_pairs)), exact));

  ThreadExecutor outer(2), inner(2);
  stack.set_context({.executor = &outer});
  stack.layers[1].set_context({.executor = &inner});
  EXPECT_TRUE(same_bits(output({}), exact));
  EXPECT_GT(inner.runs(), 0);
  EXPECT_GT(outer.runs(), 0);
}

TEST(Recurrent, ALayerOfBfloat16StaysNearOneOfFloat) {
  LayerNormGru<float> wide(8, 16, SeedGenerator(1));
  LayerNormGru<Eigen::bfloat16> narrow(8, 16, SeedGenerator(1));
  const Matrix<Eigen::bfloat16> x = Random(1).matrix<Eigen::bfloat16>(10 * 2, 8);
  const Matrix<float> wide_x = converted<float>(x);
  Matrix<Eigen::bfloat16> last(2, 16);
  Matrix<float> expected(2, 16);
  narrow.forward({.x = time_major(x, 2), .last = last});
  wide.forward({.x = time_major(wide_x, 2), .last = expected});
  EXPECT_TRUE(close(last, expected, 1e-2));
}

}  // namespace
}  // namespace trainkern::test
