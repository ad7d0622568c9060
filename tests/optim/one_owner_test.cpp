// The optimizer alone sets the rate and the rule of a weight.

#include <optional>

#include "checkpoint/snapshot.hpp"
#include "models.hpp"

namespace trainkern::test {
namespace {

template <class Layer>
concept StepsItself = requires(Layer& layer) {
  layer.step();
}
|| requires(Layer& layer, const Keys& ids, const Matrix<float>& d_out) { layer.step(ids, ids, d_out); }
|| requires(Layer& layer) { layer.set_learning_rate(0.1); };
static_assert(!StepsItself<EmbeddingBagsLayer<float>> && !StepsItself<HashEmbeddingLayer<float>>);
static_assert(StepsItself<EmbeddingBags<float>> && StepsItself<HashEmbedding<float>>);
static_assert(!std::is_constructible_v<EmbeddingBagsLayer<float>, std::vector<TableShape>, SeedGenerator, AdamOptions>);
static_assert(!std::is_convertible_v<PoolOptions<float>, BagWeights<float>>, "a call cannot choose its pooling");

TEST(OneOwner, AHashLayerTakesNoOptionOfTheUpdate) {
  using AdagradLayer = HashEmbeddingLayer<float, RowwiseAdagradOptions>;
  EXPECT_REFUSED("give them to its optimizer", HashEmbeddingLayer<float>(2, {.learning_rate = 0.1}));
  EXPECT_REFUSED("give them to its optimizer", HashEmbeddingLayer<float>(2, {.weight_decay = 0.1}));
  EXPECT_REFUSED("give them to its optimizer", AdagradLayer(2, {.update = {.epsilon = 0.1}}));
  HashEmbeddingLayer<float> layer(1);
  EXPECT_REFUSED("an optimizer steps it", layer.table().set_learning_rate(0.1));
  EXPECT_REFUSED("an optimizer steps it", layer.table().step(Keys{1}, column_of({1.F})));
  EXPECT_REFUSED("give them to its optimizer", layer.table().set_options({.beta1 = 0.5}));
  layer.table().set_options({.max_rows = 5});
}

template <class Options>
struct Tables : Module {
  Tracked<EmbeddingBagsLayer<float>> bags{*this, "bags", std::vector<TableShape>{{3, 1}}, SeedGenerator(1)};
  Tracked<HashEmbeddingLayer<float, Options>> hashed{*this, "hashed", 1};

  /// How far a step on gradients of 1 moves each table.
  std::pair<float, float> step_sizes(ModuleOptimizer<Options>& optimizer) {
    Matrix<float> before(1, 2), after(1, 2);
    const auto look_up = [&](Matrix<float>& out) {
      bags->forward(Keys{1}, Keys{0, 1}, out.leftCols(1));
      hashed->forward(Keys{1}, out.rightCols(1));
    };
    look_up(before);
    clear_grads(*this);
    bags->backward(Keys{1}, Keys{0, 1}, column_of({1.F}));
    hashed->backward(Keys{1}, column_of({1.F}));
    optimizer.step();
    look_up(after);
    return {before(0) - after(0), before(1) - after(1)};
  }
};

template <class Options>
void expect_rates_and_groups_to_reach_tables() {
  Tables<Options> model, still;
  ModuleOptimizer<Options> optimizer(model, {.learning_rate = 0.5}), stopped(still);
  optimizer.set_group("bags.*", {.learning_rate_scale = 0.5});
  const auto [of_bags, of_hashed] = model.step_sizes(optimizer);
  EXPECT_NEAR(of_bags, 0.25, 1e-6);
  EXPECT_NEAR(of_hashed, 0.5, 1e-6);
  stopped.set_learning_rate(0);
  EXPECT_EQ(still.step_sizes(stopped), std::pair(0.F, 0.F));
}

TEST(OneOwner, TheRateAndTheGroupsReachEveryTable) {
  expect_rates_and_groups_to_reach_tables<AdamOptions>();
  expect_rates_and_groups_to_reach_tables<SgdOptions>();
  expect_rates_and_groups_to_reach_tables<RowwiseAdagradOptions>();
}

TEST(OneOwner, AHashLayerGainsTheMomentumOfItsOptimizer) {
  Tables<SgdOptions> model;
  for (std::int64_t key = 100; key < 20'000; ++key) model.hashed->table().find_or_insert(key);
  model.hashed->table().erase(500);
  const HashRows<float> before = model.hashed->table().export_rows();
  Sgd sgd(model, {.learning_rate = 1, .momentum = 0.5});
  EXPECT_NEAR(model.step_sizes(sgd).second, 1, 1e-6);
  EXPECT_NEAR(model.step_sizes(sgd).second, 1.5, 1e-6);
  model.hashed->table().erase(1);
  const HashRows<float> after = model.hashed->table().export_rows();
  EXPECT_EQ(after.keys, before.keys);
  EXPECT_EQ(after.weights, before.weights);
  EXPECT_EQ(after.momentum, std::vector<float>(after.keys.size()));
}

TEST(OneOwner, AHashTableOfAnotherRuleIsRefused) {
  Tables<RowwiseAdagradOptions> model;
  Adam adam(model);
  model.bags->backward(Keys{1}, Keys{0, 1}, column_of({1.F}));
  const Snapshot before = snapshot(model, &adam);
  EXPECT_REFUSED("the hash table \"hashed\" has the slots of RowwiseAdagrad", adam.step());
  EXPECT_EQ(snapshot(model, &adam), before);
}

TEST(OneOwner, AWeightHasOneOptimizerAtATime) {
  TiedModel model;
  DenseModel head(3, 1);
  head.weights.tie(model.output);
  std::optional<RowwiseAdagrad> adagrad(std::in_place, *model.input);
  Adam adam(head);
  model.input->backward(Keys{1}, column_of({1.F}));
  adagrad->step();
  const Snapshot before = snapshot(head, &adam);
  EXPECT_REFUSED("Adam::step: another optimizer steps weights", adam.step());
  EXPECT_REFUSED("another optimizer steps", head.weights.update_rows([](std::int64_t, auto, auto) { FAIL(); }));
  EXPECT_EQ(snapshot(head, &adam), before);
  adagrad.reset();
  adam.step();
  EXPECT_EQ(adam.step_count(head.weights), 1);
}

TEST(OneOwner, AWeightThatHasLeftItsModelIsFree) {
  Module first, second;
  TrackedVector<DenseModel> here(first, "parts"), there(second, "parts");
  here.resize(2, 1, 1);
  Sgd of_first(first), of_second(second);
  here[1].weights.edit_grad()(0, 0) = 1;
  of_first.step();
  there.push_back(here.share(1));
  EXPECT_REFUSED("another optimizer steps parts.0.weights", of_second.step());
  here.pop_back();
  of_first.step();
  of_second.step();
}

}  // namespace
}  // namespace trainkern::test
