// Many tables in one call on the device, against the host's.

#include "cuda/device.hpp"
#include "trainkern/sparse.hpp"

namespace trainkern::test {
namespace {

/// The bags of one call. Without offsets each has one id.
struct RandomBags {
  Ids ids, offsets;

  RandomBags(Random& random, const std::vector<TableShape>& shapes, Index bags, bool has_offsets) {
    if (has_offsets) offsets.push_back(0);
    for (const TableShape& shape : shapes) {
      const Index longest = random.pick({0, 3, 40});
      for (Index bag = 0; bag < bags; ++bag) {
        const Ids own = random_ids(random, has_offsets ? random.between(0, longest) : 1, -1, shape.rows - 1);
        ids.insert(ids.end(), own.begin(), own.end());
        if (has_offsets) offsets.push_back(std::ssize(ids));
      }
    }
  }

  [[nodiscard]] VectorView<const std::int64_t> offsets_or_none() const {
    return offsets.empty() ? VectorView<const std::int64_t>() : VectorView<const std::int64_t>(offsets);
  }
};

class CudaEmbeddingBags : public OnDevice {
 protected:
  template <class Options>
  void expect_training_of_the_host(Random& random, const Options& options, std::string_view slot) {
    const Index padding_row = random.pick({-1, 0});
    std::vector<TableShape> shapes(static_cast<std::size_t>(random.between(1, 5)));
    for (TableShape& shape : shapes)
      shape = TableShape{random.pick<Index>({padding_row + 1, 2, 9, 50}), random.pick({1, 8, 13, 16, 40})};
    if (random.chance(0.2)) shapes.back().cols = 290;
    EmbeddingBags<float, Options> host(shapes, SeedGenerator(3), options);
    cuda::EmbeddingBags<float, Options> device(shapes, SeedGenerator(3), options);

    for (int step = 0; step < 3; ++step) {
      const Index bags = random.pick({0, 1, 7, 7});
      const RandomBags batch(random, shapes, bags, random.chance(0.75));
      const Matrix<float> d_out = random.matrix(bags, host.cols()), weights = random.matrix(1, std::ssize(batch.ids));
      Matrix<float> expected(bags, host.cols()), d_weights = nans(1, weights.cols()), expected_d_weights = d_weights;
      PoolOptions<float> pool{.pooling = random.pick({Pooling::sum, Pooling::sum, Pooling::mean, Pooling::max}),
                              .padding_row = padding_row};
      const bool weighted = pool.pooling == Pooling::sum && random.chance(0.5);
      if (weighted) pool = PoolOptions<float>{Pooling::sum, weights, expected_d_weights, padding_row};
      host.lookup(batch.ids, batch.offsets_or_none(), expected, pool);
      host.step(batch.ids, batch.offsets_or_none(), d_out, pool);

      Padded<float> out(bags, host.cols());
      Mirror on(context);
      const cuda::PoolOptions its_pool{pool.pooling, on(pool.weights),
                                       weighted ? on.vector(d_weights) : cuda::VectorView<float>(), padding_row};
      device.lookup(on.vector(batch.ids), on(batch.offsets_or_none()), on(out.view()), its_pool, context);
      device.step(on.vector(batch.ids), on(batch.offsets_or_none()), on(d_out), its_pool, context);
      on.bring_back();
      EXPECT_TRUE(close(out.values(), expected, 3e-6));
      EXPECT_TRUE(!weighted || close(d_weights, expected_d_weights, 3e-6));
    }
    for (Index table = 0; table < host.tables(); ++table) {
      EXPECT_TRUE(close(downloaded(device.table(table)), host.table(table), 3e-6));
      EXPECT_TRUE(slot.empty() || close(downloaded(device.slot(table, slot)), host.slot(table, slot), 3e-6));
    }
    EXPECT_EQ(device.step_count(context), host.step_count());
  }
};
RUN_ON_DEVICE(CudaEmbeddingBags);

TEST_P(CudaEmbeddingBags, EveryRuleAndPoolingFollowsTheHost) {
  Random random(1);
  for (int round = 0; round < 8; ++round) {
    SCOPED_TRACE(round);
    const double decay = random.pick({0.0, 0.3}), momentum = random.pick({0.0, 0.9});
    const AdamOptions adam{.learning_rate = 0.01,
                           .epsilon = 1e-2,
                           .weight_decay = decay,
                           .bias_correction = random.pick({BiasCorrection::global, BiasCorrection::per_row})};
    expect_training_of_the_host(random, adam, "velocity");
    expect_training_of_the_host(random, RowwiseAdagradOptions{.epsilon = 1e-2, .weight_decay = decay}, "accumulator");
    expect_training_of_the_host(random, AdagradOptions{.initial_accumulator = 0.1}, "accumulator");
    expect_training_of_the_host(random, SgdOptions{.momentum = momentum}, momentum > 0 ? "momentum" : "");
  }
}

TEST_P(CudaEmbeddingBags, SixteenBitTablesStartAndRoundAsOnTheHost) {
  // The gradients and the rate are powers of two, so the unrounded weights have the same bits on both sides.
  const SgdOptions options{.learning_rate = 0x1p-14, .rounding_seed = 5};
  EmbeddingBags<Eigen::bfloat16, SgdOptions> host({{3, 37}, {3, 64}}, SeedGenerator(2), options);
  cuda::EmbeddingBags<__nv_bfloat16, SgdOptions> device({{3, 37}, {3, 64}}, SeedGenerator(2), options);
  const auto weights_of = [&](Index table) {
    Matrix<Eigen::bfloat16> weights(3, host.table(table).cols());
    cuda::download(device.table(table), weights, context);
    return weights;
  };
  const Matrix<Eigen::bfloat16> at_first = weights_of(1);
  EXPECT_TRUE(same_bits(at_first, Matrix<Eigen::bfloat16>(host.table(1).eigen())));

  const std::vector<int> ids{0, 2, 1, 1};
  const Matrix<float> d_out = Matrix<float>::Ones(2, 101);
  host.step(ids, {}, d_out);
  device.step(uploaded(ids), {}, uploaded(d_out), {}, context);
  for (const Index table : {0, 1})
    EXPECT_TRUE(same_bits(weights_of(table), Matrix<Eigen::bfloat16>(host.table(table).eigen())));
  EXPECT_FALSE(same_bits(weights_of(1), at_first));
}

TEST_P(CudaEmbeddingBags, ABadBatchIsNamedAndChangesNothing) {
  cuda::EmbeddingBags<float> tables({{9, 2}, {3, 4}}, SeedGenerator(1));
  const Matrix<float> before = downloaded(tables.table(0)), ones = Matrix<float>::Ones(2, 6);
  Matrix<float> huge = ones;
  huge(0, 5) = huge(1, 5) = 1e19F;  // only the square of their sum overflows
  const cuda::Matrix<float> d_out = uploaded(ones), too_large = uploaded(huge);
  const cuda::Vector<float> weights = uploaded(std::vector<float>(5, 1)), d_weights(5);
  const auto ids = uploaded(Ids{8, 0, 1, 2, 2}), bad_ids = uploaded(Ids{8, 0, 1, 2, 3});
  const auto offsets = uploaded(Ids{0, 1, 3, 4, 5}), bad_offsets = uploaded(Ids{0, 1, -7, 4, 5});
  const cuda::PoolOptions pool{.weights = weights, .d_weights = d_weights};

  tables.lookup(bad_ids, offsets, d_out, {}, context);
  EXPECT_REFUSED("lookup: ids[4] (table 1, position 1) is 3, but must be -1 or a row of a table with 3 rows",
                 cuda::synchronize(context));
  tables.step(bad_ids, offsets, d_out, pool, context);
  EXPECT_REFUSED("cuda::EmbeddingBags::step: ids[4] (table 1, position 1) is 3", cuda::synchronize(context));
  tables.step(ids, bad_offsets, d_out, pool, context);
  EXPECT_REFUSED("offsets[2] is -7", cuda::synchronize(context));
  tables.step(ids, offsets, too_large, pool, context);
  EXPECT_REFUSED("the gradient of table 1 is 19999999961012895744 in row 2, which is too large",
                 cuda::synchronize(context));

  EXPECT_TRUE(same_bits(downloaded(d_out), ones));
  EXPECT_TRUE(same_bits(downloaded(tables.table(0)), before));
  EXPECT_EQ(downloaded(d_weights), std::vector<float>(5));
  EXPECT_EQ(tables.step_count(context), 0);
}

TEST_P(CudaEmbeddingBags, RefusesWhatTheHostDoes) {
  using Tables = cuda::EmbeddingBags<float>;
  Tables tables({{9, 2}, {3, 2}}, SeedGenerator(1));
  const cuda::Vector<int> ids(4);
  const cuda::Matrix<float> out(2, 4), narrow(2, 3);
  EXPECT_REFUSED("the shape -1 x 2 of table 0 is negative", Tables({{-1, 2}}, SeedGenerator(1)));
  EXPECT_REFUSED("out is 2 x 3, but must be 2 x 4", tables.lookup(ids, {}, narrow, {}, context));
  EXPECT_REFUSED("offsets has 4 elements, but must have 5", tables.step(ids, ids, out, {}, context));
  EXPECT_REFUSED("padding_row is 3", tables.lookup(ids, {}, out, {.padding_row = 3}, context));
  const cuda::MatrixView<float> in_a_slot(tables.slot(0, "momentum").data(), 2, 4);
  EXPECT_REFUSED("d_out overlaps a slot", tables.step(ids, {}, in_a_slot, {}, context));
  EXPECT_REFUSED("table is 2, but there are 2 tables", static_cast<void>(tables.table(2)));

  Tables moved_to = std::move(tables);
  moved_to.step(ids, {}, out, {}, context);
  EXPECT_REFUSED("moved from", tables.lookup(ids, {}, out, {}, context));  // NOLINT(bugprone-use-after-move)
  EXPECT_EQ(moved_to.step_count(context), 1);
}

TEST_P(CudaEmbeddingBags, NewOptionsBringTheirSlotsAndCounts) {
  cuda::EmbeddingBags<float> tables({{2, 1}, {3, 1}}, SeedGenerator(1));
  EXPECT_FALSE(tables.row_counts(1).given());
  tables.set_options({.bias_correction = BiasCorrection::per_row}, context);
  tables.step(uploaded(std::vector{0, 2}), {}, cuda::Matrix<float>(1, 2), {}, context);
  EXPECT_EQ(downloaded(tables.row_counts(1)), (Ids{0, 0, 1}));
  EXPECT_EQ(tables.bytes(), 5 * (3 * 4 + 8));
}

#if defined(ON_TEST_BED)

/// Of a lookup and a step on bags of two ids, under a mean, which takes the most.
long launches_for(Index table_count, Index rows, Index bags) {
  std::vector<TableShape> shapes(static_cast<std::size_t>(table_count), {.rows = rows, .cols = 0});
  shapes[0].cols = 1;  // the widths change no launch, and would cost memory
  cuda::EmbeddingBags<float, SgdOptions> tables(shapes, SeedGenerator(1));
  std::vector<int> starts(static_cast<std::size_t>(table_count * bags + 1));
  for (std::size_t bag = 0; bag < starts.size(); ++bag) starts[bag] = 2 * static_cast<int>(bag);
  const cuda::Vector<int> ids(starts.back()), offsets(std::ssize(starts));
  cuda::upload(starts, offsets);
  const cuda::Matrix<float> out(bags, 1);
  const auto train = [&] {
    tables.lookup(ids, offsets, out, {.pooling = Pooling::mean});
    tables.step(ids, offsets, out, {.pooling = Pooling::mean});
  };
  train();
  const long before = bed::launches();
  train();
  const long launches = bed::launches() - before;
  EXPECT_EQ(tables.step_count(), 2);
  return launches;
}

TEST(CudaEmbeddingBagsOnTheBed, TheLaunchesDoNotGrowWithTheTables) {
  const long for_26 = launches_for(26, 700'000, 640);
  EXPECT_LE(for_26, 25);
  EXPECT_EQ(launches_for(260, 700'000, 640), for_26);
}

#endif

}  // namespace
}  // namespace trainkern::test
