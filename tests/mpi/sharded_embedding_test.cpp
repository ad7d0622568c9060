#include <numeric>

#include "support/allocations.hpp"
#include "support/contexts.hpp"
#include "team.hpp"

namespace trainkern::test {
namespace {

/// Steps a sharded table and a whole one on the same global batches.
template <class T>
void train_both(ShardedEmbedding<T>& sharded, HashEmbedding<T>& whole, const Team& team, double tolerance) {
  Random random(1);
  for (int step = 0; step < 20; ++step) {
    const Share share(random, team, whole.cols());
    Matrix<float> out = nans(share.grads.rows(), whole.cols()), expected = out, all = share.all_grads;
    sharded.forward(share.keys, out);
    whole.lookup_or_insert(share.all_keys, all);
    whole.lookup(share.keys, expected);
    EXPECT_TRUE(close(out, expected, tolerance));
    // One rank looks up other keys in between, so that the route of the forward no longer serves.
    if (step % 2 == 1) {
      const Keys other = team.last() ? Keys{1000} : share.keys;
      out.resize(std::ssize(other), whole.cols());
      sharded.lookup(other, out);
    }
    sharded.backward(share.keys, share.grads);
    Adam(sharded, {.learning_rate = whole.options().learning_rate}).step();
    clear_grads(sharded);
    whole.step(share.all_keys, share.all_grads);
  }
}

TEST(ShardedEmbedding, TheSameGlobalBatchesGiveTheTableOfOneMachine) {
  const Team team;
  const HashEmbeddingOptions options{.seed = 5, .learning_rate = 0.01};
  ShardedEmbedding<float> sharded(team.comm, 7, {.seed = 5}), again(team.comm, 7, {.seed = 5});
  HashEmbedding<float> whole(7, options), spare(7, options);
  train_both(sharded, whole, team, 1e-5);
  train_both(again, spare, team, 1e-5);

  const Keys own = keys_of_shard(whole, sharded, team);
  EXPECT_EQ(sorted_keys(sharded.table()), own);
  EXPECT_EQ(sharded.total_size(), whole.size());
  EXPECT_LT(sharded.table().size(), 1.3 * static_cast<double>(whole.size()) / team.size);
  const Matrix<double> actual = state_of(sharded.table(), own), expected = state_of(whole, own);
  for (Index first = 0; first < 21; first += 7)
    EXPECT_TRUE(close(actual.middleCols(first, 7), expected.middleCols(first, 7), 1e-5));
  EXPECT_TRUE(same_bits(actual.rightCols(2), expected.rightCols(2)));
  EXPECT_TRUE(same_tables(again.table(), sharded.table()));
}

TEST(ShardedEmbedding, ShardingAndThreadsChangeNoBitOfASixteenBitTable) {
  const Team team;
  ShardedEmbedding<Eigen::bfloat16> sharded(team.comm, 9);
  HashEmbedding<Eigen::bfloat16> whole(9);
  Keys keys(4000);
  std::iota(keys.begin(), keys.end(), -2000);
  Matrix<float> out(4000, 9);
  const auto grads = Random(2).matrix(4000, 9);
  whole.lookup_or_insert(keys, out);
  whole.step(keys, grads);

  ThreadExecutor threads(2);
  const Index count = team.last() ? 4000 : 0;
  const VectorView<const std::int64_t> own(keys.data(), count);
  sharded.forward(own, out.topRows(count), {.executor = &threads});
  sharded.backward(own, grads.topRows(count), {.executor = &threads});
  Adam(sharded).step({.executor = &threads});
  const Keys shard = keys_of_shard(whole, sharded, team);
  EXPECT_TRUE(same_bits(state_of(sharded.table(), shard), state_of(whole, shard)));
}

TEST(ShardedEmbedding, OwnersSumInRankOrder) {
  const Team team;
  ShardedEmbedding<float> sharded(team.comm, 1);
  const std::vector terms{1e8F, 1.F, -1e8F, 1.F};
  const float expected = std::accumulate(terms.begin(), terms.begin() + std::min(team.size, 4), 0.F);
  for (std::int64_t key = 0; key < 8; ++key) {
    zero_grads(sharded);
    sharded.backward(Keys{key}, column_of({team.rank < 4 ? terms.begin()[team.rank] : 0.F}));
    EXPECT_EQ(sharded.gradient().norm(), sharded.owner(key) == team.rank ? expected : 0);
  }
}

TEST(ShardedEmbedding, EqualKeysTravelOnceAndALookupInsertsNothing) {
  const Team team;
  ShardedEmbedding<float> sharded(team.comm, 4);
  Matrix<float> out = nans(100, 4);
  sharded.lookup(Keys(100, -1), out);
  EXPECT_TRUE(out.isZero(0));
  EXPECT_EQ(sharded.bytes_sent(), sharded.owner(-1) == team.rank ? (team.size - 1) * 16 : 8);
  sharded.set_trainable(false);
  sharded.forward(Keys(100, -1), out);
  EXPECT_EQ(sharded.total_size(), 0);
}

TEST(ShardedEmbedding, BadInputOnOneRankThrowsOnAllAndChangesNothing) {
  const Team team;
  ShardedEmbedding<float> sharded(team.comm, 2);
  Matrix<float> rows = Matrix<float>::Ones(team.last() ? 3 : 2, 2);
  EXPECT_REFUSED("ShardedEmbedding::forward: out is 3 x 2, but must be 2 x 2" + team.on_last(),
                 sharded.forward(Keys{1, 2}, rows));
  EXPECT_REFUSED("d_out is 3 x 2, but must be 2 x 2" + team.on_last(), sharded.backward(Keys{1, 2}, rows));
  EXPECT_REFUSED("cols is -1", ShardedEmbedding<float>(team.comm, team.last() ? -1 : 2));
  EXPECT_REFUSED("MPI_COMM_NULL", ShardedEmbedding<float>(MPI_COMM_NULL, 2));
  EXPECT_TRUE(sharded.gradient().empty());
  EXPECT_EQ(sharded.total_size(), 0);
  sharded.forward(Keys{1, 2}, rows.topRows(2));
  EXPECT_EQ(sharded.total_size(), 2);
}

TEST(ShardedEmbedding, AFullShardStopsTheInsertsOfAll) {
  const Team team;
  ShardedEmbedding<float> sharded(team.comm, 1, {.max_rows = team.last() ? 1 : 100});
  Keys keys(50);
  std::iota(keys.begin(), keys.end(), 0);
  Matrix<float> out(50, 1);
  EXPECT_REFUSED("max_rows is 1; evict some first" + team.on_last(), sharded.forward(keys, out));
  EXPECT_EQ(sharded.total_size(), 0);
}

TEST(ShardedEmbedding, RanksThatDisagreeThrowRatherThanHang) {
  const Team team;
  if (team.size == 1) GTEST_SKIP() << "one rank cannot disagree";
  EXPECT_REFUSED("the ranks differ", ShardedEmbedding<float>(team.comm, team.last() ? 1 : 2));
  EXPECT_REFUSED("the ranks differ", ShardedEmbedding<float>(team.comm, 1, {.initial_range = team.last() ? 0.5 : 0.9}));
  ShardedEmbedding<float> sharded(team.comm, 1);
  Matrix<float> row(1, 1);
  EXPECT_REFUSED("the ranks differ", team.last() ? sharded.forward(Keys{1}, row) : sharded.backward(Keys{1}, row));
}

TEST(ShardedEmbedding, MessagesBeyondMpisCountsAreSplitOrRefused) {
  const Team team;
  EXPECT_REFUSED("MPI counts no more", ShardedEmbedding<float>(team.comm, Index{1} << 29));
  const detail::Ranks ranks("test", team.comm);
  std::vector counts(static_cast<std::size_t>(team.size), INT_MAX / 2 + 1), starts = counts;
  const detail::RankRows layout{counts.data(), starts.data()};
  EXPECT_EQ(static_cast<bool>(refuses([&] { layout.set_starts(ranks); }, "2147483648 rows")), team.size > 1);

  Keys values{team.rank, team.rank + 1, team.rank + 2};
  ranks.broadcast(values.data(), 3, team.size - 1, 7);
  EXPECT_EQ(values, (Keys{team.size - 1, team.size, team.size + 1}));
}

TEST(ShardedEmbedding, AWarmStepAllocatesNothing) {
  const Team team;
  MixedModel model(team.comm);
  Adam adam(model);
  Workspace workspace;
  const Keys keys{1, 2, 3, 1, team.rank};
  Matrix<float> rows(5, 3);
  const auto step = [&] {
    zero_grads(model);
    model.sharded->forward(keys, rows);
    model.sharded->backward(keys, rows);
    model.replicated->backward(keys, rows.leftCols(2));
    model.weights.edit_grad()(0, 0) = 1;
    average_grads(model, team.comm, {.workspace = &workspace});
    clip_grad_norm(model, 1, team.comm);
    adam.step();
  };
  EXPECT_EQ(allocations_when_warm(step), 0);
}

}  // namespace
}  // namespace trainkern::test
