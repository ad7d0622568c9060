#include <numeric>

#include "plain.hpp"
#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(TopK);

Matrix<std::int64_t> plain_top_k(const Matrix<double>& scores, Index k) {
  Matrix<std::int64_t> all(scores.rows(), scores.cols());
  for (Index r = 0; r < scores.rows(); ++r) {
    std::int64_t* const order = all.data() + r * all.cols();
    std::iota(order, order + all.cols(), 0);
    const auto beats = [&](Index a, Index b) {
      return scores(r, a) > scores(r, b) || (std::isnan(scores(r, a)) && !std::isnan(scores(r, b)));
    };
    std::sort(order, order + all.cols(), [&](Index a, Index b) { return beats(a, b) || (!beats(b, a) && a < b); });
  }
  return all.leftCols(k);
}

template <class T, class Id>
void expect_plain_top_k(const Context& context) {
  Random random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const Index rows = random.between(0, 3), cols = random.between(1, trial % 10 == 0 ? 3000 : 150);
    const Index k = random.between(0, trial % 3 == 0 ? cols : std::min<Index>(cols, 12));
    Matrix<T> scores = random.matrix<T>(rows, cols);
    const double share_of_ties = random.pick({0.0, 0.02, 1.0});
    for (Index i = 0; i < scores.size(); ++i) {
      if (trial % 7 == 0) scores(i) = static_cast<T>(static_cast<float>(i));
      if (random.chance(share_of_ties))
        scores(i) = static_cast<T>(random.pick({0.0F, -0.0F, 1.0F, masked, trial % 2 == 0 ? -masked : std::nanf("")}));
    }
    Matrix<Id> indices(rows, k);
    Padded<T> padded(scores), values(rows, k);
    top_k(padded.view(), indices, values.view(), context);
    const Matrix<std::int64_t> expected = plain_top_k(converted<double>(scores), k);
    Matrix<T> expected_values(rows, k);
    for (Index i = 0; i < expected.size(); ++i) expected_values(i) = scores(i / k, expected(i));
    ASSERT_TRUE(indices.template cast<std::int64_t>() == expected) << "trial " << trial;
    ASSERT_TRUE(same_bits(values.values(), expected_values)) << "trial " << trial;
  }
}

TEST_P(TopK, AgreesWithAStableSort) {
  expect_plain_top_k<float, std::int32_t>(context());
  expect_plain_top_k<double, std::int64_t>(context());
  expect_plain_top_k<Eigen::half, std::int32_t>(context());
}

TEST_P(TopK, IsTheSameOnAnyNumberOfThreadsAndAllocatesNothing) {
  const Matrix<float> scores = Random(2).matrix(99, 1000);
  Matrix<std::int32_t> serial(99, 20), indices(99, 20);
  top_k(scores, serial, {}, context());
  for_several_thread_counts([&](Executor* executor) {
    indices.setZero();
    EXPECT_EQ(allocations_when_warm([&] { top_k(scores, indices, {}, context(executor)); }), 0);
    EXPECT_TRUE(indices == serial);
  });
}

TEST(TopKInput, IsChecked) {
  Matrix<float> scores = Random(3).matrix(2, 4);
  Matrix<std::int32_t> indices(2, 5);
  EXPECT_REFUSED("top_k: indices has 5 columns, but scores has only 4", top_k(scores, indices));
  EXPECT_REFUSED("indices is 1 x 4", top_k(scores, indices.topLeftCorner(1, 4)));
  EXPECT_REFUSED("values overlaps scores", top_k(scores, indices.leftCols(4), scores));
}

}  // namespace
}  // namespace trainkern::test
