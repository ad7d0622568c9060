#include <numeric>
#include <tuple>

#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/hash_tables.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(HashEmbeddingOnIsa);

template <class T>
Matrix<Compute<T>> look_up_or_insert(HashEmbedding<T>& table, const Keys& keys, const Context& context = {}) {
  auto out = nans<Compute<T>>(std::ssize(keys), table.cols());
  table.lookup_or_insert(keys, out, context);
  return out;
}

void expect_same_rows(const HashEmbedding<double>& table, const PlainAdam& plain) {
  Keys keys;
  for (const auto& entry : plain.rows) keys.push_back(entry.first);
  ASSERT_EQ(sorted_keys(table), keys);
  ASSERT_EQ(table.size(), std::ssize(keys));
  Matrix<double> expected(table.size(), 3 * table.cols() + 2);
  for (Index i = 0; const auto& [key, row] : plain.rows) {
    expected.row(i++) << row.weights, row.momentum, row.velocity, static_cast<double>(row.count),
        static_cast<double>(row.last_touched);
  }
  EXPECT_TRUE(close(state_of(table, keys), expected, 1e-14));
}

Index evict_plainly(PlainAdam& plain, Index rows) {
  Index evicted = 0;
  for (; std::ssize(plain.rows) > rows; ++evicted) {
    plain.rows.erase(std::min_element(plain.rows.begin(), plain.rows.end(), [](const auto& a, const auto& b) {
      return a.second.last_touched < b.second.last_touched;
    }));
  }
  return evicted;
}

TEST_P(HashEmbeddingOnIsa, FollowsAPlainMapThroughInsertsStepsAndEvictions) {
  Random random(1);
  HashEmbedding<double> table(5, {.seed = 9, .learning_rate = 0.1, .weight_decay = 0.1});
  PlainAdam plain{{.learning_rate = 0.1, .weight_decay = 0.1, .bias_correction = BiasCorrection::per_row}};
  for (int round = 0; round < 300 && !HasFailure(); ++round) {
    Keys keys = random_keys(random, random.between(0, 60), -150, 150);
    for (std::int64_t& key : keys) key *= key % 2 == 0 ? std::int64_t{1} << 32 : 1;
    const Index action = random.between(0, 9);
    if (action < 4) {
      const auto rows = look_up_or_insert(table, keys, context());
      for (Index i = 0; const std::int64_t key : keys) {
        plain.insert(key, rows.row(i));
        EXPECT_TRUE(rows.row(i++).isApprox(plain.rows.at(key).weights));
      }
    } else if (action < 7) {
      const auto grads = random.matrix<double>(std::ssize(keys), 5);
      table.step(keys, grads, context());
      plain.step(keys, converted<double>(grads));
    } else if (action == 7) {
      for (const std::int64_t key : keys) EXPECT_EQ(table.erase(key), plain.rows.erase(key) == 1);
    } else if (action == 8) {
      const std::int64_t step = plain.steps - random.between(0, 8);
      const auto stale = [&](const auto& entry) { return entry.second.last_touched < step; };
      EXPECT_EQ(table.evict_before(step), static_cast<Index>(std::erase_if(plain.rows, stale)));
    } else {
      const Index rows = random.between(0, 200);
      EXPECT_EQ(table.evict_to(rows), evict_plainly(plain, rows));
    }
    expect_same_rows(table, plain);
  }
}

TEST_P(HashEmbeddingOnIsa, ArrivalOrderAndThreadsChangeNoBit) {
  Random random(2);
  const Keys keys = random_keys(random, 6000, -4000, 4000);
  const auto grads = random.matrix(6000, 11);
  HashEmbedding<Eigen::bfloat16> table(11, {.seed = 3}), other(11, {.seed = 3});
  ThreadExecutor threads(3);
  look_up_or_insert(table, keys, context());
  look_up_or_insert(other, Keys(keys.rbegin(), keys.rend()), context(&threads));
  SparseGradient<float> merged(11);
  merged.accumulate_keys(keys, grads);
  table.step(keys, grads, context());
  other.step(merged, context(&threads));
  EXPECT_TRUE(same_tables(other, table));
  Matrix<float> found = nans(6000, 11);
  std::as_const(other).lookup(keys, found, context(&threads));
  EXPECT_TRUE(same_bits(found, look_up_or_insert(table, keys, context())));
  EXPECT_GE(threads.runs(), 4);
}

TEST(HashEmbedding, EveryValueIsAKey) {
  HashEmbedding<float> table(1);
  const Keys keys{-1, -2, 0, INT64_MIN, INT64_MAX};
  look_up_or_insert(table, keys);
  table.step(std::vector<std::uint64_t>(keys.begin(), keys.end()), column_of({1.F, 1.F, 1.F, 1.F, 1.F}));
  EXPECT_EQ(table.size(), 5);
  for (const std::int64_t key : keys) EXPECT_EQ(table.row_count(table.find(key)), 1);
}

TEST(HashEmbedding, KeysThatShareTheirStoredHashBitsStayApart) {
  // Two keys with one home in a small index and the same 24 bits in their slots.
  std::map<std::uint64_t, std::int64_t> seen;
  Keys pair;
  for (std::int64_t key = 0; pair.empty(); ++key) {
    const auto [entry, added] = seen.emplace(detail::hash_key(key) & 0xFFFFFF0000000007, key);
    if (!added) pair = {entry->second, key};
  }
  HashEmbedding<float> table(1);
  table.find_or_insert(pair[0]);
  EXPECT_FALSE(table.contains(pair[1]));
  const auto rows = look_up_or_insert(table, pair);
  EXPECT_NE(rows(0, 0), rows(1, 0));
  EXPECT_TRUE(same_bits(look_up_or_insert(table, pair), rows));
}

TEST(HashEmbedding, AReadOnlyLookupGivesZerosAndInsertsNothing) {
  HashEmbedding<float> table(2);
  for (const Index size : {0, 1}) {
    Matrix<float> out = nans(1, 2);
    std::as_const(table).lookup(Keys{5}, out);
    EXPECT_TRUE(out.isZero(0));
    EXPECT_EQ(table.find(5), -1);
    EXPECT_EQ(table.size(), size);
    table.find_or_insert(6);
  }
}

TEST(HashEmbedding, NewWeightsAreUniformAndFollowTheSeed) {
  HashEmbedding<float> table(4001, {.seed = 1, .initial_range = 2}), other(4001, {.seed = 2, .initial_range = 2});
  const auto rows = look_up_or_insert(table, {7, 8});
  EXPECT_LE(rows.cwiseAbs().maxCoeff(), 2);
  EXPECT_NEAR(rows.mean(), 0, 0.06);
  EXPECT_NEAR(rows.squaredNorm() / 8002, 4. / 3, 0.06);
  EXPECT_NE(rows.row(0), rows.row(1));
  EXPECT_NE(look_up_or_insert(other, {7, 8}), rows);
}

TEST(HashEmbedding, AReusedRowStartsFreshAndGetsNoOldGradient) {
  HashEmbedding<float> table(1), fresh(1);
  const Index row = table.find_or_insert(1);
  table.step(Keys{1}, column_of({1.F}));
  EXPECT_EQ(table.evict_before(2), 1);
  EXPECT_REFUSED("no key has that row", table.weights(row));
  EXPECT_EQ(table.find_or_insert(2), row);
  table.step(Keys{1}, column_of({1.F}));
  fresh.set_step_count(1);
  fresh.find_or_insert(2);
  EXPECT_TRUE(same_tables(table, fresh));
  EXPECT_TRUE(state_of(table, {2}).middleCols(1, 3).isZero(0));
}

TEST(HashEmbedding, GrowthMovesNoRowAndKeepsTheOverheadSmall) {
  HashEmbedding<float> table(4);
  const float* const first = table.weights(table.find_or_insert(0)).data();
  for (std::int64_t key = 1; key < 100000; ++key) {
    const Index before = table.bytes();
    ASSERT_EQ(table.find_or_insert(key << 32), key);
    ASSERT_TRUE(key < 10000 || table.bytes() < before * 3 / 2);
  }
  EXPECT_EQ(table.weights(table.find(0)).data(), first);
  EXPECT_LT(table.bytes(), table.size() * (3 * 16 + 24) * 5 / 4 + table.size() * 22);
}

TEST(HashEmbedding, ATableThatCannotGrowStaysAsItWas) {
  HashEmbedding<float> capped(1, {.max_rows = 3});
  look_up_or_insert(capped, {1, 2, 2, 1});
  EXPECT_REFUSED("has 2 keys and needs 2 more, but max_rows is 3", look_up_or_insert(capped, {1, 3, 4, 4}));
  EXPECT_EQ(sorted_keys(capped), (Keys{1, 2}));
  look_up_or_insert(capped, {3, 3, 1});
  EXPECT_REFUSED("max_rows is 3", capped.find_or_insert(4));
  EXPECT_REFUSED("max_rows is 2", capped.set_options({.max_rows = 2}));

  HashEmbedding<float> table(1 << 16), huge(Index{1} << 56);
  const Index row = table.find_or_insert(1);
  EXPECT_REFUSED("cannot allocate", table.reserve(Index{1} << 39));
  EXPECT_REFUSED("cannot index", table.reserve(INT64_MAX));
  EXPECT_REFUSED("overflows", huge.reserve(1000));
  EXPECT_REFUSED("cannot allocate", huge.find_or_insert(1));
  EXPECT_REFUSED("overflows", HashEmbedding<float>(INT64_MAX));
  EXPECT_EQ(huge.size(), 0);
  EXPECT_EQ(table.find(1), row);
  EXPECT_EQ(table.find_or_insert(2), row + 1);
}

TEST(HashEmbedding, RowsExportedInPiecesResumeToTheBit) {
  Random random(3);
  const Keys keys = random_keys(random, 80, -40, 40);
  const auto grads = random.matrix(80, 3);
  HashEmbedding<Eigen::bfloat16> table(3), copy(3);
  look_up_or_insert(table, keys);
  table.step(keys, grads);
  table.erase(keys[0]);
  copy.find_or_insert(keys[1]);
  for (Index first = 0; first < table.row_limit(); first += 7) copy.import_rows(table.export_rows(first, 7));
  copy.set_step_count(table.step_count());
  for (auto* each : {&table, &copy}) each->step(keys, grads);
  EXPECT_TRUE(same_tables(copy, table));
}

TEST(HashEmbedding, ImportTakesBareWeightsAndRefusesBadRows) {
  HashEmbedding<float> table(1);
  table.import_rows({.keys = {4}, .weights = {0.5}});
  EXPECT_REFUSED("the key 5 comes twice", table.import_rows({.keys = {5, 4, 5}, .weights = {1, 2, 3}}));
  EXPECT_REFUSED("weights has 1 elements", table.import_rows({.keys = {4, 5}, .weights = {1}}));
  EXPECT_REFUSED("velocity has 2", table.import_rows({.keys = {4}, .weights = {1}, .velocity = {1, 1}}));
  EXPECT_REFUSED("a count is -1", table.import_rows({.keys = {4}, .weights = {1}, .counts = {-1}}));
  EXPECT_EQ(table.size(), 1);
  EXPECT_EQ(state_of(table, {4}), column_of({0.5, 0., 0., 0., 0.}).transpose());
}

TEST(HashEmbedding, BadShapesAndOptionsAreRefused) {
  HashEmbedding<float> table(2);
  Matrix<float> narrow(1, 1);
  EXPECT_REFUSED("out is 1 x 1, but must be 1 x 2", table.lookup_or_insert(Keys{1}, narrow));
  EXPECT_REFUSED("grads is 1 x 1, but must be 1 x 2", table.step(Keys{1}, narrow));
  EXPECT_REFUSED("initial_range is -1", HashEmbedding<float>(1, {.initial_range = -1}));
  EXPECT_REFUSED("beta1 is 1", HashEmbedding<float>(1, {.beta1 = 1}));
  EXPECT_REFUSED("learning_rate is 11", table.set_learning_rate(11));
  EXPECT_EQ(std::tuple(table.size(), table.step_count()), std::tuple(0, 0));
}

TEST(HashEmbedding, AMovedTableKeepsItsRows) {
  HashEmbedding<float> table(2);
  const auto rows = look_up_or_insert(table, {1, 2});
  HashEmbedding<float> moved = std::move(table);
  EXPECT_EQ(moved.size(), 2);
  EXPECT_TRUE(same_bits(look_up_or_insert(moved, {1, 2}), rows));
}

TEST(HashEmbedding, KnownKeysAllocateNothing) {
  Random random(4);
  HashEmbedding<float> table(8);
  const Keys keys = random_keys(random, 500, 0, 1000);
  Matrix<float> rows(500, 8);
  const auto step = [&] {
    table.lookup_or_insert(keys, rows);
    table.lookup(keys, rows);
    table.step(keys, rows);
  };
  EXPECT_EQ(allocations_when_warm(step), 0);
}

}  // namespace
}  // namespace trainkern::test
