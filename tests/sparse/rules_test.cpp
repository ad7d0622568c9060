#include <map>
#include <numeric>

#include "bags.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

/// A matrix of the caller's, a hash table, EmbeddingBags and an Embedding under an optimizer.
template <class T, class Optimizer, class Options>
void expect_the_same_bits_from_every_kind_of_table(const Options& options) {
  constexpr Index rows = 12, cols = 21, count = 30;
  EmbeddingBags<T, Options> bags({{rows, cols}}, SeedGenerator(1), options);
  Embedding<T> embedding(rows, cols, SeedGenerator(1));
  Optimizer optimizer(embedding, options);
  Matrix<T> table = converted<T>(bags.table(0));
  LazyOptimizer<T, Options> lazy(rows, cols, options);
  HashEmbedding<T, Options> hashed(cols, {.update = options});
  HashRows<T> start{.keys = Keys(rows), .weights = {table.data(), table.data() + table.size()}};
  std::iota(start.keys.begin(), start.keys.end(), 0);
  hashed.import_rows(start);

  Random random(1);
  Keys offsets(count + 1);
  std::iota(offsets.begin(), offsets.end(), 0);
  for (int step = 0; step < 3; ++step) {
    const Keys ids = random_keys(random, count, -1, rows - 2);
    const auto grads = random.matrix<Compute<T>>(count, cols);
    bags.step(ids, offsets, grads);
    lazy.step(table, ids, grads);
    hashed.step(ids, grads);
    zero_grads(embedding);
    embedding.backward(ids, grads);
    optimizer.step();
  }
  const HashRows<T> exported = hashed.export_rows();
  EXPECT_NE(exported.weights, start.weights);
  EXPECT_TRUE(same_bits(bags.table(0), table));
  EXPECT_TRUE(same_bits(embedding.embeddings.value(), table));
  EXPECT_TRUE(same_bits(MatrixView<const T>(exported.weights.data(), rows, cols), table));
}

TEST(Rules, EachGivesTheSameBitsOnEveryKindOfTable) {
  const RowwiseAdagradOptions adagrad{.learning_rate = 0.1, .weight_decay = 0.1};
  expect_the_same_bits_from_every_kind_of_table<float, RowwiseAdagrad>(adagrad);
  expect_the_same_bits_from_every_kind_of_table<Eigen::bfloat16, RowwiseAdagrad>(adagrad);
  expect_the_same_bits_from_every_kind_of_table<float, Adagrad>(
      AdagradOptions{.weight_decay = 0.1, .initial_accumulator = 0.1, .learning_rate_decay = 0.5});
  expect_the_same_bits_from_every_kind_of_table<float, Sgd>(SgdOptions{.learning_rate = 0.1});
  expect_the_same_bits_from_every_kind_of_table<double, Sgd>(SgdOptions{.momentum = 0.5, .nesterov = true});
}

/// Element-wise Adagrad as its equations read, in double.
struct PlainAdagrad {
  AdagradOptions options;
  Matrix<double> table;
  Matrix<double> accumulator = 0 * table;
  int steps = 0;

  void step(const Keys& ids, const Matrix<float>& grads) {
    const double rate = options.learning_rate / (1 + steps++ * options.learning_rate_decay);
    for (Index c = 0; c < table.cols(); ++c) {
      std::map<Index, double> sums;
      for (Index i = 0; i < grads.rows(); ++i) sums[ids.begin()[i]] += grads(i, c);
      sums.erase(-1);
      for (const auto& [r, sum] : sums) {
        const double g = sum + options.weight_decay * table(r, c);
        accumulator(r, c) += g * g;
        table(r, c) -= rate * g / (std::sqrt(options.initial_accumulator + accumulator(r, c)) + options.epsilon);
      }
    }
  }
};

ISA_SUITE(AdagradRule);

TEST_P(AdagradRule, FollowsThePlainTwinAtOddSizes) {
  Random random(1);
  for (int trial = 0; trial < 30; ++trial) {
    const Index rows = random.between(1, 40), cols = random.pick<Index>({1, 3, 16, 17, 64, 85});
    const AdagradOptions options{.learning_rate = 0.1,
                                 .epsilon = 0.01,
                                 .weight_decay = random.pick({0.0, 0.3}),
                                 .initial_accumulator = random.pick({0.0, 0.1}),
                                 .learning_rate_decay = random.pick({0.0, 0.5})};
    Padded<float> table(random.matrix(rows, cols));
    PlainAdagrad plain{.options = options, .table = converted<double>(table.values())};
    LazyOptimizer<float, AdagradOptions> adagrad(rows, cols, options);
    for (int step = 0; step < 4; ++step) {
      const Keys ids = random_keys(random, random.between(0, 60), -1, rows - 1);
      const Matrix<float> grads = random.matrix(std::ssize(ids), cols);
      adagrad.step(table.view(), ids, grads, context());
      plain.step(ids, grads);
    }
    EXPECT_TRUE(close(table.values(), plain.table, 1e-5));
    EXPECT_TRUE(close(adagrad.slot("accumulator"), plain.accumulator, 1e-5));
  }
}

TEST_P(AdagradRule, TheFirstStepIsTheLearningRateForAnyGradient) {
  for (const float gradient : {1e-25F, 1e-18F, 1.0F, 1e19F}) {
    Matrix<float> table = Matrix<float>::Zero(1, 37);
    LazyOptimizer<float, AdagradOptions> adagrad(1, 37, {.learning_rate = 0.5, .epsilon = 1e-35});
    const Matrix<float> grads = Matrix<float>::Constant(1, 37, gradient);
    adagrad.step(table, Keys{0}, grads, context());
    EXPECT_TRUE(close(table, Matrix<float>(Matrix<float>::Constant(1, 37, -0.5F)), 1e-5)) << gradient;
    for (int step = 0; step < 5; ++step) adagrad.step(table, Keys{0}, grads, context());
    EXPECT_TRUE(adagrad.slot("accumulator").eigen().allFinite());
  }
}

ISA_SUITE(RowwiseAdagradRule);

TEST_P(RowwiseAdagradRule, TheFirstStepIsTheLearningRateForAnyGradient) {
  for (const float gradient : {1e-25F, 1e-18F, 1.0F, 1e19F}) {
    Matrix<float> table = Matrix<float>::Zero(1, 37);
    LazyOptimizer<float, RowwiseAdagradOptions> adagrad(1, 37, {.learning_rate = 0.5, .epsilon = 1e-35});
    const Matrix<float> grads = Matrix<float>::Constant(1, 37, gradient);
    adagrad.step(table, Keys{0}, grads, context());
    EXPECT_TRUE(close(table, Matrix<float>(Matrix<float>::Constant(1, 37, -0.5F)), 1e-5)) << gradient;
    for (int step = 0; step < 5; ++step) adagrad.step(table, Keys{0}, grads, context());
    EXPECT_TRUE(std::isfinite(adagrad.slot("accumulator")(0, 0)));
  }
}

TEST_P(RowwiseAdagradRule, ADenseGradientTakesTheMeanOfEachWholeRow) {
  Module model;
  Parameter<double> weights(model, "weights", 2, 3000);
  weights.edit_grad().eigen().setZero();
  weights.edit_grad().eigen().row(1).head(750).setConstant(2);
  RowwiseAdagrad(model, {.learning_rate = 1}).step(context());
  EXPECT_EQ(weights.value()(0, 0), 0);
  EXPECT_NEAR(weights.value()(1, 0), -2, 1e-7);
}

TEST(Rules, BadOptionsAreRefused) {
  EXPECT_REFUSED("epsilon is 0", AdagradBags({{1, 1}}, SeedGenerator(1), {.epsilon = 0}));
  EXPECT_REFUSED("LazyOptimizer: learning_rate is -1", LazyOptimizer<float, SgdOptions>(1, 1, {.learning_rate = -1}));
  HashEmbedding<float, SgdOptions> plain(2);
  EXPECT_REFUSED("made without it", plain.set_options({.update = {.momentum = 0.9}}));
  EXPECT_REFUSED("keeps no such slot", plain.import_rows({.keys = {1}, .weights = {1, 2}, .momentum = {1, 2}}));
  HashEmbedding<float, RowwiseAdagradOptions> adagrad(2);
  EXPECT_REFUSED("accumulator has -1", adagrad.import_rows({.keys = {1}, .weights = {1, 2}, .accumulator = {-1}}));
  HashEmbedding<float, AdagradOptions> elementwise(2);
  EXPECT_REFUSED("accumulator has -1 for the key 8",
                 elementwise.import_rows({.keys = {7, 8}, .weights = {1, 2, 3, 4}, .accumulator = {0, 0, 0, -1}}));
  using LazyAdagrad = LazyOptimizer<float, AdagradOptions>;
  EXPECT_REFUSED("initial_accumulator is -1", LazyAdagrad(1, 1, {.initial_accumulator = -1}));
  EXPECT_REFUSED("learning_rate_decay is -1", LazyAdagrad(1, 1, {.learning_rate_decay = -1}));
}

TEST(Embedding, ThePaddingRowIsReadButNotTrained) {
  Embedding<float> embedding(3, 1, SeedGenerator(1));
  embedding.set_padding_row(1);
  Matrix<float> out(2, 1);
  embedding.forward(Keys{1, 2}, out);
  embedding.backward(Keys{1, 2}, column_of({3.0F, 4.0F}));
  EXPECT_EQ(out(0), embedding.embeddings.value()(1, 0));
  EXPECT_EQ(embedding.embeddings.grad_norm(), 4);
  EXPECT_REFUSED("padding_row is 3", embedding.set_padding_row(3));
}

}  // namespace
}  // namespace trainkern::test
