// Files of release 1.1.0, in which tables had rules and options of their own.

#include "scratch.hpp"
#include "sparse/bags.hpp"

namespace trainkern::test {
namespace {

using Migration = WithScratch;

const char* const after_3_steps = KEPT_FILES "/own_rules_1.1.0_after_3.safetensors";
const char* const after_6_steps = KEPT_FILES "/own_rules_1.1.0_after_6.safetensors";

/// Release 1.1.0 trained this model under one Adam, at the rate 1/16, with a group that doubled that of adagrad.users.
/// The bags took fused steps. Each table had the options that stand beside it.
struct OwnRules : Module {
  static Shapes shapes() { return {{5, 2}, {3, 1}, {2, 1}}; }

  struct Dense : Module {
    Parameter<float> gain{*this, "gain", 2};
  };
  struct UnderAdam : Module {
    Tracked<Dense> dense{*this, "dense", std::in_place};
    Tracked<EmbeddingBagsLayer<float>> bags{*this, "bags", shapes(), SeedGenerator(9)};  // rate 1/4
  };
  struct UnderAdagrad : Module {
    // Rate 1/2, epsilon 1/4 and decay 1/8. Its last table was frozen.
    Tracked<EmbeddingBagsLayer<float>> bags{*this, "bags", shapes(), SeedGenerator(9), BagOptions{Pooling::mean}};
    Tracked<HashEmbeddingLayer<float, RowwiseAdagradOptions>> users{*this, "users", 4};  // rate 1/8, epsilon 1/4
  };

  Tracked<UnderAdam> under_adam{*this, "adam", std::in_place};
  Tracked<UnderAdagrad> under_adagrad{*this, "adagrad", std::in_place};
  Tracked<HashEmbeddingLayer<float, SgdOptions>> under_sgd{*this, "sgd", 4};  // rate 1/2, momentum 3/4
  Adam adam{*under_adam};
  RowwiseAdagrad adagrad{*under_adagrad};
  Sgd sgd{*under_sgd};

  void train(int first_step, int end_step) {
    under_adagrad->bags->table(2).set_trainable(false);
    for (int step = first_step; step < end_step; ++step) {
      const Keys ids{step % 5, 1, step % 3, step % 2}, offsets{0, 2, 3, 4}, keys{step % 2};
      Matrix<float> out(1, 4);
      clear_grads(*this);
      under_adam->dense->gain.edit_grad()(0, step % 2) += 1;
      for (auto* bags : {&*under_adam->bags, &*under_adagrad->bags}) {
        bags->forward(ids, offsets, out);
        bags->backward(ids, offsets, out);
      }
      under_adagrad->users->forward(keys, out);
      under_adagrad->users->backward(keys, out);
      under_sgd->forward(keys, out);
      under_sgd->backward(keys, out);
      adam.step();
      adagrad.step();
      sgd.step();
    }
  }
};

/// The file's last bits depend on the instruction set that made it; its meaning does not.
void expect_the_weights_of_release_1(const OwnRules& model) {
  OwnRules expected;
  load(after_6_steps, expected);
  const auto actual = model.named_parameters<float>();
  const auto wanted = expected.named_parameters<float>();
  for (std::size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(close(actual[i].second.value(), wanted[i].second.value(), 1e-5)) << actual[i].first;
  const auto weights_of = [](const auto& layer) {
    Matrix<float> rows(2, 4);
    layer.lookup(Keys{0, 1}, rows);
    return rows;
  };
  EXPECT_TRUE(close(weights_of(*model.under_adagrad->users), weights_of(*expected.under_adagrad->users), 1e-5));
  EXPECT_TRUE(close(weights_of(*model.under_sgd), weights_of(*expected.under_sgd), 1e-5));
}

TEST_F(Migration, TheOptionsAndSlotsOfTablesReachTheirOptimizers) {
  OwnRules model, again;
  load(after_3_steps, model, {&model.sgd, &model.adam, &model.adagrad});
  EXPECT_EQ(model.adam.options().learning_rate, 0.0625);
  EXPECT_EQ(model.adagrad.options().learning_rate, 0.5);
  EXPECT_EQ(model.sgd.options().momentum, 0.75);
  EXPECT_EQ(model.adagrad.step_count(model.under_adagrad->bags->table(0)), 3);
  save(file, model, {&model.adam, &model.adagrad, &model.sgd});
  model.train(3, 6);
  expect_the_weights_of_release_1(model);

  load(file, again, {&again.adam, &again.adagrad, &again.sgd});
  again.train(3, 6);
  expect_the_weights_of_release_1(again);
}

TEST_F(Migration, OneTableLoadsWithAnOptimizerOfItsOwn) {
  EmbeddingBagsLayer<float> bags(OwnRules::shapes(), SeedGenerator(1));
  RowwiseAdagrad adagrad(bags);
  load(after_3_steps, bags, &adagrad, {.prefix = "adagrad.bags"});
  EXPECT_EQ(adagrad.options(), (RowwiseAdagradOptions{.learning_rate = 0.5, .epsilon = 0.25, .weight_decay = 0.125}));
  EXPECT_EQ(adagrad.step_count(bags.table(1)), 3);
  EXPECT_EQ(adagrad.step_count(bags.table(2)), 0);
}

TEST_F(Migration, SlotsThatNoOptimizerWouldTakeAreRefused) {
  OwnRules model;
  const Snapshot before = snapshot(model);
  EXPECT_REFUSED("adagrad.bags.options are those of a table that stepped itself under RowwiseAdagrad",
                 load(after_3_steps, model, &model.adam));
  EXPECT_EQ(snapshot(model), before);
  load(after_3_steps, model, &model.adam, {.weights_only = true});
  EXPECT_EQ(model.adam.options(), AdamOptions{});
  load(after_3_steps, model);
  EXPECT_EQ(model.under_sgd->table().size(), 2);
}

}  // namespace
}  // namespace trainkern::test
