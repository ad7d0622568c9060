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

TEST(Admission, AKeyGetsItsRowAtItsNthSightingWithinOrAcrossBatches) {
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
