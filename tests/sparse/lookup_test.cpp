#include <numeric>

#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/plain_adam.hpp"
#include "support/reference_case.hpp"
#include "trainkern/sparse.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(Lookup);

template <class T>
Matrix<T> to_dense(const SparseGradient<T>& gradient, Index rows) {
  Matrix<T> dense = Matrix<T>::Zero(rows, gradient.cols());
  for (Index i = 0; i < gradient.size(); ++i) dense.row(gradient.ids()[i]) = gradient.values().row(i).eigen();
  return dense;
}

template <class T>
struct Pooled {
  Matrix<T> out, d_table, d_weights;
};

/// `weights` is one row, or none.
template <class T>
Pooled<T> pool(const Matrix<T>& table, const Keys& ids, VectorView<const std::int64_t> offsets, Pooling pooling,
               const Matrix<T>& weights, const Matrix<T>& d_out, const Context& context) {
  Pooled<T> result{nans<T>(d_out.rows(), d_out.cols()), {}, nans<T>(weights.rows(), weights.cols())};
  PoolOptions<T> options{pooling};
  if (weights.rows() == 1) options = {pooling, weights, result.d_weights};
  SparseGradient<T> d_table(table.cols());
  pooled_lookup(table, ids, offsets, result.out, options, context);
  pooled_lookup_backward(table, ids, offsets, d_out, d_table, options, context);
  result.d_table = to_dense(d_table, table.rows());
  return result;
}

template <class T>
void check_bag_case(const ReferenceCase& reference, double tolerance, const Context& context) {
  SCOPED_TRACE(reference.name());
  const bool weighted = reference.has("weights");
  const Keys offsets = reference.vector<std::int64_t>("offsets");
  const Pooled<T> result =
      pool(reference.matrix<T>("table"), reference.vector<std::int64_t>("ids"), offsets,
           reference.text("mode") == "mean" ? Pooling::mean : Pooling::sum,
           weighted ? reference.matrix<T>("weights") : Matrix<T>(), reference.matrix<T>("d_out"), context);
  EXPECT_TRUE(close(result.out, reference.matrix("expected.out"), tolerance));
  EXPECT_TRUE(close(result.d_table, reference.matrix("expected.d_table"), tolerance));
  EXPECT_TRUE(!weighted || close(result.d_weights, reference.matrix("expected.d_weights"), tolerance));
}

TEST_P(Lookup, BagsGivePyTorchsNumbers) {
  for (const ReferenceCase& reference : reference_cases("embedding_bag")) {
    check_bag_case<float>(reference, 3e-6, context());
    check_bag_case<double>(reference, 1e-13, context());
  }
}

Keys random_offsets(Random& random, Index bags, Index longest) {
  Keys offsets{0};
  for (Index bag = 0; bag < bags; ++bag) offsets.push_back(offsets.back() + random.between(0, longest));
  return offsets;
}

Pooled<double> plain_pool(const Matrix<double>& table, const Keys& ids, const Keys& offsets, Pooling pooling,
                          const Matrix<double>& weights, const Matrix<double>& d_out) {
  Pooled<double> result{0 * d_out, 0 * table, 0 * weights};
  for (Index bag = 0; bag < d_out.rows(); ++bag) {
    const auto first = ids.begin() + offsets.begin()[bag], last = ids.begin() + offsets.begin()[bag + 1];
    const auto count = static_cast<double>(last - first - std::count(first, last, -1));
    for (auto id = first; id != last; ++id) {
      if (*id == -1) continue;
      const double factor = pooling == Pooling::mean ? 1 / count : weights(id - ids.begin());
      result.out.row(bag) += factor * table.row(*id);
      result.d_table.row(*id) += factor * d_out.row(bag);
      if (pooling == Pooling::sum) result.d_weights(id - ids.begin()) = table.row(*id).dot(d_out.row(bag));
    }
  }
  return result;
}

TEST_P(Lookup, BagsFollowThePlainSumsAtOddWidths) {
  Random random(1);
  for (const Index cols : {1, 3, 8, 17, 33, 515}) {
    for (const Pooling pooling : {Pooling::sum, Pooling::mean}) {
      const Keys offsets = random_offsets(random, 9, 5), ids = random_keys(random, offsets.back(), -1, 6);
      const auto table = random.matrix<double>(7, cols), d_out = random.matrix<double>(9, cols);
      const auto weights = random.matrix<double>(pooling == Pooling::sum ? 1 : 0, offsets.back());
      const auto actual = pool(table, ids, offsets, pooling, weights, d_out, context());
      const auto expected = plain_pool(table, ids, offsets, pooling, weights, d_out);
      EXPECT_TRUE(close(actual.out, expected.out, 1e-13));
      EXPECT_TRUE(close(actual.d_table, expected.d_table, 1e-13));
      EXPECT_TRUE(close(actual.d_weights, expected.d_weights, 1e-13));
    }
  }
}

TEST_P(Lookup, WithoutOffsetsEachIdIsABag) {
  Random random(5);
  ThreadExecutor threads(3);
  for (const Index cols : {1, 8, 33, 515}) {
    for (const Pooling pooling : {Pooling::sum, Pooling::mean}) {
      const Keys ids = random_keys(random, random.between(0, 300), -1, 6);
      Keys offsets(ids.size() + 1);
      std::iota(offsets.begin(), offsets.end(), 0);
      const auto table = random.matrix<double>(7, cols), d_out = random.matrix<double>(std::ssize(ids), cols);
      const auto weights = random.matrix<double>(pooling == Pooling::sum ? 1 : 0, std::ssize(ids));
      const auto actual = pool(table, ids, {}, pooling, weights, d_out, context(&threads));
      const auto expected = plain_pool(table, ids, offsets, pooling, weights, d_out);
      EXPECT_TRUE(close(actual.out, expected.out, 1e-13));
      EXPECT_TRUE(close(actual.d_table, expected.d_table, 1e-13));
      EXPECT_TRUE(close(actual.d_weights, expected.d_weights, 1e-13));
    }
  }
}

TEST_P(Lookup, ThreadsGiveTheSameBits) {
  Random random(2);
  const Keys offsets = random_offsets(random, 600, 20), ids = random_keys(random, offsets.back(), -1, 99);
  const auto table = random.matrix(100, 75), d_out = random.matrix(600, 75), weights = random.matrix(1, offsets.back());
  ThreadExecutor threads(3);
  const auto serial = pool(table, ids, offsets, Pooling::sum, weights, d_out, context());
  const auto shared = pool(table, ids, offsets, Pooling::sum, weights, d_out, context(&threads));
  EXPECT_TRUE(same_bits(shared.out, serial.out));
  EXPECT_TRUE(same_bits(shared.d_table, serial.d_table));
  EXPECT_TRUE(same_bits(shared.d_weights, serial.d_weights));
  EXPECT_EQ(threads.runs(), 3);
}

TEST_P(Lookup, GatherWidensRowsAndItsBackwardAccumulates) {
  Random random(3);
  const auto table = random.matrix<Eigen::bfloat16>(5, 19);
  const std::vector ids{4, -1, 0, 4};
  Matrix<float> out = nans(4, 21), expected = Matrix<float>::Zero(4, 19);
  gather(table, ids, out.middleCols(1, 19), context());
  expected.row(0) = expected.row(3) = converted<float>(table).row(4);
  expected.row(2) = converted<float>(table).row(0);
  EXPECT_TRUE(same_bits(out.middleCols(1, 19), expected));
  EXPECT_EQ(out.array().isNaN().count(), 8);

  SparseGradient<float> d_table(19);
  for (int call = 0; call < 2; ++call) gather_backward(table, ids, expected, d_table, context());
  EXPECT_EQ(d_table.size(), 2);
  EXPECT_EQ(to_dense(d_table, 5).row(4), 4 * expected.row(0));
  EXPECT_EQ(to_dense(d_table, 5).row(0), 2 * expected.row(2));
}

TEST_P(Lookup, ASixteenBitSumIsRoundedOnce) {
  const Matrix<Eigen::bfloat16> table = converted<Eigen::bfloat16>(column_of({256.F, 1.F}));
  Matrix<Eigen::bfloat16> out(1, 1);
  pooled_lookup(table, Keys{0, 1, 1}, std::vector{0, 3}, out, {}, context());
  EXPECT_EQ(static_cast<float>(out(0, 0)), 258);
}

TEST(PooledLookup, BackwardHoldsARowForEachDistinctIdOnly) {
  Random random(4);
  const Keys ids = random_keys(random, 4000, 0, 9), offsets{0, 4000};
  const auto table = random.matrix(10, 256), d_out = random.matrix(1, 256);
  SparseGradient<float> d_table(256);
  const auto backward = [&] {
    d_table.clear();
    pooled_lookup_backward(table, ids, offsets, d_out, d_table);
  };
  const std::int64_t before = allocated_bytes();
  EXPECT_EQ(allocations_when_warm(backward), 0);
  EXPECT_LT(allocated_bytes() - before, 4000 * 256 * 4 / 10);
  EXPECT_TRUE(close(Matrix<float>(d_table.values().eigen().colwise().sum() / 4000), d_out, 1e-4)) << "after clear";
}

TEST(PooledLookup, BadInputIsRefusedWithNothingWritten) {
  Matrix<float> table = Matrix<float>::Ones(3, 2), out = Matrix<float>::Zero(2, 2);
  const Keys ids{0, 1}, offsets{0, 1, 2};
  std::vector<float> weights(2);
  SparseGradient<float> d_table(2), narrow(1);
  EXPECT_REFUSED("gather: ids[1] is 3", gather(table, Keys{0, 3}, out));
  EXPECT_REFUSED("out overlaps table", gather(table, ids, table.topRows(2)));
  EXPECT_REFUSED("out is 2 x 2, but must be 1 x 2", pooled_lookup(table, ids, Keys{0, 2}, out));
  EXPECT_REFUSED("offsets is empty", pooled_lookup(table, ids, Keys{}, out));
  EXPECT_REFUSED("out is 2 x 2, but must be 1 x 2", pooled_lookup(table, Keys{0}, {}, out));
  EXPECT_REFUSED("offsets[0] is 1", pooled_lookup(table, ids, Keys{1, 1, 2}, out));
  EXPECT_REFUSED("offsets[2] is 2", pooled_lookup(table, ids, Keys{0, 3, 2}, out));
  EXPECT_REFUSED("the last of offsets is 1", pooled_lookup(table, ids, Keys{0, 1, 1}, out));
  EXPECT_REFUSED("pooling is mean", pooled_lookup(table, ids, offsets, out, {Pooling::mean, weights}));
  EXPECT_REFUSED("weights is absent",
                 pooled_lookup_backward(table, ids, offsets, out, d_table, {.d_weights = weights}));
  EXPECT_REFUSED("d_weights overlaps weights",
                 pooled_lookup_backward(table, ids, offsets, out, d_table, {Pooling::sum, weights, weights}));
  EXPECT_REFUSED("ids[1] is 3", gather_backward(table, Keys{0, 3}, out, d_table));
  EXPECT_REFUSED("d_table has 1 columns", gather_backward(table, ids, out, narrow));
  EXPECT_TRUE(out.isZero(0));
  EXPECT_TRUE(d_table.empty());
}

}  // namespace
}  // namespace trainkern::test
