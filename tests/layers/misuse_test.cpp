// Ways of calling a layer that are easy to get wrong.

#include <type_traits>
#include <utility>

#include "harness.hpp"

namespace trainkern::test {
namespace {

using TwoWay = Bidirectional<Gru<float>>;
using Deep = Stacked<Lstm<float>>;

/// The outputs for a fixed input of 3 features, in a batch of 2.
template <class Layer>
Matrix<float> outputs_of(Layer& layer, bool training = false) {
  const Matrix<float> x = Random(1).matrix(8, 3);
  Matrix<float> y = nans(8, layer.outputs());
  layer.forward({.x = time_major(x, 2), .y = time_major(y, 2), .training = training});
  return y;
}

static_assert(!std::is_constructible_v<TwoWay, Index, Index, SeedGenerator&>);
static_assert(!std::is_constructible_v<Deep, Index, Index, Index, const SeedGenerator&>);

TEST(LayersOfLayers, ForkTheGeneratorThatTheyTake) {
  const TwoWay two_way(3, 4, SeedGenerator(1));
  Deep deep(2, 3, 4, SeedGenerator(1));
  const Gru<float> ahead(3, 4, SeedGenerator(1).fork("forward")), back(3, 4, SeedGenerator(1).fork("backward"));
  Lstm<float> bottom(3, 4, SeedGenerator(1).fork(0)), top(4, 4, SeedGenerator(1).fork(1));
  EXPECT_TRUE(same_bits(two_way.forward_layer().kernel().value(), ahead.kernel().value()));
  EXPECT_TRUE(same_bits(two_way.backward_layer().kernel().value(), back.kernel().value()));
  EXPECT_TRUE(same_bits(deep.layers[0].kernel().value(), bottom.kernel().value()));
  EXPECT_EQ(deep.layers[1].seeds().state(), top.seeds().state());
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST(LayersOfLayers, RefuseAGeneratorThatAnotherLayerHasTaken) {
  SeedGenerator seeds(1);
  const TwoWay first(3, 4, std::move(seeds));
  EXPECT_REFUSED("moved from", TwoWay(3, 4, std::move(seeds)));
  EXPECT_REFUSED("moved from", Deep(2, 3, 4, std::move(seeds)));
}
// NOLINTEND(bugprone-use-after-move)

TEST(AnEditThatIsKept, ReachesTheNextForward) {
  Lstm<float> kept(3, 4, SeedGenerator(1)), plain(3, 4, SeedGenerator(1));
  const auto guard = kept.kernel().edit();
  auto map = kept.recurrent_kernel().edit().eigen();
  for (const float value : {0.5F, -0.25F}) {
    EXPECT_EQ(outputs_of(kept), outputs_of(plain));
    guard(1, 2) = value;
    plain.kernel().edit()(1, 2) = value;
    EXPECT_EQ(outputs_of(kept), outputs_of(plain));
    map.row(3).setConstant(value);
    plain.recurrent_kernel().edit().eigen().row(3).setConstant(value);
  }
  EXPECT_EQ(outputs_of(kept), outputs_of(plain));
}

TEST(AnEditThatIsKept, StopsBackwardOnlyIfItWrites) {
  Lstm<float> lstm(3, 4, SeedGenerator(1));
  const Matrix<float> x = Random(1).matrix(8, 3);
  Lstm<float>::Tape first, second, third;
  {
    auto map = lstm.kernel().edit().eigen();
    for (auto* tape : {&first, &second, &third}) lstm.forward({.x = time_major(x, 2)}, *tape);
    lstm.backward({}, first);
  }
  lstm.backward({}, second);
  {
    auto map = lstm.kernel().edit().eigen();
    lstm.forward({.x = time_major(x, 2)}, third);
    map(0, 0) += 1;
  }
  EXPECT_REFUSED("the weights have changed", lstm.backward({}, third));

  const auto bias = lstm.bias().edit();
  lstm.forward({.x = time_major(x, 2)}, first);
  bias(0, 0) += 1;
  EXPECT_REFUSED("the weights have changed", lstm.backward({}, first));
  lstm.forward({.x = time_major(x, 2)}, second);
  EXPECT_REFUSED("the weights have changed", lstm.backward({}, first));
  lstm.backward({}, second);
}

TEST(AGradientThatAStepHasUsed, StopsBackwardBeforeAnyPartOrTheTapeChanges) {
  Stacked<TwoWay> model(2, 3, 4, SeedGenerator(1), {}, Merge::multiply);
  Gru<float>& last_to_run = model.layers[0].backward_layer();
  Adam adam(last_to_run);
  Random random(1);
  LayerRun run(model, 4, 2, random), refused = run;
  model.forward(run.forward());
  model.backward(run.backward());
  adam.step();

  model.forward(run.forward());
  const double norm = squared_grad_norm(model);
  EXPECT_REFUSED("clear_grads", model.backward(refused.backward()));
  EXPECT_EQ(squared_grad_norm(model), norm);
  EXPECT_TRUE(refused.d_x.array().isNaN().all() && refused.d_h0.array().isNaN().all());

  clear_grads(model);
  model.backward(refused.backward());
  model.forward(run.forward());
  model.backward(run.backward());
  EXPECT_TRUE(same_bits(refused.d_x, run.d_x));
}

template <class Layer>
void expect_moved_tape_is_empty_and_usable(Layer& layer) {
  Random random(1);
  LayerRun run(layer, 3, 2, random);
  typename Layer::Tape tape, assigned;
  layer.forward(run.forward(), tape);
  typename Layer::Tape moved = std::move(tape);
  EXPECT_REFUSED("the tape is used up", layer.backward(run.backward(), tape));  // NOLINT(bugprone-use-after-move)
  assigned = std::move(moved);
  EXPECT_REFUSED("the tape is used up", layer.backward(run.backward(), moved));  // NOLINT(bugprone-use-after-move)
  layer.backward(run.backward(), assigned);
  const Matrix<float> d_x = run.d_x;
  layer.forward(run.forward(), tape);
  layer.backward(run.backward(), tape);
  EXPECT_TRUE(same_bits(run.d_x, d_x));
}

TEST(MovedFrom, ATapeIsEmptyAndCanBeFilledAgain) {
  Lstm<float> lstm(3, 4, SeedGenerator(1));
  TwoWay two_way(3, 4, SeedGenerator(1), {}, Merge::multiply);
  Deep deep(2, 3, 4, SeedGenerator(1));
  expect_moved_tape_is_empty_and_usable(lstm);
  expect_moved_tape_is_empty_and_usable(two_way);
  expect_moved_tape_is_empty_and_usable(deep);
}

template <class T>
void move_away(T& object) {
  [[maybe_unused]] const T elsewhere = std::move(object);
}

TEST(MovedFrom, EveryOtherObjectWorksOrThrows) {
  const Matrix<float> ones = Matrix<float>::Ones(1, 3);
  Matrix<float> row = ones;
  const std::vector<int> ids{0};

  RnnMaskCache masks({.dropout = 0.5}, SeedGenerator(1));
  move_away(masks);
  const auto scope = masks.sequence();
  EXPECT_REFUSED("moved from", masks.input_masks(1, 3));

  DropoutMask mask(1, 3, {});
  move_away(mask);
  EXPECT_REFUSED("must be 0 x 3", mask.apply(row, row));

  Lstm<float> lstm(3, 4, SeedGenerator(1));
  LstmCell<float> cell = lstm.cell();
  move_away(cell);
  EXPECT_REFUSED("never set", cell.forward({.x = time_major(row, 1)}));

  LazyAdam<float> lazy(1, 3);
  move_away(lazy);
  EXPECT_REFUSED("must be 0 x 3", lazy.step(row, ids, ones));

  SparseGradient<float> gradient(3);
  gradient.accumulate(ids, ones);
  move_away(gradient);
  gradient.accumulate(ids, ones);
  EXPECT_EQ(gradient.squared_norm(), 3);

  HashEmbedding<float> table(3);
  table.find_or_insert(5);
  move_away(table);
  table.lookup_or_insert(ids, row);
  EXPECT_EQ(table.size(), 1);
}

template <class Layer>
void expect_empty_calls_work(Layer& layer) {
  for (const auto& [steps, batch] : {std::pair<Index, Index>{3, 0}, {0, 2}, {0, 0}}) {
    const auto nothing = [&, s = steps, b = batch](Index width) {
      return SequenceView<float>(nullptr, s, b, width, 0, width);
    };
    const Matrix<float> h0 = Random(1).matrix(batch, layer.state_size());
    for (const bool training : {false, true}) {
      Matrix<float> h = nans(batch, layer.state_size());
      layer.forward({.x = nothing(3), .y = nothing(layer.outputs()), .h0 = h0, .h = h, .training = training});
      EXPECT_EQ(h, h0);
    }
    Matrix<float> d_h0 = nans(batch, layer.state_size());
    layer.backward({.d_y = nothing(layer.outputs()), .d_x = nothing(3), .d_h = h0, .d_h0 = d_h0});
    EXPECT_EQ(d_h0, h0);
    EXPECT_EQ(squared_grad_norm(layer), 0);
  }
}

// The sanitizers' build is what finds an offset on a null pointer.
TEST(EmptyCalls, StepsWithoutSamplesAndSamplesWithoutStepsPassTheStateOn) {
  for (const Backend backend : {Backend::fused, Backend::standard}) {
    const RecurrentOptions options{.dropout = 0.5, .recurrent_dropout = 0.5, .reset_after = false, .backend = backend};
    Deep deep(2, 3, 4, SeedGenerator(1), options);
    TwoWay concatenated(3, 4, SeedGenerator(1), options), multiplied(3, 4, SeedGenerator(1), options, Merge::multiply);
    expect_empty_calls_work(deep);
    expect_empty_calls_work(concatenated);
    expect_empty_calls_work(multiplied);
  }
}

TEST(SetTraining, ALayerTrainsOnlyIfItAndItsCallBothSaySo) {
  Stacked<TwoWay> model(2, 3, 4, SeedGenerator(1), {.dropout = 0.5, .recurrent_dropout = 0.5});
  SeedGenerator& seeds = model.layers[1].backward_layer().seeds();
  const RandomKey start = seeds.state();
  const Matrix<float> evaluated = outputs_of(model, false);
  model.set_training(false);
  EXPECT_FALSE(model.layers[1].backward_layer().training());
  EXPECT_EQ(outputs_of(model, true), evaluated);
  EXPECT_EQ(seeds.state(), start);
  EXPECT_REFUSED("no training forward", model.backward({}));
  model.set_training(true);
  EXPECT_NE(outputs_of(model, true), evaluated);
  model.backward({});
}

TEST(SetTraining, APartInEvaluationStopsBackwardBeforeAnyGradient) {
  Stacked<TwoWay> model(2, 3, 4, SeedGenerator(1));
  outputs_of(model, true);
  model.layers[0].backward_layer().set_training(false);
  const Matrix<float> d_y = outputs_of(model, true);
  EXPECT_REFUSED("with all its parts in training", model.backward({.d_y = time_major(d_y, 2)}));
  EXPECT_EQ(squared_grad_norm(model), 0);
}

TEST(SetTraining, AHashTableInEvaluationGainsNoKeys) {
  HashEmbeddingLayer<float> layer(1);
  Matrix<float> out = nans(1, 1);
  layer.set_training(false);
  layer.forward(std::vector{3}, out);
  EXPECT_EQ(out(0, 0), 0);
  EXPECT_EQ(layer.table().size(), 0);
}

}  // namespace
}  // namespace trainkern::test
