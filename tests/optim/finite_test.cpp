#include <cmath>
#include <functional>

#include "checkpoint/snapshot.hpp"
#include "models.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(FiniteStep);

TEST_P(FiniteStep, ABadGradientIsNamedAndItsBatchCanBeSkipped) {
  using Spoil = std::function<void(TablesModel&)>;
  const Matrix<float> huge = Matrix<float>::Constant(1, 2, 1e21F);
  const std::vector<std::pair<Spoil, std::string>> faults{
      {[](TablesModel& m) { m.bias.edit_grad()(0, 2) = NAN; }, "Adam::step: the gradient of bias is nan"},
      {[&](TablesModel& m) { m.words->backward(Keys{3}, huge); }, "for the id 3, which is too large"},
      {[&](TablesModel& m) { m.users->backward(Keys{-1}, huge); }, "the gradient of users is 1"}};
  for (const auto& [spoil, message] : faults) {
    TablesModel model, unspoilt;
    Adam adam(model, {.learning_rate = 0.5}), unspoilt_adam(unspoilt, {.learning_rate = 0.5});
    model.backward();
    spoil(model);
    const Snapshot before = snapshot(model, &adam);
    EXPECT_REFUSED(message, adam.step(context()));
    EXPECT_THROW(adam.step(context()), NonFiniteGradient);
    EXPECT_EQ(snapshot(model, &adam), before);

    zero_grads(model);
    model.backward();
    adam.step(context());
    unspoilt.backward();
    unspoilt_adam.step(context());
    EXPECT_EQ(snapshot(model, &adam), snapshot(unspoilt, &unspoilt_adam));
  }
}

TEST_P(FiniteStep, EveryElementIsLookedAtHoweverThreadsShareThem) {
  Module model;
  Parameter<float> matrix(model, "matrix", 40, 1500), empty(model, "empty", 0, 3);
  Parameter<Eigen::bfloat16> narrow(model, "narrow", 30, 1100);
  Adam adam(model);
  CrowdExecutor crowd;
  Random random(1);
  static_cast<void>(empty.edit_grad());
  for (int trial = 0; trial < 60; ++trial) {
    const MatrixView<float> gradient = trial % 2 == 0 ? matrix.edit_grad() : narrow.edit_grad();
    const Index row = trial < 4 ? gradient.rows() - 1 : random.between(0, gradient.rows() - 1);
    const Index col = trial < 4 ? gradient.cols() - 1 : random.between(0, gradient.cols() - 1);
    gradient(row, col) = -HUGE_VALF;
    EXPECT_REFUSED("is -inf for the id " + std::to_string(row), adam.step(context(&crowd)));
    gradient(row, col) = 0;
  }
  EXPECT_EQ(adam.step_count(matrix), 0);
}

TEST_P(FiniteStep, SgdRefusesAGradientThatWouldOverflowItsWeights) {
  Module model;
  Parameter<Eigen::half> narrow(model, "narrow", 1);
  Sgd sgd(model, {.learning_rate = 0.1});
  narrow.edit_grad()(0, 0) = 1e6;
  EXPECT_REFUSED("Sgd::step: the gradient of narrow is 1e+06", sgd.step(context()));
  narrow.edit_grad()(0, 0) = 10240;
  sgd.step(context());
  EXPECT_EQ(static_cast<float>(narrow.value()(0, 0)), -1024);
}

TEST(FiniteGradient, AFrozenWeightIsNotCheckedAndTheCheckCanBeTurnedOff) {
  TablesModel model;
  model.backward();
  model.bias.edit_grad()(0, 0) = NAN;
  EXPECT_THROW(clip_grad_norm(model, 1), NonFiniteGradient);
  model.bias.set_trainable(false);
  Adam(model).step();
  model.bias.set_trainable(true);
  clear_grads(*model.users);
  model.users->backward(Keys{-1}, nans(1, 2));
  Adam(model, {.check_finite = false}).step();
  EXPECT_TRUE(std::isnan(model.bias.value()(0, 0)) && std::isnan(model.users->table().weights(0)[0]));
}

}  // namespace
}  // namespace trainkern::test
