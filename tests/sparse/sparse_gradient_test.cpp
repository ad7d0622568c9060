#include "trainkern/core/sparse_gradient.hpp"

#include <numeric>

#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/matrices.hpp"
#include "support/plain_adam.hpp"

namespace trainkern::test {
namespace {

TEST(SparseGradient, TheNormIsThatOfTheMergedRows) {
  SparseGradient<float> gradient(1);
  const auto grads = column_of({3.F, 4.F});
  gradient.accumulate(Keys{7, 7}, grads);
  EXPECT_EQ(gradient.norm(), 7);
  gradient.scale(0.5);
  EXPECT_EQ(gradient.squared_norm(), 12.25);
}

TEST(SparseGradient, MinusOneIsNoRowButIsAKey) {
  SparseGradient<float> rows(1), keys(1);
  const auto grads = column_of({3.F, 4.F});
  rows.accumulate(std::vector{-1, 2}, grads);
  keys.accumulate_keys(Keys{-1, 2}, grads);
  EXPECT_EQ(rows.norm(), 4);
  EXPECT_EQ(keys.norm(), 5);
}

TEST(SparseGradient, AccumulatingAndMergingGiveTheDenseSum) {
  Random random(1);
  SparseGradient<double> total(7), part(7);
  Matrix<double> dense = Matrix<double>::Zero(300, 7);
  for (int round = 0; round < 20; ++round) {
    const Keys ids = random_keys(random, random.between(0, 60), 0, 299);
    const auto grads = random.matrix<double>(std::ssize(ids), 7);
    for (Index i = 0; const std::int64_t id : ids) dense.row(id) += grads.row(i++);
    part.clear();
    part.accumulate(ids, grads);
    total.merge(part);
  }
  total.merge(total);
  Matrix<double> actual = Matrix<double>::Zero(300, 7);
  for (Index i = 0; i < total.size(); ++i) actual.row(total.ids()[i]) = total.values().row(i).eigen() / 2;
  EXPECT_TRUE(close(actual, dense, 1e-14));
  EXPECT_NEAR(total.norm(), 2 * dense.norm(), 1e-12);
}

TEST(SparseGradient, BadInputChangesNothing) {
  SparseGradient<float> gradient(1);
  const auto grads = column_of({3.F, 4.F});
  gradient.accumulate(Keys{1, 2}, grads);
  EXPECT_REFUSED("ids[1] is -2", gradient.accumulate(Keys{5, -2}, grads));
  EXPECT_REFUSED("grads is 2 x 1, but must be 1 x 1", gradient.accumulate(Keys{5}, grads));
  EXPECT_REFUSED("overlaps", gradient.accumulate(Keys{5, 6}, gradient.values()));
  EXPECT_REFUSED("must be 0 x 1", gradient.merge(SparseGradient<float>(2)));
  EXPECT_REFUSED("cols is -1", SparseGradient<float>(-1));
  EXPECT_EQ(gradient.size(), 2);
  EXPECT_EQ(gradient.norm(), 5);
}

TEST(SparseGradient, NothingMergesIntoOneThatAStepHasUsed) {
  SparseGradient<float> gradient(1), other(1);
  gradient.accumulate(Keys{1, 2}, column_of({3.F, 4.F}));
  other.merge(gradient);
  detail::SparseGradientAccess::set_used(gradient, true);
  EXPECT_REFUSED("a step has used this gradient", gradient.merge(other));
  EXPECT_REFUSED("a step has used this gradient", gradient.merge(gradient));
  EXPECT_EQ(gradient.norm(), 5);
}

TEST(SparseGradient, NewIdsOfAKnownShapeAllocateNothing) {
  Random random(2);
  SparseGradient<float> gradient(4);
  const auto grads = random.matrix(100, 4);
  Keys ids(100, 3);
  EXPECT_EQ(allocations_when_warm([&, call = 0]() mutable {
              if (++call == 3) std::iota(ids.begin(), ids.end(), 0);
              gradient.clear();
              gradient.accumulate(ids, grads);
            }),
            0);
}

/// Each batch has ids that are new, that are there already and that are skipped. One id has several runs of terms.
TEST(SparseGradient, ThreadsMergeAsOneDoes) {
  for (const Index cols : {1, 7, 130}) {
    Random random(1);
    std::vector<Keys> batches;
    for (const Index count : {4099, 20'001, 5000}) {
      Keys& ids = batches.emplace_back();
      for (Index i = 0; i < count; ++i) ids.push_back(random.chance(0.45) ? 5 : random.between(0, count / 2) * 64 - 1);
    }
    Matrix<float> grads = random.matrix(20'001, cols);
    grads.row(3).setConstant(-0.0F);
    const auto merged = [&](Executor* executor) {
      SparseGradient<float> gradient(cols);
      for (const Keys& ids : batches) gradient.accumulate(ids, grads.topRows(std::ssize(ids)), {.executor = executor});
      gradient.accumulate_keys(batches[0], grads.topRows(std::ssize(batches[0])));
      return gradient;
    };
    const SparseGradient<float> serial = merged(nullptr);
    for_several_thread_counts([&](Executor* executor) {
      const SparseGradient<float> shared = merged(executor);
      EXPECT_EQ(Keys(shared.ids().begin(), shared.ids().end()), Keys(serial.ids().begin(), serial.ids().end()));
      EXPECT_TRUE(same_bits(shared.values(), serial.values()));
    });
  }
}

}  // namespace
}  // namespace trainkern::test
