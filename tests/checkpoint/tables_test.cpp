#include "scratch.hpp"
#include "sparse/bags.hpp"
#include "trainkern/layers.hpp"

namespace trainkern::test {
namespace {

using TablesInCheckpoints = WithScratch;
using FusedLayer = EmbeddingBagsLayer<float, RowwiseAdagradOptions>;

Shapes two_shapes(Index second_cols = 5) { return {{.rows = 9, .cols = 3}, {.rows = 20, .cols = second_cols}}; }

/// Every way to give tables another rule than the dense weights have.
struct ManyRules : Module {
  using HashOptions = HashTableOptions<RowwiseAdagradOptions>;

  Tracked<FusedLayer> fused{*this, "fused", two_shapes(), SeedGenerator(1)};
  Tracked<FusedLayer> collected{*this, "collected", two_shapes(), SeedGenerator(1)};
  Tracked<HashEmbeddingLayer<float, RowwiseAdagradOptions>> hashed{
      *this, "hashed", 8, HashOptions{.padding_key = 0, .admit_after = 3, .admission_bytes = 1024}};
  Tracked<Affine<>> dense{*this, "dense", 1.0F};
  Adam adam{*dense};
  RowwiseAdagrad adagrad{*collected};

  void train(int first_step, int end_step) {
    for (int step = first_step; step < end_step; ++step) {
      Random random(static_cast<std::uint64_t>(step));
      const BagBatch batch(random, two_shapes(), 6, 3);
      const Keys keys = random_keys(random, 6, 0, 9);
      Matrix<float> out = batch.d_out;
      zero_grads(*this);
      fused->step(batch.ids, batch.offsets, batch.d_out, {Pooling::max});
      collected->backward(batch.ids, batch.offsets, batch.d_out, {Pooling::max});
      hashed->forward(keys, out);
      hashed->backward(keys, batch.d_out);
      hashed->step();
      dense->kernel.grad().eigen() = random.matrix(2, 3);
      adam.step();
      adagrad.step();
    }
  }
  [[nodiscard]] Snapshot state() const { return snapshot(*this, {&adam, &adagrad}); }
};

TEST_F(TablesInCheckpoints, AModelWithSeveralRulesResumesToTheBit) {
  ManyRules whole, resumed;
  whole.adagrad.set_group("1", {.weight_decay = 0});
  whole.train(0, 3);
  save(file, whole, {&whole.adam, &whole.adagrad});
  whole.train(3, 7);
  resumed.train(10, 12);
  load(file, resumed, {&resumed.adam, &resumed.adagrad});
  resumed.train(3, 7);
  EXPECT_EQ(resumed.state(), whole.state());
  EXPECT_GT(whole.hashed->table().size(), 0);
  EXPECT_TRUE(same_bits(whole.fused->table(1).value(), whole.collected->table(1).value()));

  const Snapshot before = resumed.state();
  EXPECT_REFUSED("are those of Adam", load(file, resumed, {&resumed.adagrad, &resumed.adam}));
  EXPECT_REFUSED("settings.1.learning_rate is unexpected", load(file, resumed, &resumed.adam));
  const Adam over_all(whole);
  EXPECT_REFUSED("step the same weights", save(file, whole, {&over_all, &whole.adagrad}));
  EXPECT_EQ(resumed.state(), before);
}

TEST_F(TablesInCheckpoints, AnotherRuleTakesTheWeightsAlone) {
  ManyRules model;
  model.train(0, 5);
  save(file, model);
  HashEmbeddingLayer<float> hashed(8);
  EmbeddingBagsLayer<float> bags(two_shapes(), SeedGenerator(2));
  EXPECT_REFUSED("are those of RowwiseAdagrad", load(file, hashed, nullptr, {.prefix = "hashed"}));
  EXPECT_REFUSED("load it with weights_only", load(file, bags, nullptr, {.prefix = "fused"}));
  load(file, hashed, nullptr, {.prefix = "hashed", .weights_only = true});
  load(file, bags, nullptr, {.prefix = "fused", .weights_only = true});
  EXPECT_EQ(hashed.table().export_rows().weights, model.hashed->table().export_rows().weights);
  EXPECT_TRUE(same_bits(bags.table(0).value(), model.fused->table(0).value()));
  EXPECT_EQ(bags.step_count(), 0);
}

TEST_F(TablesInCheckpoints, ATableOfAnotherWidthIsSkippedWithItsAccumulator) {
  ManyRules model;
  model.train(0, 2);
  save(file, *model.collected, &model.adagrad);
  FusedLayer wider(two_shapes(6), SeedGenerator(2));
  RowwiseAdagrad adagrad(wider);
  load(file, wider, &adagrad, {.skip_mismatched = true});
  EXPECT_EQ(adagrad.step_count(wider.table(0)), 2);
  EXPECT_EQ(adagrad.step_count(wider.table(1)), 0);

  save(file, *model.fused);
  load(file, wider, nullptr, {.skip_mismatched = true});
  EXPECT_TRUE(snapshot(wider).contains("slots.0.accumulator"));
  EXPECT_FALSE(snapshot(wider).contains("slots.1.accumulator"));
}

TEST_F(TablesInCheckpoints, ASkippedWeightThatIsSavedUnderAnotherPathKeepsItsStepCount) {
  struct Tied : Module {
    explicit Tied(Index rows) : head(*this, "head", rows, 1), table(*this, "table", rows, 1, SeedGenerator(1)) {
      head.tie(table->embeddings);
    }
    Parameter<float> head, bias{*this, "bias", 1};
    Tracked<Embedding<float>> table;
  } saved(4), loaded(5);
  Adam stepped(*saved.table), fresh(*loaded.table);
  stepped.step();
  save(file, saved, &stepped);
  load(file, loaded, &fresh, {.skip_mismatched = true});
  EXPECT_EQ(fresh.step_count(loaded.head), 0);
}

TEST_F(TablesInCheckpoints, ATableThatIsSavedUnderAnotherPathKeepsItsSlots) {
  struct Tied : Module {
    Parameter<float> head{*this, "head", 4, 1};
    Tracked<FusedLayer> layer{*this, "layer", Shapes{{.rows = 4, .cols = 1}}, SeedGenerator(1)};
    Tied() { head.tie(layer->table(0)); }
  } saved, loaded;
  saved.layer->step(Keys{2}, Keys{0, 1}, column_of({3.0F}));
  save(file, saved);
  load(file, loaded);
  EXPECT_EQ(snapshot(loaded), snapshot(saved));
}

TEST(EmbeddingBagsLayer, TheFusedStepLeavesFrozenTablesAndRefusesTiedOnes) {
  FusedLayer layer({{4, 1}, {4, 1}}, SeedGenerator(1));
  const Matrix<float> before = converted<float>(layer.table(0).value());
  const Keys ids{1, 2}, offsets{0, 1, 2};
  Matrix<float> out(1, 2);
  layer.table(0).set_trainable(false);
  layer.forward(ids, offsets, out);
  layer.step(ids, offsets, out);
  EXPECT_TRUE(same_bits(layer.table(0).value(), before));
  EXPECT_NE(layer.table(1).value()(2, 0), out(1));
  layer.table(0).tie(layer.table(1));
  EXPECT_REFUSED("tables 0 and 1 are tied", layer.step(ids, offsets, out));
}

}  // namespace
}  // namespace trainkern::test
