// No step or import leaves a value in a table that is not finite.

#include <cmath>
#include <limits>

#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/hash_tables.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(FiniteTable);

template <class T>
void expect_one_bad_element_to_be_found(const Context& context, T too_large) {
  Random random(1);
  for (int trial = 0; trial < 30; ++trial) {
    const Index cols = random.between(1, 70), count = trial == 0 ? 3000 : random.between(1, 40);
    const Keys ids = random_keys(random, count, 0, 49);
    Matrix<T> table = random.matrix<T>(50, cols), padded = nans<T>(count, cols + trial % 2);
    const Matrix<T> before = table;
    auto grads = padded.leftCols(cols);
    grads = random.matrix<T>(count, cols);
    const Index row = random.between(0, count - 1), col = random.between(0, cols - 1);
    constexpr T infinity = std::numeric_limits<T>::infinity();
    grads(row, col) = random.pick<T>({std::numeric_limits<T>::quiet_NaN(), infinity, -infinity, too_large, -too_large});

    LazyAdam<T> adam(50, cols);
    EXPECT_REFUSED("for the id " + std::to_string(ids[static_cast<std::size_t>(row)]),
                   adam.step(table, ids, grads, context));
    ASSERT_TRUE(same_bits(table, before));
    ASSERT_TRUE(adam.step_count() == 0 && adam.momentum().eigen().isZero(0));
    grads(row, col) = 1;
    adam.step(table, ids, grads, context);
    ASSERT_TRUE(table.allFinite());
  }
}

TEST_P(FiniteTable, AGradientThatIsNotFiniteOrWhoseSquareIsNotIsRefusedByItsId) {
  ThreadExecutor threads(3);
  expect_one_bad_element_to_be_found<float>(context(&threads), 1e21F);
  expect_one_bad_element_to_be_found<double>(context(&threads), 1e160);
}

TEST_P(FiniteTable, WhatCountsIsTheSumOfTheRowsThatAreStepped) {
  Matrix<float> table = Matrix<float>::Zero(3, 1);
  LazyAdam<float> adam(3, 1);
  adam.set_padding_rows({2});
  EXPECT_THROW(adam.step(table, Keys{0, 0}, column_of({1e19F, 1e19F}), context()), NonFiniteGradient);
  adam.step(table, Keys{0, 1, 1, -1, 2}, column_of<float>({1.8e19F, 1e30F, -1e30F, NAN, NAN}), context());
  EXPECT_NEAR(table(0), -1e-3, 1e-8);
  EXPECT_TRUE(table.bottomRows(2).isZero(0) && adam.velocity().eigen().allFinite());
}

TEST_P(FiniteTable, TheCheckCanBeTurnedOff) {
  Matrix<float> table = Matrix<float>::Zero(1, 1);
  LazyAdam<float>(1, 1, {.check_finite = false}).step(table, Keys{0}, column_of<float>({NAN}), context());
  EXPECT_TRUE(std::isnan(table(0)));
}

TEST_P(FiniteTable, AHashTableRefusesInAStepAndInAnImport) {
  HashEmbedding<float> table(1);
  table.find_or_insert(-7);
  const Matrix<double> before = state_of(table, {-7, 8});
  EXPECT_REFUSED("HashEmbedding::step: the gradient is nan for the id -7",
                 table.step(Keys{-7}, column_of<float>({NAN}), context()));
  EXPECT_REFUSED("weights has inf for the key 8", table.import_rows({.keys = {-7, 8}, .weights = {1, HUGE_VALF}}));
  EXPECT_REFUSED("momentum has nan", table.import_rows({.keys = {8}, .weights = {1}, .momentum = {NAN}}));
  EXPECT_REFUSED("velocity has -1", table.import_rows({.keys = {8}, .weights = {1}, .velocity = {-1}}));
  EXPECT_TRUE(same_bits(state_of(table, {-7, 8}), before));
  EXPECT_EQ(table.step_count(), 0);
  EXPECT_REFUSED("at most 65504", HashEmbedding<Eigen::half>(1, {.initial_range = 1e5}));
}

TEST_P(FiniteTable, WeightsDoNotOverflow) {
  Matrix<Eigen::half> narrow = Matrix<Eigen::half>::Constant(1, 40, Eigen::half(-65504));
  const Matrix<float> ones = Matrix<float>::Ones(1, 40);
  LazyAdam<Eigen::half> adam(1, 40, {.learning_rate = 10});
  adam.step(narrow, Keys{0}, ones, context());
  EXPECT_TRUE((converted<float>(narrow).array() == -65504).all());
  adam.set_options({.learning_rate = 1, .weight_decay = 3});
  EXPECT_REFUSED("above 2 the weights grow", adam.step(narrow, Keys{0}, ones, context()));
}

template <class T>
void expect_steps_of_the_learning_rate(const Context& context, double epsilon, T gradient) {
  for (const EpsilonMode mode : {EpsilonMode::tensorflow, EpsilonMode::torch_adam}) {
    Matrix<T> table = Matrix<T>::Zero(1, 1);
    LazyAdam<T> adam(1, 1, {.epsilon = epsilon, .epsilon_mode = mode});
    for (int step = 1; step <= 200; ++step) {
      adam.step(table, Keys{0}, column_of<T>({gradient}), context);
      ASSERT_NEAR(table(0) / static_cast<T>(step), -1e-3, 1e-5) << "a gradient of " << gradient << " at step " << step;
    }
    const T before = table(0);
    adam.step(table, Keys{0}, column_of<T>({0}), context);
    EXPECT_NEAR(table(0) - before, -0.9e-3, 1.1e-4);
  }
}

TEST_P(FiniteTable, AVelocityThatUnderflowsUnderATinyEpsilonMakesNoLeap) {
  for (const float gradient : {1e-24F, 1e-20F, 1e-18F, 3e-18F, 4e-18F, 1e-16F})
    expect_steps_of_the_learning_rate(context(), 1e-30, gradient);
  expect_steps_of_the_learning_rate(context(), 1e-300, 1e-160);
}

}  // namespace
}  // namespace trainkern::test
