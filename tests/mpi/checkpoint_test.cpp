// Saving a sharded model, and loading it on any number of ranks.

#include "sharded_checkpoint.hpp"

namespace trainkern::test {
namespace {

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
