// Where tables agree with other libraries and where they differ, as the manual states it. The results come from
// tests/cases/conventions.py, and from make_table_cases.py and make_tensorflow_case.py in tests/python.

#include <array>
#include <cstdint>
#include <vector>

#include "support/reference_case.hpp"
#include "trainkern/checkpoint.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {
namespace {

constexpr double conventions_tolerance = 1e-6;

/// A table of two ones, after a step at gradient 1 for each of these rows in turn.
template <class Options>
Matrix<float> ones_after_steps(LazyOptimizer<float, Options>& optimizer, std::array<int, 2> rows) {
  Matrix<float> table = Matrix<float>::Ones(2, 1);
  const Matrix<float> gradient = Matrix<float>::Ones(1, 1);
  for (const int row : rows) optimizer.step(table, std::array{row}, gradient);
  return table;
}

TEST(TableConventions, SgdFollowsPyTorchButForTheMomentumOfAnUntouchedRow) {
  for (const ReferenceCase& c : reference_cases("conventions_steps")) {
    LazyOptimizer<float, SgdOptions> plain(2, 1, {.learning_rate = 0.1});
    EXPECT_TRUE(close(ones_after_steps(plain, {0, 1}), c.matrix("expected.sgd"), conventions_tolerance));

    LazyOptimizer<float, SgdOptions> with_momentum(2, 1, {.learning_rate = 0.1, .momentum = 0.9});
    EXPECT_NEAR(ones_after_steps(with_momentum, {0, 1})(0), 0.9, conventions_tolerance);
    EXPECT_NEAR(c.matrix("expected.momentum")(0), 0.81, conventions_tolerance);
  }
}

TEST(TableConventions, AdagradsAccumulatorIsPyTorchsSumLessItsInitialValue) {
  for (const ReferenceCase& c : reference_cases("conventions_steps")) {
    LazyOptimizer<float, AdagradOptions> adagrad(2, 1, {.learning_rate = 0.1, .initial_accumulator = 0.5});
    EXPECT_TRUE(close(ones_after_steps(adagrad, {0, 1}), c.matrix("expected.adagrad"), conventions_tolerance));
    EXPECT_EQ(adagrad.slot("accumulator")(0, 0), c.matrix("expected.adagrad_sum")(0) - 0.5);
  }
}

TEST(TableConventions, TheDecayOfRowwiseAdagradIsNotFbgemms) {
  LazyOptimizer<float, RowwiseAdagradOptions> adagrad(2, 1, {.learning_rate = 0.1, .weight_decay = 0.5});
  EXPECT_NEAR(ones_after_steps(adagrad, {0, 0})(0), 0.737, 5e-4);
  EXPECT_NEAR(ReferenceCase(SPARSE_FOLDER "/peers.safetensors").matrix("decay.table")(0), 0.829, 5e-4);
}

TEST(TableConventions, LazyAdamFollowsTensorFlowsAtItsEpsilonAlone) {
  const ReferenceCase stored(SPARSE_FOLDER "/tensorflow.safetensors");
  const Matrix<int> ids = stored.matrix<int>("ids");
  const Matrix<float> grads = stored.matrix<float>("grads"), expected = stored.matrix<float>("table");
  const auto trained = [&](const AdamOptions& options) {
    Matrix<float> table = Matrix<float>::Zero(expected.rows(), expected.cols());
    LazyAdam<float> adam(table.rows(), table.cols(), options);
    for (Index step = 0; step < ids.rows(); ++step)
      adam.step(table, ids.row(step), grads.middleRows(step * ids.cols(), ids.cols()));
    return table;
  };
  EXPECT_TRUE(close(trained({.epsilon = 1e-7}), expected, 2e-5));  // TensorFlow rounds 1 - beta2 in float
  EXPECT_FALSE(close(trained({}), expected, 0.1));
}

TEST(TableConventions, PyTorchsPaddingIndexOfMinusOneIsTheLastRow) {
  for (const ReferenceCase& c : reference_cases("conventions_embeddings")) {
    EXPECT_TRUE(c.matrix("expected.first_padding_row").isZero(0));
    const std::vector<int> ids = c.vector<int>("ids");
    const Matrix<float> d_out = c.matrix<float>("d_out");
    Embedding<float> words(c.shape("words.weight")[0], d_out.cols(), SeedGenerator(1));
    load_torch(c.path(), words, {.prefix = "words"});
    words.set_padding_row(words.rows() - 1);
    Matrix<float> out = nans(d_out.rows(), d_out.cols()), d_words = Matrix<float>::Zero(words.rows(), words.cols());
    words.forward(ids, out);
    words.backward(ids, d_out);
    const SparseGradient<float>& gradient = words.embeddings.sparse_grad();
    for (Index i = 0; i < gradient.size(); ++i) d_words.row(gradient.ids()[i]) = gradient.values().eigen().row(i);
    EXPECT_TRUE(close(out, c.matrix("expected.out"), 0));
    EXPECT_TRUE(close(d_words, c.matrix("expected.d_words"), conventions_tolerance));
  }
}

TEST(TableConventions, AListOfEmbeddingBagsLoadsAndPoolsByTheMeanByDefault) {
  for (const ReferenceCase& c : reference_cases("conventions_embeddings")) {
    EmbeddingBagsLayer<float> bags({{4, 3}, {4, 2}}, SeedGenerator(1), {.pooling = Pooling::mean});
    load_torch(c.path(), bags, {.prefix = "bags"});
    Matrix<float> out = nans(1, bags.cols());
    bags.forward(c.vector<std::int64_t>("ids"), std::vector<std::int64_t>{0, 2, 4}, out);
    EXPECT_TRUE(close(out, c.matrix("expected.pooled"), conventions_tolerance));
  }
}

}  // namespace
}  // namespace trainkern::test
