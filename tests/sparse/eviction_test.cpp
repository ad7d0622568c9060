#include <map>
#include <numeric>
#include <set>

#include "support/all_or_nothing.hpp"
#include "support/errors.hpp"
#include "support/hash_tables.hpp"

namespace trainkern::test {
namespace {

void insert_keys(HashEmbedding<float>& table, const Keys& keys) {
  Matrix<float> rows(std::ssize(keys), table.cols());
  table.lookup_or_insert(keys, rows);
}

void train_keys(HashEmbedding<float>& table, const Keys& keys, int steps = 1) {
  insert_keys(table, keys);
  const Matrix<float> grads = Matrix<float>::Ones(std::ssize(keys), table.cols());
  for (int step = 0; step < steps; ++step) table.step(keys, grads);
}

std::int64_t idle_steps(const HashEmbedding<float>& table, std::int64_t key) {
  return table.step_count() - table.last_touched(table.find(key));
}

/// Key i is touched at the step i / per_step, and the rows are in no order.
detail::HashRecords records_of_a_stream(Index keys, Index per_step) {
  detail::HashRecords records(sizeof(detail::RecordHead));
  records.reserve(keys);
  for (Index i = 0; i < keys; ++i) {
    const Index key = i * 7919 % keys;
    records.insert(key, key / per_step);
  }
  return records;
}

TEST(Eviction, ReadsAsMuchInALargeTableAsInASmallOne) {
  for (const Index keys : {2'000, 200'000}) {
    for (const Index per_step : {Index{10}, keys}) {
      detail::HashRecords records = records_of_a_stream(keys, per_step);
      detail::Eviction<> oldest(records);
      oldest.erase_oldest(100);
      EXPECT_LE(oldest.groups_read(), 100);
      EXPECT_EQ(records.find(99), -1);
      EXPECT_NE(records.find(100), -1);

      detail::Eviction<> idle(records);
      idle.erase_before(per_step == 10 ? 20 : 0);
      EXPECT_EQ(records.size(), keys - (per_step == 10 ? 200 : 100));
      EXPECT_LE(idle.groups_read(), keys - 100 - records.size());
    }
  }
}

TEST(Eviction, ReadsAKeyThatWasTouchedMeanwhileOnlyOnce) {
  detail::HashRecords records = records_of_a_stream(100'000, 10);
  for (std::int64_t key = 0; key < 500; ++key) records.at(records.find(key))->last_touched = 20'000;  // as a step does
  detail::Eviction<> first(records), second(records);
  first.erase_oldest(100);
  second.erase_oldest(100);
  EXPECT_LE(first.groups_read(), 650);
  EXPECT_LE(second.groups_read(), 100);
  EXPECT_NE(records.find(499), -1);
  EXPECT_EQ(records.find(699), -1);
}

/// The last step of each key, with evictions as their comments read.
struct PlainAges : std::map<std::int64_t, std::int64_t> {
  void evict_to(Index rows, const std::set<std::int64_t>& spared = {}) {
    std::set<std::pair<std::int64_t, std::int64_t>> order;
    for (const auto& [key, step] : *this) {
      if (!spared.contains(key)) order.emplace(step, key);
    }
    for (auto oldest = order.begin(); std::ssize(*this) > rows; ++oldest) erase(oldest->second);
  }
};

TEST(Eviction, FollowsAPlainMapWhicheverWayAgesChange) {
  constexpr Index max_rows = 700;
  Random random(1);
  HashEmbedding<float> table(1, {.max_rows = max_rows, .evict_when_full = true});
  PlainAges plain;
  for (int round = 0; round < 400; ++round) {
    const Keys keys = random_keys(random, random.between(0, 150), -1000, 1000);
    const std::set<std::int64_t> distinct(keys.begin(), keys.end());
    const Index action = random.between(0, 11);
    if (action < 4) {
      insert_keys(table, keys);
      for (const std::int64_t key : keys) plain[key] = table.step_count();
      plain.evict_to(max_rows, distinct);
    } else if (action < 7) {
      table.step(keys, Matrix<float>::Ones(std::ssize(keys), 1).eval());
      for (const std::int64_t key : keys) {
        if (plain.contains(key)) plain[key] = table.step_count();
      }
    } else if (action == 7) {
      HashRows<float> rows{.keys = Keys(distinct.begin(), distinct.end()),
                           .weights = std::vector<float>(distinct.size())};
      rows.last_touched = random_keys(random, std::ssize(distinct), -5, 60);
      table.import_rows(rows);
      for (std::size_t i = 0; i < distinct.size(); ++i) plain[rows.keys[i]] = rows.last_touched[i];
      plain.evict_to(max_rows, distinct);
    } else if (action == 8) {
      table.set_step_count(random.between(0, 50));
    } else if (action == 9) {
      const std::int64_t step = random.between(-5, 10);
      std::erase_if(plain, [&](const auto& entry) { return entry.second < step; });
      table.evict_before(step);
    } else if (action == 10) {
      const Index rows = random.chance(0.5) ? random.between(400, max_rows) : table.size() * 19 / 20;
      plain.evict_to(rows);
      table.evict_to(rows);
    } else {
      table.find_or_insert(5000 + round);
      plain[5000 + round] = table.step_count();
      plain.evict_to(max_rows, {5000 + round});
    }
    ASSERT_EQ(table.size(), std::ssize(plain)) << round;
    for (const auto& [key, step] : plain) {
      ASSERT_TRUE(table.contains(key)) << round;
      ASSERT_EQ(table.last_touched(table.find(key)), step) << round;
    }
  }
}

TEST(Eviction, AFullTableNeverErasesTheKeysInHand) {
  HashEmbedding<float> table(2, {.max_rows = 4, .evict_when_full = true}), unlimited(2);
  for (auto* each : {&table, &unlimited}) {
    train_keys(*each, {1, 2});
    train_keys(*each, {3, 4});
    train_keys(*each, {5, 1, 1, 6, 2});
  }
  EXPECT_EQ(sorted_keys(table), (Keys{1, 2, 5, 6}));
  EXPECT_TRUE(same_bits(state_of(table, {1, 2, 5, 6}), state_of(unlimited, {1, 2, 5, 6})));

  insert_keys(table, {1, 7, 8});  // all have one age, and 1 is the smallest
  EXPECT_EQ(sorted_keys(table), (Keys{1, 6, 7, 8}));
  EXPECT_REFUSED("needs 5 rows at once, but max_rows is 4", insert_keys(table, {1, 1, 6, 9, 10, 11}));
  EXPECT_EQ(sorted_keys(table), (Keys{1, 6, 7, 8}));
}

TEST(Eviction, KeysOfAnEarlierLookupInTheSameStepAreNotTheOldest) {
  HashEmbedding<float> table(1, {.max_rows = 3, .evict_when_full = true});
  for (const std::int64_t key : {1, 2, 3}) train_keys(table, {key});
  insert_keys(table, {1});
  insert_keys(table, {4});
  EXPECT_EQ(sorted_keys(table), (Keys{1, 3, 4}));
}

TEST(Eviction, TheLastStepAndTheLargestKeyAreLikeAnyOther) {
  HashEmbedding<float> table(1, {.max_rows = 1, .evict_when_full = true});
  table.import_rows({.keys = {INT64_MAX}, .weights = {1}, .last_touched = {INT64_MAX}});
  insert_keys(table, {3});
  EXPECT_EQ(sorted_keys(table), Keys{3});
}

TEST(Eviction, AStreamRunsInBoundedMemoryAndKeepsItsFrequentKeys) {
  HashEmbedding<float> table(1, {.max_rows = 1000, .evict_when_full = true});
  Keys keys(100);
  const auto train_batch = [&](std::int64_t batch) {
    std::iota(keys.begin(), keys.end(), 100 * batch);
    for (std::size_t i = 0; i < 10; ++i) keys[i] = -1 - batch % 5 * 10 - static_cast<std::int64_t>(i);
    train_keys(table, keys);
  };
  for (std::int64_t batch = 0; batch < 20; ++batch) train_batch(batch);
  const Index bytes = table.bytes();
  for (std::int64_t batch = 20; batch < 200; ++batch) train_batch(batch);
  EXPECT_EQ(table.bytes(), bytes);
  for (std::int64_t key = -50; key < 0; ++key) EXPECT_EQ(table.row_count(table.find(key)), 40);
  EXPECT_EQ(allocations_when_warm([&, batch = 200]() mutable {
              std::iota(keys.begin(), keys.end(), 100 * batch++);
              float rows[100];
              table.lookup_or_insert(keys, MatrixView<float>(rows, 100, 1));
            }),
            0);
}

TEST(Eviction, MakingRoomIsAllOrNothing) {
  struct NearlyFull {
    NearlyFull() { train_keys(table, {1, 2, 3}); }
    [[nodiscard]] Matrix<double> state() const { return state_of(table, {1, 2, 3, 100}); }
    HashEmbedding<float> table{1, {.max_rows = 101, .evict_when_full = true}};
  };
  Keys keys(100);
  std::iota(keys.begin(), keys.end(), 3);
  Matrix<float> rows(100, 1);
  EXPECT_TRUE(all_or_nothing<NearlyFull>([&](NearlyFull& full) { full.table.lookup_or_insert(keys, rows); }));
}

TEST(ImportedRows, KeepTheirAgesInAYoungerTableAndInAnOlderOne) {
  HashEmbedding<float> source(1);
  train_keys(source, {1}, 480);
  train_keys(source, {2, 3}, 20);
  for (const int earlier_steps : {0, 7, 1000}) {
    HashEmbedding<float> table(1);
    train_keys(table, {}, earlier_steps);
    table.import_rows(source.export_rows());
    EXPECT_EQ(table.step_count(), earlier_steps);
    EXPECT_EQ(idle_steps(table, 1), 20);
    EXPECT_EQ(idle_steps(table, 2), 0);
    train_keys(table, {7, 8, 9}, 100);
    EXPECT_EQ(table.evict_before(table.step_count() - 110), 1);
    table.evict_to(3);
    EXPECT_EQ(sorted_keys(table), (Keys{7, 8, 9}));
  }
}

TEST(ImportedRows, GoOnWhereTheyStoodIfTheStepCountComesBeforeOrAfterThem) {
  HashEmbedding<float> source(1), before(1), after(1);
  train_keys(source, {1}, 5);
  train_keys(source, {2}, 3);
  before.set_step_count(8);
  for (auto* table : {&before, &after}) {
    for (const Index row : {0, 1}) table->import_rows(source.export_rows(row, 1));
  }
  after.set_step_count(8);
  EXPECT_TRUE(same_tables(before, source));
  EXPECT_TRUE(same_tables(after, source));
  after.set_step_count(20);
  EXPECT_EQ(idle_steps(after, 2), 12);
  EXPECT_REFUSED("step_count is -1", after.import_rows({.keys = {4}, .weights = {1}, .step_count = -1}));
}

}  // namespace
}  // namespace trainkern::test
