#include <algorithm>
#include <cstring>
#include <limits>

#include "bags.hpp"
#include "support/all_or_nothing.hpp"
#include "support/contexts.hpp"
#include "support/errors.hpp"
#include "support/padded.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(ManyTables);

TEST_P(ManyTables, FollowThePlainTwinAtOddSizes) {
  Random random(1);
  for (int trial = 0; trial < 40; ++trial) {
    Shapes shapes;
    for (Index t = random.between(1, 4); t > 0; --t)
      shapes.push_back({.rows = random.between(1, 120), .cols = random.pick<Index>({1, 3, 16, 17, 64, 85, 127, 255})});
    const RowwiseAdagradOptions options{.learning_rate = 0.1, .epsilon = 0.01, .weight_decay = random.pick({0.0, 0.3})};
    AdagradBags tables(shapes, SeedGenerator(1), options);
    PlainBags plain{.tables = {}, .options = options};
    for (Index t = 0; t < tables.tables(); ++t) plain.tables.push_back(converted<double>(tables.table(t)));

    for (const Pooling pooling : {Pooling::max, Pooling::sum, Pooling::mean, Pooling::sum}) {
      const bool one_id_each = random.chance(0.5);
      const BagBatch batch(random, shapes, random.between(1, 90), one_id_each ? 1 : 5, one_id_each ? 1 : 0);
      VectorView<const std::int64_t> offsets = batch.offsets;
      if (one_id_each && random.chance(0.5)) offsets = {};
      PoolOptions<float> pool{.pooling = pooling, .padding_row = random.between(-1, 0)};
      if (pooling == Pooling::sum && random.chance(0.5)) pool.weights = batch.weights;
      Padded<float> out(batch.d_out.rows(), tables.cols()), d_out(batch.d_out);
      tables.lookup(batch.ids, offsets, out.view(), pool, context());
      tables.step(batch.ids, offsets, d_out.view(), pool, context());
      EXPECT_TRUE(close(out.values(), plain.look_up_and_step(batch, pool), 1e-5));
    }
    for (Index t = 0; t < tables.tables(); ++t) EXPECT_TRUE(close(tables.table(t), plain.tables.begin()[t], 1e-5));
  }
}

/// Beyond the cache, the whole lines of the wider rows go round it. Those rows start anywhere in a line.
TEST_P(ManyTables, ALargeLookupOfSingleIdsCopiesEachRow) {
  const Shapes shapes{{.rows = 50, .cols = 3}, {.rows = 90, .cols = 990}, {.rows = 7, .cols = 37}};
  const AdagradBags tables(shapes, SeedGenerator(1));
  const Index bags = 4 * detail::level2_bytes() / tables.cols() + 3;
  ASSERT_TRUE(detail::outruns_caches(2 * bags * tables.cols() * detail::size_of<float>));
  Random random(5);
  const Keys ids = random_keys(random, 3 * bags, -1, 6);
  Matrix<float> out = nans(bags, tables.cols() + 1), expected = out;
  ThreadExecutor threads(2);
  tables.lookup(ids, {}, out.rightCols(tables.cols()), {}, context(&threads));

  float* to = expected.data();
  for (Index bag = 0; bag < bags; ++bag) {
    ++to;
    for (Index t = 0; t < tables.tables(); ++t) {
      const Index id = ids.begin()[t * bags + bag], cols = tables.table(t).cols();
      to = id == -1 ? std::fill_n(to, cols, 0.F) : std::copy_n(tables.table(t).row(id).data(), cols, to);
    }
  }
  EXPECT_EQ(std::memcmp(out.data(), expected.data(), static_cast<std::size_t>(out.size()) * sizeof(float)), 0);
}

TEST_P(ManyTables, ThreadsChangeNoBit) {
  const Shapes shapes{{.rows = 3, .cols = 70}, {.rows = 5000, .cols = 130}, {.rows = 200, .cols = 5}};
  const auto train = [&](Executor* executor) {
    Random random(2);
    EmbeddingBags<Eigen::bfloat16, RowwiseAdagradOptions> tables(shapes, SeedGenerator(1));
    Matrix<float> out = nans(1000, tables.cols());
    for (const Pooling pooling : {Pooling::mean, Pooling::max}) {
      const BagBatch batch(random, shapes, 300, 6);
      tables.step(batch.ids, batch.offsets, converted<Eigen::bfloat16>(batch.d_out), {pooling}, context(executor));
      tables.lookup(batch.ids, batch.offsets, out.topRows(300), {pooling}, context(executor));
    }
    const BagBatch single(random, shapes, 700, 1, 1);
    tables.step(single.ids, {}, single.d_out, {}, context(executor));
    tables.lookup(single.ids, {}, out.bottomRows(700), {}, context(executor));
    return std::pair(std::move(tables), out);
  };
  const auto serial = train(nullptr);
  for_several_thread_counts([&](Executor* executor) {
    const auto shared = train(executor);
    EXPECT_TRUE(same_weights(shared.first, serial.first));
    EXPECT_TRUE(same_bits(shared.second, serial.second));
  });
}

TEST(EmbeddingBags, AdamHasTheBitsOfThePooledBackwardAndLazyAdam) {
  Random random(3);
  const Shapes shapes{{.rows = 30, .cols = 19}};
  const AdamOptions options{.learning_rate = 0.1, .bias_correction = BiasCorrection::per_row};
  EmbeddingBags<float> tables(shapes, SeedGenerator(1), options);
  Matrix<float> table = converted<float>(tables.table(0));
  LazyAdam<float> adam(30, 19, options);
  for (int step = 0; step < 3; ++step) {
    const BagBatch batch(random, shapes, 9, 4);
    std::vector<float> d_weights(batch.ids.size()), expected = d_weights;
    SparseGradient<float> gradient(19);
    pooled_lookup_backward(table, batch.ids, batch.offsets, batch.d_out, gradient,
                           {.weights = batch.weights, .d_weights = expected});
    adam.step(table, gradient);
    tables.step(batch.ids, batch.offsets, batch.d_out, {.weights = batch.weights, .d_weights = d_weights});
    EXPECT_EQ(d_weights, expected);
  }
  EXPECT_TRUE(same_bits(tables.table(0), table));
  EXPECT_TRUE(same_bits(tables.slot(0, "velocity"), adam.velocity()));
}

TEST(EmbeddingBags, BadInputNamesItsTableAndChangesNothing) {
  AdagradBags tables({{4, 2}, {3, 1}}, SeedGenerator(1));
  const AdagradBags before = tables;
  const Keys ids{3, 0, 2, 1}, offsets{0, 1, 2, 3, 4};
  Matrix<float> out = nans(2, 3), d_out = Matrix<float>::Ones(2, 3);
  const auto expect_refused = [&](const char* words, const Keys& some_ids, const Keys& some_offsets) {
    EXPECT_REFUSED(words, tables.lookup(some_ids, some_offsets, out));
    EXPECT_REFUSED(words, tables.step(some_ids, some_offsets, d_out));
  };
  expect_refused("ids[3] (table 1, position 1) is 3, but must be -1 or a row of a table with 3", {3, 0, 2, 3}, offsets);
  expect_refused("ids[0] (table 0, position 0) is -2", {-2, 0, 2, 1}, offsets);
  expect_refused("(table 1, position 0) is 9223372036854775807", {3, 0, INT64_MAX, 1}, offsets);
  expect_refused("offsets[3] (table 1, bag 1) is 1, but must not be below", ids, {0, 1, 2, 1, 4});
  expect_refused("offsets[2] (table 1, bag 0) is 9, but there are 4 ids", ids, {0, 1, 9, 3, 4});
  expect_refused("offsets[1] (table 0, bag 1) is -9223372036854775808", ids, {0, INT64_MIN, 2, 3, 4});
  expect_refused("(the end of table 1) is 3, but there are 4 ids", ids, {0, 1, 2, 3, 3});
  expect_refused("offsets has 4 elements, but must have 5", ids, {0, 1, 2, 4});
  EXPECT_REFUSED("ids has 3 elements, but without offsets it must have 4", tables.lookup(Keys{3, 0, 2}, {}, out));
  EXPECT_REFUSED("ids[3] (table 1, position 1) is 3", tables.step(Keys{3, 0, 2, 3}, {}, d_out));
  EXPECT_REFUSED("out is 2 x 2, but must be 2 x 3", tables.lookup(ids, offsets, out.leftCols(2)));
  EXPECT_REFUSED("padding_row is 3", tables.lookup(ids, offsets, out, {.padding_row = 3}));
  EXPECT_REFUSED("table is 2", tables.table(2));
  EXPECT_REFUSED("has no slot \"velocity\"", tables.slot(0, "velocity"));

  d_out(1, 2) = std::numeric_limits<float>::quiet_NaN();
  EXPECT_REFUSED("the gradient of table 1 is nan for the id 1", tables.step(ids, offsets, d_out));
  d_out(1, 2) = 1;
  const std::vector<float> weights{1, 1e30F, 1, 1};
  EXPECT_THROW(tables.step(ids, offsets, d_out, {.weights = weights}), NonFiniteGradient);

  EXPECT_TRUE(same_bits(out, nans(2, 3)));
  EXPECT_TRUE(same_weights(tables, before));
  EXPECT_EQ(tables.step_count(), 0);
}

TEST(EmbeddingBags, NoTablesNoBagsAndNoIdsAreFine) {
  AdagradBags none(Shapes{}, SeedGenerator(1)), some({{0, 2}, {3, 0}}, SeedGenerator(1));
  Matrix<float> narrow(2, 0), empty(0, 2), out = nans(1, 2);
  none.lookup(Keys{}, Keys{0}, narrow);
  none.step(Keys{}, Keys{0}, narrow);
  none.lookup(Keys{}, {}, narrow);
  some.lookup(Keys{}, {}, empty);
  some.lookup(Keys{-1, 2}, {}, out);
  some.step(Keys{}, Keys{0}, empty);
  some.lookup(Keys{-1, 2}, Keys{0, 1, 2}, out);
  some.step(Keys{-1, 2}, Keys{0, 1, 2}, out);
  EXPECT_TRUE(same_bits(out, Matrix<float>(Matrix<float>::Zero(1, 2))));
  EXPECT_EQ(some.step_count(), 2);
}

TEST(EmbeddingBags, KeepsOnlyTheSlotsOfItsRule) {
  const Shapes shapes{{.rows = 1000, .cols = 16}};
  EXPECT_EQ(AdagradBags(shapes, SeedGenerator(1)).bytes(), 1000 * (64 + 4));
  EXPECT_EQ((EmbeddingBags<float, SgdOptions>(shapes, SeedGenerator(1)).bytes()), 1000 * 64);
  EXPECT_EQ(EmbeddingBags<float>(shapes, SeedGenerator(1)).bytes(), 1000 * 3 * 64);
}

TEST(EmbeddingBags, AWarmStepAllocatesNothingAndAFailedOneChangesNothing) {
  struct Subject {
    Shapes shapes{{.rows = 9, .cols = 4}, {.rows = 50, .cols = 3}};
    Random random{4};
    BagBatch batch{random, shapes, 20, 3};
    AdagradBags tables{shapes, SeedGenerator(1)};

    void step() { tables.step(batch.ids, batch.offsets, batch.d_out); }
    [[nodiscard]] auto state() const { return std::pair(converted<float>(tables.table(1)), tables.step_count()); }
  };
  EXPECT_TRUE(all_or_nothing<Subject>([](Subject& subject) { subject.step(); }));
  Subject subject;
  Matrix<float> out = subject.batch.d_out;
  const auto train = [&] {
    subject.tables.lookup(subject.batch.ids, subject.batch.offsets, out);
    subject.step();
  };
  EXPECT_EQ(allocations_when_warm(train), 0);
}

}  // namespace
}  // namespace trainkern::test
