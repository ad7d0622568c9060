#include <limits>
#include <map>
#include <numeric>

#include "support/errors.hpp"
#include "support/hash_tables.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {
namespace {

Matrix<float> see(HashEmbedding<float>& table, const Keys& keys) {
  Matrix<float> out = nans(std::ssize(keys), table.cols());
  table.lookup_or_insert(keys, out);
  return out;
}

TEST(Admission, AKeyGetsItsRowAtItsNthOccurrenceWithinOrAcrossBatches) {
  Random random(1);
  for (const std::int64_t threshold : {2, 3, 4, 5, 17, 300}) {
    HashEmbedding<float> table(1, {.admit_after = threshold, .admission_bytes = 1 << 18});
    std::map<std::int64_t, std::int64_t> seen;
    for (int batch = 0; batch < 20; ++batch) {
      const Keys keys = random_keys(random, 3 * threshold, -20, 20);
      const Matrix<float> out = see(table, keys);
      for (const std::int64_t key : keys) ++seen[key];
      for (const auto& [key, count] : seen) ASSERT_EQ(table.contains(key), count >= threshold);
      for (Index i = 0; i < out.rows(); ++i) ASSERT_EQ(out(i) != 0, table.contains(keys.begin()[i]));
    }
    EXPECT_GT(table.size(), 0);
  }
}

TEST(Admission, AtThreeBytesAKeyFewSinglesSlipInAndNoRepeatIsLeftOut) {
  HashEmbedding<float> table(1, {.admit_after = 2, .admission_bytes = 64'000});
  Keys keys(1000);
  const auto see_all = [&] {
    for (std::int64_t first = 0; first < 20'000; first += 1000) {
      std::iota(keys.begin(), keys.end(), first);
      see(table, keys);
    }
  };
  see_all();
  EXPECT_LT(table.size(), 40);
  see_all();
  EXPECT_EQ(table.size(), 20'000);
}

TEST(Admission, InAnEndlessStreamUnderTwoPercentOfRareKeysGetInAndAllFrequentOnesDo) {
  for (const std::int64_t threshold : {2, 3, 5, 20}) {
    // Each stretch has as many keys for a byte as 16 million have by default.
    constexpr Index bytes = 8192, stretch = 4000, batch = 100;
    HashEmbedding<float> table(1, {.admit_after = threshold, .admission_bytes = bytes});
    const auto frequent_key = [](std::int64_t number) { return -1 - number; };
    Index rare_keys_in = 0;
    for (std::int64_t first = 0; first < 12 * stretch; first += batch) {
      Keys keys;
      for (Index i = 0; i < batch; ++i) keys.insert(keys.end(), static_cast<std::size_t>(threshold / 2), first + i);
      // Each of these comes in just enough batches in a row.
      const std::int64_t number = first / batch;
      for (std::int64_t age = 0; age < 2; ++age)
        keys.insert(keys.end(), static_cast<std::size_t>((threshold + age) / 2), frequent_key(number + 1 - age));
      see(table, keys);
      ASSERT_TRUE(number == 0 || table.contains(frequent_key(number))) << threshold << ", " << number;
      for (Index i = 0; i < batch; ++i) rare_keys_in += table.contains(first + i) ? 1 : 0;
      if ((first + batch) % stretch > 0) continue;
      EXPECT_LT(std::exchange(rare_keys_in, 0), stretch / 50) << threshold << ", " << first;
    }
  }
}

TEST(Admission, ABatchWithMoreKeysThanTheCountsHoldLeavesThemUsable) {
  HashEmbedding<float> table(1, {.admit_after = 2, .admission_bytes = 1024});
  Keys keys(10'000);
  for (std::int64_t first = 0; first < 40'000; first += 10'000) {
    std::iota(keys.begin(), keys.end(), first);
    see(table, keys);
  }
  EXPECT_LT(table.size(), 600);
}

TEST(Admission, ALowerThresholdDoesNotLetEveryKeyIn) {
  HashEmbedding<float> table(1, {.admit_after = 16, .admission_bytes = 1024});
  Keys keys(1000);
  for (std::int64_t first = 0; first < 20'000; first += 1000) {
    std::iota(keys.begin(), keys.end(), first);
    see(table, keys);
  }
  table.set_options({.admit_after = 5, .admission_bytes = 1024});
  std::iota(keys.begin(), keys.end(), -1000);
  see(table, keys);
  EXPECT_LT(table.size(), 20);
}

TEST(Admission, OnlyInsertingLookupsThatSucceedCount) {
  HashEmbedding<float> table(1, {.max_rows = 1, .admit_after = 2, .admission_bytes = 4096});
  Matrix<float> out(1, 1);
  table.lookup(Keys{1}, out);
  EXPECT_REFUSED("max_rows is 1", see(table, {1, 2, 2, 3, 3}));
  see(table, {1});
  table.forget_sightings();
  see(table, {1});
  EXPECT_EQ(table.size(), 0);
  table.find_or_insert(5);
  EXPECT_EQ(table.size(), 1);
  EXPECT_REFUSED("admit_after is 0", HashEmbedding<float>(1, {.admit_after = 0}));
  EXPECT_REFUSED("admission_bytes is 8", HashEmbedding<float>(1, {.admission_bytes = 8}));
}

TEST(PaddingKey, ReadsAsZerosAndGetsNeitherRowNorGradient) {
  HashEmbeddingLayer<float> layer(1, {.padding_key = 0});
  const Matrix<float> grads = column_of({std::numeric_limits<float>::quiet_NaN(), 4.0F});
  Matrix<float> out = nans(2, 1);
  layer.forward(Keys{0, -1}, out);
  layer.backward(Keys{0, -1}, grads);
  Adam(layer).step();
  HashEmbedding<float>(1, {.padding_key = 0}).step(Keys{0, -1}, grads);
  EXPECT_EQ(out(0), 0);
  EXPECT_EQ(sorted_keys(layer.table()), Keys{-1});
  EXPECT_EQ(layer.gradient().norm(), 4);
  EXPECT_REFUSED("the padding key", layer.table().find_or_insert(0));
  EXPECT_REFUSED("the padding key", layer.table().import_rows({.keys = {0}, .weights = {1}}));
  EXPECT_REFUSED("the padding key has a row", layer.table().set_options({.padding_key = -1}));
}

}  // namespace
}  // namespace trainkern::test
