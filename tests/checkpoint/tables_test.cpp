#include "scratch.hpp"
#include "sparse/bags.hpp"

namespace trainkern::test {
namespace {

using TablesInCheckpoints = WithScratch;
using BagsLayer = EmbeddingBagsLayer<float>;

Shapes two_shapes(Index second_cols = 5) { return {{.rows = 9, .cols = 3}, {.rows = 20, .cols = second_cols}}; }

/// Tables with other rules than the dense weights have.
struct ManyRules : Module {
  struct Tables : Module {
    using HashOptions = HashTableOptions<RowwiseAdagradOptions>;

    Tracked<BagsLayer> bags{*this, "bags", two_shapes(), SeedGenerator(1), BagOptions{Pooling::max}};
    Tracked<HashEmbeddingLayer<float, RowwiseAdagradOptions>> hashed{
        *this, "hashed", 8, HashOptions{.padding_key = 0, .admit_after = 3, .admission_bytes = 1024}};
  };

  Tracked<Tables> tables{*this, "tables", std::in_place};
  Tracked<HashEmbeddingLayer<float, SgdOptions>> items{*this, "items", 8};
  Tracked<Affine<>> dense{*this, "dense", 1.0F};
  Adam adam{*dense};
  RowwiseAdagrad adagrad{*tables};
  Sgd sgd{*items};

  void train(int first_step, int end_step) {
    for (int step = first_step; step < end_step; ++step) {
      Random random(static_cast<std::uint64_t>(step));
      const BagBatch batch(random, two_shapes(), 6, 3);
      const Keys keys = random_keys(random, 6, 0, 9);
      Matrix<float> out = batch.d_out;
      zero_grads(*this);
      tables->bags->backward(batch.ids, batch.offsets, batch.d_out);
      tables->hashed->forward(keys, out);
      tables->hashed->backward(keys, batch.d_out);
      items->forward(keys, out);
      items->backward(keys, batch.d_out);
      dense->kernel.edit_grad().eigen() = random.matrix(2, 3);
      adam.step();
      adagrad.step();
      sgd.step();
    }
  }
  [[nodiscard]] Snapshot state() const { return snapshot(*this, {&adam, &adagrad, &sgd}); }
};

TEST_F(TablesInCheckpoints, AModelWithSeveralRulesResumesToTheBit) {
  ManyRules whole, resumed;
  whole.adagrad.set_group("bags.1", {.weight_decay = 0.5});
  whole.sgd.set_options({.momentum = 0.5});
  whole.train(0, 3);
  save(file, whole, {&whole.adam, &whole.adagrad, &whole.sgd});
  whole.train(3, 7);
  resumed.train(10, 12);
  load(file, resumed, {&resumed.adam, &resumed.adagrad, &resumed.sgd});
  resumed.train(3, 7);
  EXPECT_EQ(resumed.state(), whole.state());
  EXPECT_GT(whole.tables->hashed->table().size(), 0);

  const Snapshot before = resumed.state();
  EXPECT_REFUSED("are those of Adam", load(file, resumed, {&resumed.adagrad, &resumed.adam}));
  EXPECT_REFUSED("settings.1.learning_rate is unexpected", load(file, resumed, &resumed.adam));
  const Adam over_all(whole);
  EXPECT_REFUSED("step the same weights", save(file, whole, {&over_all, &whole.adagrad}));
  EXPECT_EQ(resumed.state(), before);
}

TEST_F(TablesInCheckpoints, AdagradResumesWithAnAccumulatorForEachWeight) {
  struct Tables : Module {
    Tracked<BagsLayer> bags{*this, "bags", two_shapes(), SeedGenerator(1)};
    Tracked<HashEmbeddingLayer<float, AdagradOptions>> hashed{*this, "hashed", 8};
    Adagrad adagrad{*this};

    void train(std::uint64_t seed) {
      Random random(seed);
      const BagBatch batch(random, two_shapes(), 6, 3);
      const Keys keys = random_keys(random, 6, 0, 9);
      Matrix<float> out = batch.d_out;
      clear_grads(*this);
      bags->backward(batch.ids, batch.offsets, batch.d_out);
      hashed->forward(keys, out);
      hashed->backward(keys, batch.d_out);
      adagrad.step();
    }
  } whole, resumed;
  whole.adagrad.set_options({.initial_accumulator = 0.1, .learning_rate_decay = 0.5});
  whole.train(1);
  save(file, whole, &whole.adagrad);
  load(file, resumed, &resumed.adagrad);
  whole.train(2);
  resumed.train(2);
  EXPECT_EQ(snapshot(resumed, &resumed.adagrad), snapshot(whole, &whole.adagrad));
  EXPECT_EQ(resumed.hashed->table().slot(0, "accumulator").size(), 8);

  RowwiseAdagrad rowwise(resumed);
  EXPECT_REFUSED("are those of Adagrad", load(file, resumed, &rowwise));
}

TEST_F(TablesInCheckpoints, AnotherRuleTakesTheWeightsAlone) {
  ManyRules model;
  model.train(0, 5);
  save(file, model);
  HashEmbeddingLayer<float> hashed(8);
  EXPECT_REFUSED("are those of RowwiseAdagrad", load(file, hashed, nullptr, {.prefix = "tables.hashed"}));
  load(file, hashed, nullptr, {.prefix = "tables.hashed", .weights_only = true});
  EXPECT_EQ(hashed.table().export_rows().weights, model.tables->hashed->table().export_rows().weights);
}

TEST_F(TablesInCheckpoints, ATableOfAnotherWidthIsSkippedWithItsAccumulator) {
  ManyRules model;
  model.train(0, 2);
  save(file, *model.tables, &model.adagrad);
  BagsLayer wider(two_shapes(6), SeedGenerator(2));
  RowwiseAdagrad adagrad(wider);
  load(file, wider, &adagrad, {.prefix = "bags", .skip_mismatched = true});
  EXPECT_EQ(adagrad.step_count(wider.table(0)), 2);
  EXPECT_EQ(adagrad.step_count(wider.table(1)), 0);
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
  saved.table->backward(Keys{1}, column_of({1.F}));
  stepped.step();
  save(file, saved, &stepped);
  load(file, loaded, &fresh, {.skip_mismatched = true});
  EXPECT_EQ(fresh.step_count(loaded.head), 0);
}

TEST_F(TablesInCheckpoints, ATableThatIsSavedUnderAnotherPathKeepsItsSlots) {
  struct Tied : Module {
    Parameter<float> head{*this, "head", 4, 1};
    Tracked<BagsLayer> layer{*this, "layer", Shapes{{.rows = 4, .cols = 1}}, SeedGenerator(1)};
    Tied() { head.tie(layer->table(0)); }
  } saved, loaded;
  Adam stepped(*saved.layer), fresh(*loaded.layer);
  saved.layer->backward(Keys{2}, Keys{0, 1}, column_of({3.0F}));
  stepped.step();
  save(file, saved, &stepped);
  load(file, loaded, &fresh);
  EXPECT_EQ(snapshot(loaded, &fresh), snapshot(saved, &stepped));
}

}  // namespace
}  // namespace trainkern::test
