// Sharded checkpoints under failures, bad arguments, and other jobs that use the same path.

#include <fstream>
#include <functional>
#include <optional>

#include "sharded_checkpoint.hpp"
#include "support/disk_faults.hpp"

namespace trainkern::test {
namespace {

TEST_F(ShardedCheckpoint, AFailedSaveLeavesTheEarlierSetAndAGoodOneRemovesIt) {
  save_sharded(path, model, &adam, world.comm);
  const Matrix<double> saved = whole_table(model, world);
  train(model, adam, world, 5, 6);
  {
    std::optional<Saved<int>> reserved;
    if (world.last()) reserved.emplace(model, "__metadata__");
    EXPECT_REFUSED("is reserved" + world.on_last(), save_sharded(path, model, &adam, world.comm));
  }
  EXPECT_REFUSED("is reserved", save_sharded(path, model, &adam, world.comm, {.metadata = {{"trainkern.x", ""}}}));
  on_one_rank([&] { EXPECT_EQ(file_count(), world.size + 1); });

  // What a killed save leaves: new files, but the earlier manifest.
  on_one_rank([&] {
    for (const fs::path& left : {last_file(2), last_file(7) += ".partial-1-0", fs::path(path) += ".7.lock"})
      std::ofstream(left) << "half";
  });
  load_sharded(path, model, &adam, world.comm);
  EXPECT_TRUE(same_bits(whole_table(model, world), saved));
  save_sharded(path, model, &adam, world.comm);
  EXPECT_EQ(file_count(), world.size + 1);
  EXPECT_FALSE(fs::exists(last_file(1)));
}

TEST_F(ShardedCheckpoint, OneBadFileChangesNoRank) {
  expect_refused_load("cannot open");
  save_sharded(path, model, &adam, world.comm);
  save_sharded(folder / "other", model, &adam, world.comm);
  on_one_rank([&] {
    fs::rename(detail::Manifest{1, world.size}.file(folder / "other", world.size - 1), last_file(1));
  });
  expect_refused_load("belongs to another set than the manifest" + world.on_last());
  on_one_rank([&] { fs::resize_file(last_file(1), fs::file_size(last_file(1)) - 1); });
  expect_refused_load(world.on_last());
  on_one_rank([&] { fs::remove(last_file(1)); });
  expect_refused_load("cannot open");
  on_one_rank([&] { save(path, model); });
  expect_refused_load("not the manifest");
}

/// Calls a hook in the middle of a save or a load.
struct Hooked : MixedModel {
  using MixedModel::MixedModel;
  void save_state(StateWriter& /*writer*/) const override { in_save(); }
  void load_state(StateReader& /*reader*/) override {
    std::exchange(in_load, [] {})();
  }
  std::function<void()> in_save = [] {}, in_load = [] {};
};

TEST_F(ShardedCheckpoint, AJobThatIsOvertakenByAnotherStillLeavesOneWholeSet) {
  MixedModel other_job(MPI_COMM_SELF, 5);
  Hooked slow(world.comm);
  slow.weights.edit()(0, 0) = 7;
  slow.in_save = [&] {
    for (int i = 0; i < 3 && world.last(); ++i) save_sharded(path, other_job, nullptr, MPI_COMM_SELF);
  };
  save_sharded(path, slow, nullptr, world.comm);
  load_sharded(path, model, nullptr, world.comm);
  EXPECT_EQ(model.weights.value()(0, 0), 7);
  EXPECT_EQ(file_count(), world.size + 1);
}

TEST_F(ShardedCheckpoint, JobsThatSaveAndLoadAtOnceAlwaysFindAWholeSet) {
  const Team job(std::max(1, world.size / 2));
  MixedModel own(job.comm), loaded(job.comm);
  Adam own_adam(own);
  train(own, own_adam, job, 0, 2);
  const Index keys = own.sharded->total_size();
  for (int round = 0; round < 15; ++round) {
    save_sharded(path, own, nullptr, job.comm);
    load_sharded(path, loaded, nullptr, job.comm);
    EXPECT_EQ(loaded.sharded->total_size(), keys);
  }
  on_one_rank([&] { EXPECT_EQ(file_count(), job.size + 1); });
}

TEST_F(ShardedCheckpoint, ALoadWhoseSetIsReplacedTakesTheNewOne) {
  if (world.size == 1) GTEST_SKIP() << "one open file outlasts its removal";
  save_sharded(path, model, nullptr, world.comm);
  on_one_rank([&] {
    MixedModel newer(MPI_COMM_SELF, 5);
    newer.weights.edit()(0, 0) = 7;
    Hooked loaded(MPI_COMM_SELF);
    loaded.in_load = [&] { save_sharded(path, newer, nullptr, MPI_COMM_SELF); };
    load_sharded(path, loaded, nullptr, MPI_COMM_SELF);
    EXPECT_EQ(loaded.weights.value()(0, 0), 7);
  });
}

TEST_F(ShardedCheckpoint, WhateverFailsOnOneRankAllThrowAndNothingChanges) {
  if (world.size != 2) GTEST_SKIP() << "it runs on two ranks";
  ShardedEmbedding<float> table(world.comm, 1), loaded(world.comm, 1);
  std::int64_t saves = 0;
  const SaveOptions small{.weights_only = true};
  const auto save_table = [&] { save_sharded(path, table, nullptr, world.comm, small); };
  const auto grow = [&] {
    Matrix<float> row(1, 1);
    table.forward(Keys{saves++}, row);
  };
  const auto check_set = [&](bool threw) {
    load_sharded(path, loaded, nullptr, world.comm);
    EXPECT_EQ(loaded.total_size(), threw ? saves - 1 : saves);
    if (!threw) grow();
  };
  save_table();
  grow();
  for (const int rank : {0, 1}) {
    under_each_fault<FailingAllocation>(world, rank, save_table, check_set);
#if defined(HAS_DISK_FAULTS)
    under_each_fault<FailingDisk>(world, rank, save_table, check_set);
#endif
    const auto load_set = [&] { load_sharded(path, loaded, nullptr, world.comm); };
    loaded.table().clear();
    under_each_fault<FailingAllocation>(world, rank, load_set, [&](bool threw) {
      EXPECT_EQ(loaded.total_size(), threw ? 0 : saves - 1);
      loaded.table().clear();
    });
  }
  EXPECT_EQ(file_count(), 3);
}

TEST_F(ShardedCheckpoint, RanksThatDifferInTheirArgumentsAllThrow) {
  if (world.size == 1) GTEST_SKIP() << "one rank agrees with itself";
  save_sharded(path, model, &adam, world.comm);
  MixedModel loaded(world.comm, 2);
  Adam with_adam(loaded);
  Sgd with_sgd(loaded);
  const detail::AnyOptimizer* const either = world.last() ? static_cast<detail::AnyOptimizer*>(&with_sgd) : &with_adam;
  EXPECT_REFUSED("ranks differ", load_sharded(path, loaded, world.last() ? &with_adam : nullptr, world.comm));
  EXPECT_REFUSED("ranks differ", load_sharded(path, loaded, nullptr, world.comm, {.weights_only = world.last()}));
  EXPECT_REFUSED("ranks differ", load_sharded(path, world.last() ? model : loaded, nullptr, world.comm));
  EXPECT_REFUSED("ranks differ", save_sharded(path, loaded, either, world.comm));
  EXPECT_REFUSED("ranks differ", save_sharded(path, loaded, nullptr, world.comm, {.incremental = world.last()}));
  EXPECT_EQ(loaded.sharded->total_size(), 0);
  EXPECT_EQ(file_count(), world.size + 1);
}

TEST_F(ShardedCheckpoint, ATableOfOtherRanksIsRefused) {
  if (world.size == 1) GTEST_SKIP() << "one rank has no other communicator";
  EXPECT_REFUSED("other ranks", save_sharded(path, model, nullptr, MPI_COMM_SELF));
}

}  // namespace
}  // namespace trainkern::test
