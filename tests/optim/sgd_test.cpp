#include <algorithm>
#include <limits>

#include "checkpoint/snapshot.hpp"
#include "models.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(SgdOnIsa);

/// The equations, in double, for the rows that have a gradient.
struct PlainSgd {
  SgdOptions options;
  Matrix<double> weights, momentum = Matrix<double>::Zero(weights.rows(), weights.cols());

  void step_row(Index r, const Matrix<double>& grads) {
    for (Index c = 0; c < weights.cols(); ++c) {
      const double g = grads(r, c) + options.weight_decay * weights(r, c);
      momentum(r, c) = options.momentum * momentum(r, c) + g;
      weights(r, c) -=
          options.learning_rate * (options.nesterov ? g + options.momentum * momentum(r, c) : momentum(r, c));
    }
  }
};

template <class T>
void expect_sgd_equations(Random& random, const Context& context, double tolerance) {
  using C = Compute<T>;
  const Index rows = random.between(1, 9), cols = random.pick<Index>({1, 3, 16, 37, 1029});
  const double momentum = random.pick({0.0, 0.5, 0.9});
  const bool lazy = random.chance(0.5);
  Module model;
  Parameter<T> weights(model, "weights", rows, cols);
  const Matrix<T> start = random.matrix<T>(rows, cols);
  weights.edit().eigen() = start;
  PlainSgd plain{.options = {.learning_rate = 0.1,
                             .momentum = momentum,
                             .nesterov = momentum > 0 && random.chance(0.5),
                             .weight_decay = random.pick({0.0, 0.3})},
                 .weights = converted<double>(start)};
  Sgd sgd(model, plain.options);
  for (int step = 0; step < 4; ++step) {
    zero_grads(model);
    const Matrix<C> grads = random.matrix<C>(rows, cols);
    if (!lazy) std::copy_n(grads.data(), grads.size(), weights.edit_grad().data());
    for (Index r = 0; r < rows; ++r) {
      if (lazy && random.chance(0.5)) continue;
      if (lazy) weights.sparse_grad().accumulate(Keys{r}, MatrixView<const C>(&grads(r, 0), 1, cols));
      plain.step_row(r, converted<double>(grads));
    }
    sgd.step(context);
  }
  EXPECT_TRUE(close(weights.value(), plain.weights, tolerance)) << rows << " x " << cols << ", lazy " << lazy;
}

TEST_P(SgdOnIsa, DenseAndLazyStepsFollowTheEquationsInEveryType) {
  Random random(1);
  for (int trial = 0; trial < 20; ++trial) {
    expect_sgd_equations<float>(random, context(), 1e-6);
    expect_sgd_equations<double>(random, context(), 1e-14);
    expect_sgd_equations<Eigen::half>(random, context(), 4 * 0x1p-10);  // a unit in the last place at each step
    expect_sgd_equations<Eigen::bfloat16>(random, context(), 4 * 0x1p-7);
  }
}

/// Parameters of every type, small and large, dense and lazy.
struct Assorted : Module {
  explicit Assorted(std::uint64_t seed) : random(seed) {
    for (int i = 0; i < 50; ++i) small.emplace_back(random.between(0, 40), random.between(0, 40));
  }

  void fill_gradients() {
    for (DenseModel& part : small)
      part.weights.edit_grad().eigen() = random.matrix(part.weights.rows(), part.weights.cols());
    std::copy_n(random.matrix(1, narrow.size()).data(), narrow.size(), narrow.edit_grad().data());
    std::copy_n(random.matrix<double>(1, precise.size()).data(), precise.size(), precise.edit_grad().data());
    table->backward(random_keys(random, 3000, -1, 4999), random.matrix(3000, 19));
  }

  Random random;
  TrackedVector<DenseModel> small{*this, "small"};
  Parameter<Eigen::bfloat16> narrow{*this, "narrow", 31, 2051};
  Tracked<Embedding<float>> table{*this, "table", 5000, 19, SeedGenerator(1)};
  Parameter<double> precise{*this, "precise", 70'001};
};

template <class Optimizer, class Options>
void expect_same_bits_on_threads(const Options& options, Isa isa) {
  const auto trained = [&](Executor* executor) {
    Assorted model(1);
    Optimizer optimizer(model, options);
    for (int step = 0; step < 2; ++step) {
      zero_grads(model);
      model.fill_gradients();
      optimizer.step({.executor = executor, .isa = isa});
    }
    return snapshot(model, &optimizer);
  };
  const Snapshot serial = trained(nullptr);
  for (const int count : {2, 3, 7}) {
    ThreadExecutor threads(count);
    EXPECT_TRUE(trained(&threads) == serial) << count << " threads";
    EXPECT_EQ(threads.runs(), 4) << "two steps, each with its check";
  }
}

TEST_P(SgdOnIsa, BothOptimizersGiveTheSameBitsOnAnyThreads) {
  expect_same_bits_on_threads<Sgd>(SgdOptions{.momentum = 0.9, .weight_decay = 0.1}, GetParam());
  expect_same_bits_on_threads<Adam>(AdamOptions{.bias_correction = BiasCorrection::per_row}, GetParam());
}

TEST(Sgd, WithoutMomentumItKeepsNoSlotAndMayGainOneLater) {
  DenseModel model(1, 1'000'000);
  Sgd sgd(model, {.learning_rate = 1});
  model.weights.edit_grad()(0, 0) = 1;
  const std::int64_t before = allocated_bytes();
  sgd.step();
  EXPECT_LT(allocated_bytes() - before, 10'000);
  sgd.set_options({.learning_rate = 1, .momentum = 0.5});
  sgd.step();
  sgd.step();
  EXPECT_EQ(model.weights.value()(0, 0), -3.5);
}

TEST(Sgd, AHashTableIsRefusedUnlessFrozenAndNothingChanges) {
  TablesModel model;
  Sgd sgd(model, {.learning_rate = 1});
  model.backward();
  EXPECT_REFUSED("Sgd::step: the hash table \"users\" has the slots of Adam", sgd.step());
  EXPECT_EQ(model.bias.value()(0, 1), 0);
  EXPECT_EQ(sgd.step_count(model.bias), 0);
  model.users->set_trainable(false);
  sgd.step();
  EXPECT_EQ(model.bias.value()(0, 1), -12);
}

TEST(Sgd, OptionsOutOfRangeAreRefused) {
  DenseModel model(1, 1);
  EXPECT_REFUSED("Sgd: momentum is 1", Sgd(model, {.momentum = 1}));
  EXPECT_REFUSED("nesterov is set, but momentum is 0", Sgd(model, {.nesterov = true}));
  EXPECT_REFUSED("weight_decay is -1", Sgd(model, {.weight_decay = -1}));
  Sgd sgd(model, {.learning_rate = 20});
  EXPECT_REFUSED("Sgd::set_learning_rate: learning_rate is inf",
                 sgd.set_learning_rate(std::numeric_limits<double>::infinity()));
  EXPECT_EQ(sgd.options().learning_rate, 20);
}

TEST(Sgd, ACopyAndOneThatWasMovedFromHaveSlotsOfTheirOwn) {
  DenseModel model(1, 1);
  Sgd first(model, {.learning_rate = 1, .momentum = 0.5});
  model.weights.edit_grad()(0, 0) = 1;
  first.step();
  Sgd copy = first;
  Sgd moved = std::move(first);
  // Each ends after its step, since a weight has one optimizer at a time.
  const auto step_size = [&](Sgd sgd) {
    const float before = model.weights.value()(0, 0);
    sgd.step();
    return before - model.weights.value()(0, 0);
  };
  EXPECT_EQ(step_size(first), 1);  // NOLINT(bugprone-use-after-move)
  EXPECT_EQ(step_size(copy), 1.5);
  EXPECT_EQ(step_size(std::move(moved)), 1.5);
}

}  // namespace
}  // namespace trainkern::test
