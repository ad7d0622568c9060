#include <functional>
#include <numeric>
#include <stdexcept>

#include "checkpoint/snapshot.hpp"
#include "model.hpp"
#include "support/errors.hpp"

namespace trainkern::test {
namespace {

// One type for every loss, so that the checker is compiled once.
using LossFunction = std::function<double()>;

GradientCheck checked(Module& model, const LossFunction& loss, const GradientCheckOptions& options = {}) {
  return check_gradients(model, loss, options);
}

testing::AssertionResult passes(const GradientCheck& result) {
  return testing::AssertionResult(static_cast<bool>(result)) << result.description();
}

testing::AssertionResult blames(const GradientCheck& result, const std::string& path, std::int64_t row, Index col) {
  return testing::AssertionResult(!result && result.path == path && result.row == row && result.col == col)
         << result.description();
}

/// With dropout, a tied table, and a gradient that is both dense and sparse.
struct CheckedModel : TiedModel<float> {
  explicit CheckedModel(std::uint64_t seed = 1) : TiedModel(0.3, SeedGenerator(seed)) {}
  double step() { return learn(ids, targets); }

  std::vector<std::int64_t> ids{3, 0, 36, 3, 17}, targets{0, 36, -1, 17, 5};
};

TEST(CheckGradients, PassesRightGradientsAndLeavesTheModelAsItWas) {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    CheckedModel model(seed);
    if (seed % 2 == 1) model.head->set_sampling(6, SeedGenerator(seed));
    const Snapshot before = snapshot(model);
    EXPECT_TRUE(passes(checked(model, [&] { return model.step(); })));
    EXPECT_EQ(snapshot(model), before);
    EXPECT_EQ(squared_grad_norm(model), 0);
  }
}

TEST(CheckGradients, NamesOneWrongElementAmongMany) {
  CheckedModel model;
  for (const float fault : {0.02F, std::nanf(""), -masked}) {
    const GradientCheck result = checked(model,
                                         [&] {
                                           const double loss = model.step();
                                           model.linear->kernel().edit_grad()(11, 4) += fault;
                                           return loss;
                                         },
                                         {.max_elements = 10});
    EXPECT_TRUE(blames(result, "linear.kernel", 11, 4));
    EXPECT_NE(result.description().find("linear.kernel(11, 4)"), std::string::npos);
    EXPECT_TRUE(!std::isfinite(fault) || std::abs(result.analytic - result.numeric - fault) < 1e-3);
  }
}

TEST(CheckGradients, CatchesAGradientThatIsAFewPercentOffUnlessItsWeightIsFrozen) {
  CheckedModel model;
  const LossFunction loss = [&] {
    const double value = model.step();
    model.norm->gamma().scale_grad(1.03);
    return value;
  };
  const GradientCheck result = checked(model, loss);
  EXPECT_FALSE(result);
  EXPECT_EQ(result.path, "norm.gamma");
  EXPECT_TRUE(passes(checked(model, loss, {.tolerance = 0.05})));
  model.norm->gamma().set_trainable(false);
  EXPECT_TRUE(passes(checked(model, loss)));
}

/// The sum of the sines of some rows of a table. The backward leaves out the row `forgotten`.
template <class T, class Table>
double sum_of_sines(Table& table, const std::vector<std::int64_t>& ids, Index forgotten = -1) {
  Matrix<T> rows(std::ssize(ids), table.cols());
  table.forward(ids, rows);
  double sum = 0;
  for (Index i = 0; i < rows.size(); ++i) {
    sum += std::sin(rows(i));
    rows(i) = i / rows.cols() == forgotten ? 0 : std::cos(rows(i));
  }
  table.backward(ids, rows);
  return sum;
}

TEST(CheckGradients, FindsTheOneRowOfALargeTableWhoseGradientIsMissing) {
  Embedding<float> table(20'000, 4, SeedGenerator(1));
  const std::vector<std::int64_t> ids{5, 17'321, 5, 999};
  EXPECT_TRUE(passes(checked(table, [&] { return sum_of_sines<float>(table, ids); })));
  const GradientCheck result = checked(table, [&] { return sum_of_sines<float>(table, ids, 1); });
  EXPECT_TRUE(blames(result, "embeddings", 17'321, result.col));
  EXPECT_EQ(result.analytic, 0);
  EXPECT_NEAR(result.numeric, 1, 0.01);
}

TEST(CheckGradients, ChecksAHashTableByKeyAndLeavesItWithoutNewKeys) {
  struct Users : Module {
    Tracked<HashEmbeddingLayer<float>> users{*this, "users", 3};
  } model;
  const std::vector<std::int64_t> keys{-8, Index{1} << 40, 12};
  const Adam adam(model);
  const Snapshot before = snapshot(model);
  EXPECT_TRUE(passes(checked(model, [&] { return sum_of_sines<float>(*model.users, keys); })));
  const GradientCheck result = checked(model, [&] { return sum_of_sines<float>(*model.users, keys, 1); });
  EXPECT_TRUE(blames(result, "users", keys[1], result.col));
  EXPECT_EQ(snapshot(model), before);
}

/// The loss is the sum of function(weight), and the gradient is derivative(weight).
template <class T>
struct Elementwise : Module {
  Parameter<T> weights{*this, "weights", 50};

  Elementwise() { weights.edit().eigen() = Random(1).matrix<T>(1, 50); }

  GradientCheck check(double (*function)(double), double (*derivative)(double)) {
    return checked(*this, [&] {
      double sum = 0;
      for (Index c = 0; c < weights.size(); ++c) {
        sum += function(weights.value()(0, c));
        weights.edit_grad()(0, c) += static_cast<T>(derivative(weights.value()(0, c)));
      }
      return static_cast<T>(sum);
    });
  }
};

TEST(CheckGradients, IsStricterInDouble) {
  const auto sine = [](double x) { return std::sin(x); };
  const auto nearly_cosine = [](double x) { return 1.0001 * std::cos(x); };
  EXPECT_TRUE(passes(Elementwise<double>().check(sine, [](double x) { return std::cos(x); })));
  EXPECT_FALSE(Elementwise<double>().check(sine, nearly_cosine));
  EXPECT_TRUE(passes(Elementwise<float>().check(sine, nearly_cosine)));
}

TEST(CheckGradients, PassesAKinkThatLiesWithinTheFirstStepAndAMaskedWeight) {
  Elementwise<float> model;
  model.weights.edit().eigen()(0, 7) = 0.002F;
  model.weights.edit().eigen()(0, 8) = masked;
  EXPECT_TRUE(passes(model.check([](double x) { return std::max(x, 0.0); }, [](double x) { return x > 0 ? 1.0 : 0; })));
}

TEST(CheckGradients, PassesManyKinksInFloatAndStillCatchesAFault) {
  for (std::uint64_t seed = 0; seed < 2; ++seed) {
    Linear<float> linear(12, 24, SeedGenerator(seed));
    const Matrix<float> x = Random(seed).matrix(64, 12), weights = Random(seed + 5).matrix(64, 24);
    const auto weighted_relus = [&](float fault) {
      Matrix<float> y(64, 24);
      linear.forward(x, y);
      float sum = 0;
      for (Index i = 0; i < y.size(); ++i) {
        sum += weights(i) * std::max(y(i), 0.0F);
        y(i) = y(i) > 0 ? fault * weights(i) : 0;
      }
      linear.backward(x, y, {});
      return sum;
    };
    EXPECT_TRUE(passes(checked(linear, [&] { return weighted_relus(1); })));
    EXPECT_FALSE(checked(linear, [&] { return weighted_relus(1.03F); }));
  }
}

TEST(CheckGradients, ALossThatIsRoughEverywhereDoesNotExcuseAWrongGradient) {
  const auto rough = [](double x) { return x + 0.01 * std::sin(1e9 * x); };
  EXPECT_FALSE(Elementwise<float>().check(rough, [](double) { return 2.0; }));
}

TEST(CheckGradients, ALossThatIsNotFiniteNeverPasses) {
  const auto zero = [](double) { return 0.0; };
  EXPECT_FALSE(Elementwise<float>().check([](double) { return std::nan(""); }, zero));
  EXPECT_FALSE(Elementwise<float>().check([](double) { return double{masked}; }, zero));
}

TEST(CheckGradients, StartsEveryCallFromTheSameCarriedStateAndMasks) {
  Lstm<float> lstm(3, 5, SeedGenerator(1), {.dropout = 0.2, .recurrent_dropout = 0.2, .stateful = true});
  Matrix<float> x = Random(1).matrix(8, 3), d_y = Random(2).matrix(8, 5), y = d_y;
  const Snapshot before = snapshot(lstm);
  EXPECT_TRUE(passes(checked(lstm, [&] {
    lstm.forward({.x = time_major(x, 2), .y = time_major(y, 2)});
    lstm.backward({.d_y = time_major(d_y, 2)});
    return std::inner_product(y.data(), y.data() + y.size(), d_y.data(), 0.0F);
  })));
  EXPECT_EQ(snapshot(lstm), before);
}

TEST(CheckGradients, PutsTheModelBackWhenTheLossThrows) {
  CheckedModel model;
  const Snapshot before = snapshot(model);
  for (const int last_call : {1, 2, 4, 5, 10, 91}) {
    int calls = 0;
    const LossFunction loss = [&] {
      const double value = model.step();
      if (++calls == last_call) throw std::logic_error("enough");
      return value;
    };
    EXPECT_THROW(checked(model, loss), std::logic_error);
    EXPECT_EQ(snapshot(model), before);
  }
}

TEST(CheckGradients, RefusesWhatItCannotCheck) {
  CheckedModel model;
  const LossFunction loss = [&] { return model.step(); };
  int calls = 0;
  EXPECT_REFUSED("but must repeat", checked(model, [&] { return model.step() + ++calls; }));
  EXPECT_REFUSED("step is 0", checked(model, loss, {.step = 0}));
  EXPECT_REFUSED("tolerance is 1", checked(model, loss, {.tolerance = 1}));
  EXPECT_REFUSED("max_elements is 0", checked(model, loss, {.max_elements = 0}));
  model.set_trainable(false);
  EXPECT_REFUSED("no trainable weight", checked(model, loss));
  const Parameter<Eigen::bfloat16> narrow(model, "narrow", 2);
  EXPECT_REFUSED("narrow has 16 bits", checked(model, loss));
}

}  // namespace
}  // namespace trainkern::test
