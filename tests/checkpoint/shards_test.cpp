// Sharded sets in a process without MPI. kept_sets/write.cpp wrote the files.

#include "scratch.hpp"

namespace trainkern::test {
namespace {

namespace fs = std::filesystem;

struct Joined {
  [[nodiscard]] Snapshot state() const { return snapshot(model); }

  Module model;
  Parameter<float> gain{model, "gain", 1};
  Tracked<HashEmbeddingLayer<float>> users{model, "users", 1}, own{model, "own", 1};
  Adam adam{model};
};

/// The parameter names the folder of a release's files.
struct KeptSet : WithScratch, testing::WithParamInterface<const char*> {
  KeptSet() { fs::copy(fs::path(KEPT_FILES) / "kept_sets" / GetParam(), folder); }
  fs::path manifest = folder / "set";
  Joined joined;
};

INSTANTIATE_TEST_SUITE_P(Releases, KeptSet, testing::Values("unmarked", "marked"));

TEST_P(KeptSet, LoadsWithAllItsKeysIntoOneTable) {
  load(manifest, joined.model, &joined.adam);
  const HashEmbedding<float>& table = joined.users->table();
  ASSERT_EQ(table.size(), 300);
  for (std::int64_t key = 0; key < 300; ++key) {
    ASSERT_NEAR(table.weights(table.find(key))[0], key % 2 == 0 ? -0.5 : 0.5, 1e-5) << key;
    ASSERT_EQ(table.row_count(table.find(key)), 1);
  }
  EXPECT_EQ(joined.own->table().size(), 20) << "a table that each rank has for itself is rank 0's";
  EXPECT_TRUE(joined.own->table().contains(1000));
  EXPECT_EQ(joined.adam.step_count(joined.gain), 1);
  EXPECT_EQ(read_metadata(manifest), (Metadata{{"epoch", "1"}}));
}

TEST_P(KeptSet, OneRanksFileIsNotTakenForTheWhole) {
  for (const char* name : {"set.1.rank-0-of-2", "set.1.rank-1-of-2"})
    EXPECT_REFUSED("others would be lost: save such a table with save_sharded", load(folder / name, joined.model));
  EXPECT_EQ(joined.state(), Joined().state());
  load(folder / "set.1.rank-1-of-2", *joined.own, nullptr, {.prefix = "own"});
  EXPECT_TRUE(joined.own->table().contains(2000));
}

TEST_P(KeptSet, WithAFileMissingOrDamagedChangesNothing) {
  const fs::path second = folder / "set.1.rank-1-of-2";
  std::string bytes = read_bytes(second);
  bytes.back() ^= 1;
  write_bytes(second, bytes);
  EXPECT_REFUSED("rank-1-of-2: the file is damaged", load(manifest, joined.model, nullptr, {.strict = false}));
  fs::remove(second);
  EXPECT_REFUSED("rank-1-of-2: cannot open", load(manifest, joined.model, nullptr, {.strict = false}));
  EXPECT_EQ(joined.state(), Joined().state());
}

TEST_P(KeptSet, OpensThroughALinkWhicheverSideItsFilesLieOn) {
  if (!makes_links) GTEST_SKIP() << "this standard library makes no symbolic links";
  fs::create_directory(folder / "links");
  const fs::path link = folder / "links/set";
  fs::create_symlink(manifest, link);
  load(link, joined.model);
  EXPECT_EQ(joined.users->table().size(), 300);
  for (const char* name : {"set.1.rank-0-of-2", "set.1.rank-1-of-2"})
    fs::rename(folder / name, folder / "links" / name);
  Joined again;
  load(link, again.model);
  EXPECT_EQ(again.state(), joined.state());
}

}  // namespace
}  // namespace trainkern::test
