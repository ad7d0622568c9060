// One long sum in float would lose its later terms.

#include <algorithm>
#include <numeric>

#include "bags.hpp"
#include "support/contexts.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(LongSums);

TEST(LongBag, TheMeanOfTenMillionRowsAndItsGradientAreRight) {
  constexpr std::int64_t count = 10'000'000;
  const Keys ids(count, 0), offsets{0, count};
  const Matrix<float> table = column_of({0.1F}), d_out = column_of({1.F});
  Matrix<float> out(1, 1);
  pooled_lookup(table, ids, offsets, out, {.pooling = Pooling::mean});
  EXPECT_NEAR(out(0), 0.1, 1e-4);
  SparseGradient<float> gradient(1);
  pooled_lookup_backward(table, ids, offsets, d_out, gradient, {.pooling = Pooling::mean});
  EXPECT_NEAR(gradient.values()(0, 0), 1, 1e-3);
}

/// In one sum, these equal terms would lose 0.3%. Ids 0 and 1 are hot, and the others are rare.
TEST_P(LongSums, EveryWayToSumAHotIdsGradientsIsRightAndHasTheSameBits) {
  constexpr Index count = 400'000, rows = 40, cols = 3;
  Keys ids(count), offsets(count + 1);
  for (Index i = 0; i < count; ++i) ids.begin()[i] = i % 1000 == 999 ? i / 1000 % rows : Index{i % 20 == 7};
  std::iota(offsets.begin(), offsets.end(), 0);
  const Matrix<float> grads = Matrix<float>::Constant(count, cols, 0.1F), zeros = Matrix<float>::Zero(rows, cols);
  ThreadExecutor threads(2);

  Matrix<float> expected = zeros;
  LazyOptimizer<float, SgdOptions> sgd(rows, cols, {.learning_rate = 1});
  sgd.step(expected, ids, grads, context(&threads));
  for (const Index id : {0, 1, 2}) {
    const double sum = 0.1 * static_cast<double>(std::count(ids.begin(), ids.end(), id));
    EXPECT_NEAR(-expected(id, 2), sum, 2e-4 * sum);
  }

  SparseGradient<float> accumulated(cols), gathered(cols);
  accumulated.accumulate(ids, grads);
  gather_backward(zeros, ids, grads, gathered, context(&threads));
  EmbeddingBagsLayer<float> layer({{rows, cols}}, SeedGenerator(1));
  layer.backward(ids, offsets, grads, {}, context());
  for (const SparseGradient<float>* gradient : {&accumulated, &gathered, &layer.table(0).sparse_grad()}) {
    Matrix<float> table = zeros;
    sgd.step(table, *gradient, context());
    EXPECT_TRUE(same_bits(table, expected));
  }
}

TEST_P(LongSums, ALongBagChangesNoBitOfTheShortOnesBesideIt) {
  Random random(1);
  const Matrix<float> table = random.matrix(50, 45);
  const Keys ids = random_keys(random, 30'000, -1, 49);
  Matrix<float> together(3, 45), alone(1, 45);
  pooled_lookup(table, ids, Keys{0, 9, 29'000, 30'000}, together, {}, context());
  pooled_lookup(table, Keys(ids.begin() + 29'000, ids.end()), Keys{0, 1000}, alone, {}, context());
  EXPECT_TRUE(same_bits(together.bottomRows(1), alone));

  Matrix<double> sum = Matrix<double>::Zero(1, 45);
  for (const std::int64_t id : Keys(ids.begin() + 9, ids.begin() + 29'000)) {
    if (id >= 0) sum += table.row(id).cast<double>();
  }
  EXPECT_TRUE(close(together.row(1), sum, 1e-5));
}

}  // namespace
}  // namespace trainkern::test
