// Which weights take part in a step.

#include <functional>
#include <string>

#include "checkpoint/snapshot.hpp"
#include "models.hpp"

namespace trainkern::test {
namespace {

/// TablesModel, and a parameter that never gets a gradient.
struct WithSpare : TablesModel {
  WithSpare() { spare.edit()(0, 0) = 1; }
  Parameter<float> spare{*this, "spare", 2};
};

TEST(Gradients, ReadingThemNeverChangesTraining) {
  for (const auto reset : {zero_grads, clear_grads}) {
    const auto trained = [&](bool reads) {
      WithSpare model;
      Adam adam(model, {.learning_rate = 0.1, .weight_decay = 0.1});
      const auto read = [&](auto& parameter) {
        EXPECT_GE(parameter.grad().eigen().norm() + parameter.sparse_grad().norm(), 0);
      };
      for (int step = 0; step < 6; ++step) {
        reset(model, {});
        if (step % 3 == 1) model.backward();
        if (reads) model.for_each_parameter(read);
        scale_grads(model, -1.1);
        clip_grad_norm(model, 0.7);
        clip_grad_value(model, 0.3);
        adam.step();
      }
      return snapshot(model, &adam);
    };
    EXPECT_EQ(trained(true), trained(false));
  }
}

TEST(Gradients, EachWeightGivesItsWholeNormWithoutAllocating) {
  TablesModel model;
  model.backward();
  model.words->embeddings.edit_grad()(4, 0) = 2;
  std::string norms;
  std::as_const(model).for_each_trainable([&](const std::string& path, const Trainable& weight) {
    norms += path + " " + std::to_string(static_cast<int>(weight.grad_norm())) + ", ";
  });
  EXPECT_EQ(norms, "bias 12, words.embeddings 5, users 4, ");

  Embedding<float> large(100'000, 32, SeedGenerator(1));
  large.backward(Keys{7}, Matrix<float>(Matrix<float>::Constant(1, 32, 0.25F)));
  const std::int64_t before = allocation_count();
  EXPECT_DOUBLE_EQ(large.embeddings.grad_norm(), std::sqrt(2.0));
  EXPECT_EQ(allocation_count(), before);
}

TEST(Gradients, AfterClearGradsAWeightStaysUntilItGetsOne) {
  TablesModel model;
  Adam adam(model, {.learning_rate = 0.1, .weight_decay = 0.1});
  model.backward();
  adam.step();
  clear_grads(model);
  const Snapshot after_one = snapshot(model, &adam);
  for (int step = 0; step < 50; ++step) {
    adam.step();
    step % 2 == 0 ? zero_grads(model) : clear_grads(model);
  }
  EXPECT_EQ(snapshot(model, &adam), after_one);

  model.backward();
  adam.step();
  zero_grads(model);
  adam.step();
  EXPECT_EQ(adam.step_count(model.bias), 3);
  EXPECT_EQ(adam.step_count(model.words->embeddings), 3);
  EXPECT_EQ(model.users->table().step_count(), 3);
}

TEST(Gradients, AnEditThatIsKeptStillTrains) {
  for (const auto reset : {zero_grads, clear_grads}) {
    TiedModel model;
    Parameter<float> dense(model, "dense", 100);
    const auto of_dense = dense.edit_grad();
    auto of_embedding = model.output.edit_grad().eigen().row(2);
    const float start = model.output.value()(2, 0);
    Sgd sgd(model, {.learning_rate = 1});
    for (int step = 0; step < 4; ++step) {
      reset(model, {});
      if (step % 2 == 1) {
        of_dense(0, 99) += 1;
        of_embedding(0) += 1;
      }
      sgd.step();
    }
    EXPECT_EQ(dense.value()(0, 99), -2);
    EXPECT_FLOAT_EQ(model.output.value()(2, 0), start - 2);
  }
}

TEST(Gradients, ZerosThatWereWrittenAreAGradient) {
  WithSpare model;
  Adam adam(model, {.learning_rate = 0.5, .weight_decay = 1});
  const float untouched_row = model.words->embeddings.value()(0, 0);
  for (int step = 0; step < 2; ++step) {
    clear_grads(model);
    model.spare.edit_grad().eigen().setZero();
    model.words->backward(Keys{-1}, Matrix<float>(Matrix<float>::Ones(1, 2)));
    adam.step();
  }
  EXPECT_EQ(model.spare.value()(0, 0), 0.25);
  EXPECT_EQ(adam.step_count(model.words->embeddings), 2);
  EXPECT_EQ(model.words->embeddings.value()(0, 0), untouched_row);
}

TEST(Gradients, ZeroGradsLeavesPlainZerosInAWeightThatHasHadOne) {
  DenseModel model(1, 3);
  model.weights.edit_grad()(0, 1) = 5;
  zero_grads(model);
  EXPECT_TRUE(same_bits(model.weights.grad(), Matrix<float>(Matrix<float>::Zero(1, 3))));
}

TEST(Gradients, OnceADenseOneIsClearedTheStepsAreLazyAgain) {
  TiedModel model;
  Adam adam(model, {.learning_rate = 0.5, .weight_decay = 0.5});
  model.output.edit_grad().eigen().setOnes();
  adam.step();
  const Matrix<float> before = model.output.value().eigen();
  clear_grads(model);
  model.input->backward(Keys{1}, column_of({1.F}));
  EXPECT_TRUE(model.output.has_sparse_grad() && !model.output.has_grad());
  adam.step();
  EXPECT_EQ(model.output.value()(0, 0), before(0, 0));
  EXPECT_NE(model.output.value()(1, 0), before(1, 0));
}

TEST(Gradients, AddingToOneThatAStepHasUsedIsRefusedUntilItIsCleared) {
  struct Model : TablesModel {
    Tracked<EmbeddingBagsLayer<float>> bags{*this, "bags", std::vector<TableShape>{{3, 2}}, SeedGenerator(1)};
  } model;
  const Matrix<float> row = Matrix<float>::Ones(1, 2);
  const std::vector<std::function<void()>> backwards{[&] { model.bias.edit_grad()(0, 0) += 1; },
                                                     [&] { model.words->backward(Keys{1}, row); },
                                                     [&] { model.users->backward(Keys{1}, row); },
                                                     [&] {
                                                       model.bags->backward(Keys{1}, Keys{0, 1}, row);
                                                     }};
  Adam adam(model);
  for (const auto reset : {zero_grads, clear_grads}) {
    for (const auto& backward : backwards) {
      backward();
      backward();  // batches may add up before a step
      adam.step();
      const double norm = squared_grad_norm(model);
      EXPECT_GT(norm, 0);
      EXPECT_REFUSED("call clear_grads", backward());
      EXPECT_EQ(squared_grad_norm(model), norm);
      reset(model, {});
    }
  }
}

TEST(Gradients, AStepOnOnePartOfATiedWeightUsesTheOtherToo) {
  TiedModel model;
  Sgd sgd(model);
  model.output.edit_grad()(0, 0) = 1;
  sgd.step();
  EXPECT_REFUSED("call clear_grads", model.input->backward(Keys{1}, column_of({1.F})));
  clear_grads(model);
  model.input->backward(Keys{1}, column_of({1.F}));
  sgd.step();
  EXPECT_REFUSED("call clear_grads", static_cast<void>(model.output.edit_grad()));
}

TEST(Gradients, ALayerGivesOneEvenForABatchOfPadding) {
  Lstm<float> lstm(2, 1, SeedGenerator(1));
  Sgd sgd(lstm);
  const Matrix<float> x = Matrix<float>::Ones(3, 2);
  const std::vector<int> lengths{0};
  clear_grads(lstm);
  lstm.forward({.x = time_major(x, 1), .lengths = lengths});
  lstm.backward({});
  sgd.step();
  lstm.for_each_parameter([&](const auto& parameter) { EXPECT_EQ(sgd.step_count(parameter), 1); });
}

}  // namespace
}  // namespace trainkern::test
