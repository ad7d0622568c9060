#include <filesystem>

#include "models.hpp"
#include "support/scratch_path.hpp"
#include "trainkern/checkpoint.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(AdamOnIsa);

TEST_P(AdamOnIsa, DenseParametersFollowTheEquations) {
  Random random(1);
  for (const auto& [rows, cols] : {std::pair{1, 2500}, {7, 13}, {9, 1}}) {
    DenseModel model(rows, cols);
    model.weights.edit().eigen() = random.matrix(rows, cols);
    PlainAdam plain{
        {.learning_rate = 0.1, .epsilon = 0.1, .weight_decay = 0.2, .epsilon_mode = EpsilonMode::torch_adam}};
    plain.insert_rows(converted<double>(model.weights.value()));
    Keys all_rows;
    for (const auto& entry : plain.rows) all_rows.push_back(entry.first);
    Adam adam(model, plain.options);
    for (int step = 0; step < 4; ++step) {
      const auto grads = random.matrix(rows, cols);
      const std::uint64_t version = model.weights.version();
      clear_grads(model);
      model.weights.edit_grad().eigen() = grads;
      adam.step(context());
      plain.step(all_rows, converted<double>(grads));
      EXPECT_TRUE(same_bits(model.weights.grad(), grads));
      EXPECT_GT(model.weights.version(), version);
    }
    EXPECT_TRUE(close(model.weights.value(), plain.matrix(), 3e-6));
  }
}

TEST_P(AdamOnIsa, SixteenBitParametersRoundApartAndAlikeOnAnyThreads) {
  struct Twins : Module {
    Parameter<Eigen::bfloat16> first{*this, "first", 100'001}, second{*this, "second", 100'001};
  } serial, shared;
  ThreadExecutor threads(3);
  for (Twins* model : {&serial, &shared}) {
    model->first.edit_grad().eigen().setOnes();
    model->second.edit_grad().eigen().setOnes();
    Adam(*model).step(context(model == &shared ? &threads : nullptr));
  }
  EXPECT_GT(threads.runs(), 0);
  EXPECT_TRUE(same_bits(shared.first.value(), serial.first.value()));
  EXPECT_FALSE(same_bits(serial.first.value(), serial.second.value()));
  EXPECT_NEAR(converted<double>(serial.first.value()).mean(), -1e-3, 1e-7);
}

TEST(Adam, TablesStepAsTheirKernelsDo) {
  TablesModel model;
  const AdamOptions options{.learning_rate = 0.1, .beta1 = 0.5, .weight_decay = 0.1};
  Matrix<float> words = model.words->embeddings.value().eigen();
  LazyAdam<float> lazy(6, 2, options);
  HashEmbedding<float> users(2, {.learning_rate = 0.1, .beta1 = 0.5, .weight_decay = 0.1});
  Adam adam(model, options);
  for (int step = 0; step < 4; ++step) {
    zero_grads(model);
    if (step % 2 == 1) model.backward();
    if (step % 2 == 1) users.find_or_insert(-1);
    adam.step();
    if (step == 0) continue;  // nothing has had a gradient yet
    lazy.step(words, model.words->embeddings.sparse_grad());
    users.step(model.users->gradient());
  }
  EXPECT_TRUE(same_bits(model.words->embeddings.value(), words));
  EXPECT_TRUE(same_tables(model.users->table(), users));
  EXPECT_FALSE(model.words->embeddings.has_grad());
  EXPECT_EQ(adam.step_count(model.words->embeddings), 3);
  EXPECT_EQ(adam.step_count(model.bias), 3);
}

TEST(Adam, WhatIsFrozenGetsNoGradientDecayOrCount) {
  TablesModel model;
  Adam adam(model, {.learning_rate = 0.5, .weight_decay = 1});
  model.bias.edit()(0, 0) = 1;
  model.set_trainable(false);
  model.backward();
  adam.step();
  EXPECT_EQ(model.bias.value()(0, 0), 1);
  EXPECT_TRUE(model.words->embeddings.sparse_grad().empty());
  EXPECT_TRUE(model.users->gradient().empty());
  EXPECT_EQ(model.users->table().size() + model.users->table().step_count(), 0);
  model.set_trainable(true);
  adam.step();
  EXPECT_EQ(adam.step_count(model.bias), 1);
  EXPECT_NEAR(model.bias.value()(0, 1), -0.5, 1e-6);
}

TEST(Adam, ATiedEmbeddingStepsOnceAndDenselyOnTheSum) {
  TiedModel tied;
  DenseModel dense(3, 1);
  dense.weights.edit().eigen() = tied.output.value().eigen();
  Adam adam(tied, {.epsilon = 1}), reference(dense, {.epsilon = 1});
  tied.output.edit_grad().eigen() << 1, 2, 3;
  tied.input->backward(Keys{1, 1}, column_of({4.F, 8.F}));
  dense.weights.edit_grad().eigen() << 1, 14, 3;
  for (int step = 0; step < 2; ++step) {
    adam.step();
    reference.step();
  }
  EXPECT_TRUE(same_bits(tied.output.value(), dense.weights.value()));
}

TEST(Adam, AReplacedModuleStartsWithFreshMoments) {
  struct Outer : Module {
    Tracked<DenseModel> inner{*this, "inner", 1, 1};
  } model;
  Adam adam(model, {.learning_rate = 1});
  for (const float gradient : {1.F, -1.F}) {
    model.inner.emplace(1, 1);
    model.inner->weights.edit_grad()(0, 0) = gradient;
    adam.step();
    EXPECT_NEAR(model.inner->weights.value()(0, 0), -gradient, 1e-6);
  }
}

TEST(Adam, ABadIdOrOptionChangesNoParameter) {
  TablesModel model;
  Adam adam(model);
  model.backward();
  const Matrix<float> row = Matrix<float>::Ones(1, 2);
  model.words->embeddings.sparse_grad().accumulate(Keys{6}, row);
  EXPECT_REFUSED("the gradient of words.embeddings has the id 6", adam.step());
  EXPECT_REFUSED("Adam::set_learning_rate: learning_rate is -1", adam.set_learning_rate(-1));
  EXPECT_REFUSED("Adam: beta1 is 1", Adam(model, {.beta1 = 1}));
  EXPECT_TRUE(model.bias.value().eigen().isZero(0));
  EXPECT_EQ(adam.step_count(model.bias), 0);
}

TEST(Adam, AWarmTrainingStepAllocatesNothing) {
  TablesModel model;
  Adam adam(model);
  const Keys keys{1, 5};
  Matrix<float> rows(2, 2);
  const auto step = [&] {
    zero_grads(model);
    model.words->forward(keys, rows);
    model.words->backward(keys, rows);
    model.users->forward(keys, rows);
    model.users->backward(keys, rows);
    model.bias.edit_grad()(0, 0) = 1;
    model.words->embeddings.edit_grad()(0, 0) = 1;
    clip_grad_norm(model, 0.5);
    adam.set_learning_rate(0.01);
    adam.step();
  };
  EXPECT_EQ(allocations_when_warm(step), 0);
}

TEST(Adam, AModuleWithoutWeightsIsRefusedAtTheFirstStep) {
  Module model;
  Adam adam(model);
  EXPECT_REFUSED("Adam::step: the module has no weights", adam.step());
  const Parameter<float> late(model, "late", 1);
  adam.step();
}

TEST(Adam, ARowsOwnCountIncludesTheDenseSteps) {
  TiedModel model;
  Adam adam(model, {.learning_rate = 1, .bias_correction = BiasCorrection::per_row});
  // Under a steady gradient and the right count, each step is the learning rate.
  for (const bool dense : {true, true, false, true, false}) {
    const float before = model.output.value()(1, 0);
    clear_grads(model);
    if (dense) model.output.edit_grad()(1, 0) = 1;
    if (!dense) model.input->backward(Keys{1}, column_of({1.F}));
    adam.step();
    EXPECT_NEAR(before - model.output.value()(1, 0), 1, 1e-5);
  }
}

TEST(Adam, AResumedRunStepsWhatGetsNoNewGradient) {
  const auto path = scratch_path();
  TablesModel model, resumed;
  Adam adam(model, {.beta1 = 0.5}), other(resumed);
  model.users->table().find_or_insert(7);
  model.backward();
  adam.step();
  model.users->table().erase(7);
  save(path, model, &adam);

  resumed.users->table().set_options({.max_rows = 0});
  EXPECT_REFUSED("max_rows is 0", load(path, resumed, &other));
  EXPECT_EQ(other.options(), AdamOptions{});
  resumed.users->table().set_options({});
  resumed.users->table().find_or_insert(8);
  load(path, resumed, &other);
  std::filesystem::remove(path);

  zero_grads(model);
  adam.step();
  other.step();
  EXPECT_TRUE(same_bits(resumed.bias.value(), model.bias.value()));
  EXPECT_TRUE(same_tables(resumed.users->table(), model.users->table()));
}

}  // namespace
}  // namespace trainkern::test
