#include <map>

#include "bags.hpp"
#include "support/contexts.hpp"

namespace trainkern::test {
namespace {

TEST(IdChains, GiveEachIdItsPositionsInOrderHoweverCrowdedTheBuckets) {
  Random random(1);
  for (int trial = 0; trial < 100; ++trial) {
    const Index spread = random.pick<Index>({0, 3, 50, Index{1} << 60});
    const Keys ids = random_keys(random, random.between(0, 300), -spread, spread);
    std::vector<detail::Position> links(ids.size()), firsts(ids.size());
    std::vector<detail::Position> buckets(random.pick<std::size_t>({4, 64, 2048}));
    detail::IdChains chains(ids.data(), std::ssize(ids), links.data(), firsts.data());
    chains.link(buckets.data(), std::ssize(buckets));

    std::map<std::int64_t, Keys> expected, found;
    for (Index i = 0; i < std::ssize(ids); ++i) expected[ids.begin()[i]].push_back(i);
    for (Index group = 0; group < chains.groups(); ++group) {
      const detail::Position first = chains.first(group);
      EXPECT_TRUE(group == 0 || chains.first(group - 1) < first);
      EXPECT_FALSE(found.contains(ids[first]));
      for (auto i = first; i != detail::IdChains::end; i = chains.next(i)) found[ids[first]].push_back(i);
    }
    EXPECT_EQ(found, expected);
  }
}

TEST(Merging, ABatchThatOutgrowsTheCacheSumsInInputOrder) {
  Random random(2);
  const Index count = 2 * detail::IdChains::buckets_that_fit_cache() + 7;
  const Keys ids = random_keys(random, count, -1, 999);
  const auto grads = random.matrix(count, 1);
  Matrix<float> expected = Matrix<float>::Zero(1000, 1);
  for (Index i = 0; i < count; ++i) {
    if (ids.begin()[i] >= 0) expected(ids.begin()[i]) -= grads(i);
  }
  const auto expect_sums = [&](Executor* executor) {
    Matrix<float> table = Matrix<float>::Zero(1000, 1);
    LazyOptimizer<float, SgdOptions>(1000, 1, {.learning_rate = 1}).step(table, ids, grads, {.executor = executor});
    EXPECT_TRUE(same_bits(table, expected));
  };
  expect_sums(nullptr);
  for_several_thread_counts(expect_sums);
}

}  // namespace
}  // namespace trainkern::test
