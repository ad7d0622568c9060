#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <optional>

#include "support/all_or_nothing.hpp"
#include "support/disk_faults.hpp"
#include "team.hpp"

namespace trainkern::test {
namespace {

namespace fs = std::filesystem;

class ShardedCheckpoint : public testing::Test {
 protected:
  ShardedCheckpoint() {
    int process = ::getpid();
    MPI_Bcast(&process, 1, MPI_INT, 0, world.comm);
    folder = fs::temp_directory_path() / ("trainkern-mpi-" + std::to_string(process));
    path = folder / "model";
    on_one_rank([&] { fs::create_directory(folder); });
    train(model, adam, world, 0, 5);
  }
  ~ShardedCheckpoint() override {
    on_one_rank([&] { fs::remove_all(folder); });
  }

  template <class Work>
  void on_one_rank(Work work) const {
    MPI_Barrier(world.comm);
    if (world.rank == 0) work();
    MPI_Barrier(world.comm);
  }

  static void train(MixedModel& trained, Adam& optimizer, const Team& team, int first_step, int end_step) {
    for (int step = first_step; step < end_step; ++step) {
      Random random(static_cast<std::uint64_t>(step));
      const Share share(random, team, 3);
      Matrix<float> out = share.grads;
      zero_grads(trained);
      trained.sharded->forward(share.keys, out);
      trained.sharded->backward(share.keys, share.grads);
      trained.weights.edit_grad().eigen() = random.matrix(2, 3);
      optimizer.step();
    }
  }

  [[nodiscard]] fs::path last_file(int generation) const {
    return detail::Manifest{generation, world.size}.file(path, world.size - 1);
  }
  [[nodiscard]] Index file_count() const { return std::distance(fs::directory_iterator(folder), {}); }

  /// The state of every key that batches can have, from whichever rank owns it.
  static Matrix<double> whole_table(const MixedModel& sharded, const Team& team) {
    Keys keys;
    for (int key = -150; key <= 150; ++key) keys.push_back(key);
    Matrix<double> state = state_of(sharded.sharded->table(), keys);
    MPI_Allreduce(MPI_IN_PLACE, state.data(), static_cast<int>(state.size()), MPI_DOUBLE, MPI_SUM, team.comm);
    return state;
  }

  void expect_refused_load(const std::string& words) const {
    MixedModel fresh(world.comm);
    EXPECT_REFUSED(words, load_sharded(path, fresh, nullptr, world.comm));
    EXPECT_EQ(fresh.sharded->total_size(), 0);
    EXPECT_TRUE(fresh.weights.value().eigen().isZero(0));
  }

  Team world;
  fs::path folder, path;
  MixedModel model{world.comm};
  Adam adam{model, {.learning_rate = 0.1, .beta1 = 0.5}};
};

TEST_F(ShardedCheckpoint, ASetLoadsOnFewerRanksAndAgainOnMore) {
  save_sharded(path, model, &adam, world.comm, {.metadata = {{"epoch", "3"}}});
  EXPECT_EQ(read_metadata(path), (Metadata{{"epoch", "3"}}));
  const Matrix<double> expected = whole_table(model, world);
  const Index keys = model.sharded->total_size();
  for (const int most : {3, 2, 1}) {
    const Team team(most);
    MixedModel loaded(team.comm, 2), back(world.comm, 3);
    Adam other(loaded);
    train(loaded, other, team, 20, 22);
    load_sharded(path, loaded, &other, team.comm);
    EXPECT_TRUE(same_bits(whole_table(loaded, team), expected));
    EXPECT_EQ(loaded.sharded->total_size(), keys);
    EXPECT_EQ(loaded.sharded->table().step_count(), 5);
    EXPECT_TRUE(same_bits(loaded.weights.value(), model.weights.value()));
    EXPECT_EQ(other.options(), adam.options());

    if (world.rank < most) save_sharded(folder / "fewer", loaded, &other, team.comm);
    load_sharded(folder / "fewer", back, nullptr, world.comm);
    EXPECT_TRUE(same_tables(back.sharded->table(), model.sharded->table()));
  }
}

TEST_F(ShardedCheckpoint, OnMoreRanksEachStillHasMasksOfItsOwn) {
  struct Noisy : Module {
    explicit Noisy(int rank) : masks(*this, "masks", SeedGenerator(1).fork(rank)) {}
    Saved<SeedGenerator> masks, shuffle{*this, "shuffle", 2U};
  };
  const Team fewer(std::max(world.size / 2, 1));
  Noisy saved(fewer.rank), loaded(world.rank);
  saved.masks->next();
  saved.shuffle->next();
  if (world.rank < std::max(world.size / 2, 1)) save_sharded(path, saved, nullptr, fewer.comm);
  MPI_Barrier(world.comm);
  load_sharded(path, loaded, nullptr, world.comm);

  const RandomKey own = loaded.masks->state();
  std::vector<std::uint64_t> seeds(static_cast<std::size_t>(world.size));
  MPI_Allgather(&own.seed, 1, MPI_UINT64_T, seeds.data(), 1, MPI_UINT64_T, world.comm);
  EXPECT_EQ(std::count(seeds.begin(), seeds.end(), own.seed), 1);
  EXPECT_EQ(own.stream, 1U);
  EXPECT_EQ(loaded.shuffle->state(), saved.shuffle->state());
}

TEST_F(ShardedCheckpoint, ARunResumesToTheBit) {
  save_sharded(path, model, &adam, world.comm);
  MixedModel resumed(world.comm, 2);
  Adam other(resumed);
  load_sharded(path, resumed, &other, world.comm);
  train(model, adam, world, 5, 10);
  train(resumed, other, world, 5, 10);
  EXPECT_TRUE(same_tables(resumed.sharded->table(), model.sharded->table()));
  EXPECT_TRUE(same_bits(resumed.weights.value(), model.weights.value()));
}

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

/// The model of one process that has the paths of MixedModel.
struct Unsharded : Module {
  Tracked<HashEmbeddingLayer<float>> sharded{*this, "sharded", 3};
};

TEST_F(ShardedCheckpoint, ASetLoadsWholeIntoAPlainTableWithOrWithoutMpi) {
  save_sharded(path, model, &adam, world.comm);
  const Index keys = model.sharded->total_size();
  Unsharded alone, on_one, on_each;
  const LoadOptions partial{.strict = false};
  load(path, alone, nullptr, partial);
  load_sharded(path, on_one, nullptr, MPI_COMM_SELF, partial);
  load_sharded(path, on_each, nullptr, world.comm, partial);
  const Keys own = sorted_keys(model.sharded->table());
  for (const Unsharded* whole : {&alone, &on_one, &on_each}) {
    EXPECT_EQ(whole->sharded->table().size(), keys);
    EXPECT_TRUE(same_bits(state_of(whole->sharded->table(), own), state_of(model.sharded->table(), own)));
  }
  MixedModel spread(world.comm, 2);
  load(path, spread);
  EXPECT_TRUE(same_tables(spread.sharded->table(), model.sharded->table()));
}

TEST_F(ShardedCheckpoint, OneRanksFileLoadsOnThatRankAndLosesNoKeysElsewhere) {
  if (world.size == 1) GTEST_SKIP() << "one rank's file is whole";
  const auto file_of = [&](int rank) { return folder / std::to_string(rank); };
  save(file_of(world.rank), model, &adam);
  MPI_Barrier(world.comm);
  MixedModel loaded(world.comm, 2);
  Unsharded whole;
  EXPECT_REFUSED("save_sharded", load(file_of((world.rank + 1) % world.size), loaded));
  EXPECT_REFUSED("only those of rank 0 of", load(file_of(0), whole, nullptr, {.strict = false}));
  EXPECT_EQ(loaded.sharded->total_size(), 0);
  load(file_of(world.rank), loaded);
  EXPECT_TRUE(same_tables(loaded.sharded->table(), model.sharded->table()));
}

TEST_F(ShardedCheckpoint, TheKeptSetsOpenOnAnyNumberOfRanks) {
  for (const char* kept : {"unmarked", "marked"}) {
    Module loaded;
    const Tracked<ShardedEmbedding<float>> users(loaded, "users", world.comm, 1);
    const fs::path set = fs::path(KEPT_FILES) / "kept_sets" / kept / "set";
    load_sharded(set, loaded, nullptr, world.comm, {.strict = false});
    EXPECT_EQ(users->total_size(), 300);
    if (world.size != 2) continue;
    const auto file_of = [&](int rank) { return detail::Manifest{1, 2}.file(set, rank); };
    Module table_alone;
    Tracked<ShardedEmbedding<float>> again(table_alone, "again", world.comm, 1);
    EXPECT_REFUSED("save_sharded", load(file_of(1 - world.rank), *again, nullptr, {.prefix = "users"}));
    load(file_of(world.rank), *again, nullptr, {.prefix = "users"});
    EXPECT_EQ(again->total_size(), 300);
  }
}

TEST_F(ShardedCheckpoint, ALinkStandsForItsTargetAndModesAreKept) {
  const fs::path link = folder / "links/latest";
  const auto mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_read;
  on_one_rank([&] {
    fs::create_directory(folder / "links");
    fs::create_symlink("../model", link);
  });
  save_sharded(link, model, &adam, world.comm);
  on_one_rank([&] { fs::permissions(path, mode); });
  train(model, adam, world, 5, 6);
  save_sharded(link, model, &adam, world.comm);
  for (const fs::path& name : {link, path}) {
    MixedModel loaded(world.comm, 2);
    load_sharded(name, loaded, nullptr, world.comm);
    EXPECT_TRUE(same_tables(loaded.sharded->table(), model.sharded->table()));
  }
  EXPECT_EQ(file_count(), world.size + 2);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "links"), {}), 1);
  EXPECT_EQ(fs::status(path).permissions(), mode);
  EXPECT_EQ(fs::status(last_file(2)).permissions(), mode);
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

/// Runs call() on all ranks under Fault(0), Fault(1), ... on one of them, until that no longer strikes. All ranks must
/// end alike, and then check(whether they threw) runs.
template <class Fault, class Call, class Check>
void under_each_fault(const Team& world, int faulty_rank, const Call& call, const Check& check) {
  int struck = 1;
  for (std::int64_t number = 0; struck != 0; ++number) {
    const Outcome outcome = under(Fault(world.rank == faulty_rank ? number : INT_MAX), call);
    int throws = outcome.threw ? 1 : 0;
    struck = outcome.struck ? 1 : 0;
    MPI_Allreduce(MPI_IN_PLACE, &throws, 1, MPI_INT, MPI_SUM, world.comm);
    MPI_Bcast(&struck, 1, MPI_INT, faulty_rank, world.comm);
    EXPECT_EQ(throws, outcome.threw ? world.size : 0) << number;
    check(outcome.threw);
  }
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

TEST_F(ShardedCheckpoint, SightingsCountOverAllRanksAndSurviveResharding) {
  using Table = ShardedEmbedding<float, RowwiseAdagradOptions>;
  const auto see = [](Table& table, const Keys& keys) {
    Matrix<float> out(std::ssize(keys), 2);
    table.forward(keys, out);
  };
  Table table(world.comm, 2, {.padding_key = 0, .admit_after = 3, .admission_bytes = 1 << 16});
  see(table, world.last() ? Keys{0, 0, 0, 1, 1, 1, 2, 2, 3, 4, 4, 5, 5, 6} : Keys{});
  see(table, world.rank == 0 ? Keys{2} : Keys{});
  EXPECT_EQ(table.total_size(), 2);
  save_sharded(path, table, nullptr, world.comm);

  for (const int ranks : {1, 2, 3}) {
    const Team team(ranks);
    Table loaded(team.comm, 2);
    load_sharded(path, loaded, nullptr, team.comm);
    see(loaded, team.rank == 0 ? Keys{0, 3, 4, 5, 6} : Keys{});
    EXPECT_EQ(loaded.total_size(), 4);
  }
}

}  // namespace
}  // namespace trainkern::test
