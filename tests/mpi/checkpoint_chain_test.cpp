// Incremental saves of a sharded table.

#include "sharded_checkpoint.hpp"
#include "support/disk_faults.hpp"

namespace trainkern::test {
namespace {

/// A table of which a step changes a few keys.
struct ShardedStream {
  explicit ShardedStream(const Team& its_team) : team(its_team) {}

  void train(std::int64_t first_key, Index count = 20) {
    Keys keys(static_cast<std::size_t>(2 * count));
    for (Index i = 0; i < 2 * count; ++i) keys.begin()[i] = (first_key + i / 2) * team.size + team.rank;
    keys.push_back(-1 - first_key * team.size - team.rank);  // it comes once, and is only counted
    Matrix<float> rows(std::ssize(keys), 3);
    clear_grads(table);
    table.forward(keys, rows);
    table.backward(keys, rows);
    adam.step();
  }
  void save_to(const fs::path& path) const { save_sharded(path, table, &adam, team.comm, {.incremental = true}); }

  const Team& team;
  ShardedEmbedding<float> table{
      team.comm, 3, {.max_rows = 8100, .admit_after = 2, .admission_bytes = 1 << 14, .evict_when_full = true}};
  Adam adam{table};
};

TEST_F(ShardedCheckpoint, IncrementalSavesWriteTheChangesAndResumeToTheBit) {
  ShardedStream straight(world), resumed(world);
  straight.train(0, 4000);
  straight.save_to(path);
  for (int generation = 2; generation <= 4; ++generation) {
    load_sharded(path, resumed.table, &resumed.adam, world.comm);
    for (ShardedStream* run : {&straight, &resumed}) {
      run->train(1000 * generation - 10, 40);
      run->table.table().evict_to(run->table.table().size() - 7);
    }
    resumed.save_to(path);
    EXPECT_LT(fs::file_size(last_file(generation)), fs::file_size(last_file(1)) * 3 / 100);
    on_one_rank([&] { EXPECT_EQ(file_count(), generation * world.size + 1); });
  }
  EXPECT_REFUSED("only a part of an incremental checkpoint", load(last_file(4), resumed.table));

  const Keys own = sorted_keys(straight.table.table());
  const Index keys = straight.table.total_size();
  HashEmbeddingLayer<float> whole(3);
  load(path, whole);
  EXPECT_EQ(whole.table().size(), keys);
  EXPECT_TRUE(same_bits(state_of(whole.table(), own), state_of(straight.table.table(), own)));

  load_sharded(path, resumed.table, &resumed.adam, world.comm);
  for (ShardedStream* run : {&straight, &resumed}) {
    for (std::int64_t first_key = 5000; first_key < 12'000; first_key += 1000) run->train(first_key, 1000);
  }
  EXPECT_EQ(resumed.table.table().size(), 8100);
  EXPECT_TRUE(same_tables(resumed.table.table(), straight.table.table()));
  resumed.save_to(path);
  on_one_rank([&] { EXPECT_EQ(file_count(), world.size + 1); });
}

TEST_F(ShardedCheckpoint, AChainGoesOnWithOtherRanksAndWithoutAMissingLink) {
  ShardedStream run(world);
  run.train(0, 2000);
  for (int time = 0; time < 3; ++time) {
    run.train(50 * time);
    run.save_to(path);
  }
  on_one_rank([&] { fs::remove(last_file(2)); });
  EXPECT_REFUSED("cannot open", load_sharded(path, run.table, nullptr, world.comm));
  for (int time = 0; time < 2; ++time) {
    run.train(50 * time);
    run.save_to(path);
  }
  on_one_rank([&] { EXPECT_EQ(file_count(), 2 * world.size + 1); });

  const Team fewer(std::max(world.size / 2, 1));
  ShardedStream moved(fewer), back(world);
  load_sharded(path, moved.table, &moved.adam, fewer.comm);
  MPI_Barrier(world.comm);
  if (world.rank < fewer.size) moved.save_to(path);
  MPI_Barrier(world.comm);
  load_sharded(path, back.table, &back.adam, world.comm);
  EXPECT_TRUE(same_tables(back.table.table(), run.table.table()));
}

TEST_F(ShardedCheckpoint, AnIncrementalSaveThatFailsOnOneRankLeavesTheLastState) {
#if defined(HAS_DISK_FAULTS)
  if (world.size != 2) GTEST_SKIP() << "it runs on two ranks";
  ShardedStream run(world), loaded(world);
  run.train(0, 2000);
  run.save_to(path);
  std::int64_t saved_step = 1;
  run.train(2000);
  for (const int rank : {0, 1}) {
    under_each_fault<FailingDisk>(
        world, rank, [&] { run.save_to(path); },
        [&](bool threw) {
          load_sharded(path, loaded.table, nullptr, world.comm);
          if (!threw) saved_step = run.table.table().step_count();
          EXPECT_EQ(loaded.table.table().step_count(), saved_step);
          EXPECT_EQ(static_cast<bool>(same_tables(loaded.table.table(), run.table.table())), !threw);
          run.train(2000 + run.table.table().step_count());
        });
  }
  EXPECT_GT(detail::Manifest::read("", path).earlier_count, 3);
#else
  GTEST_SKIP() << "this linker cannot wrap system calls";
#endif
}

}  // namespace
}  // namespace trainkern::test
