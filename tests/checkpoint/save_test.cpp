#if !defined(_WIN32)
#include <sys/resource.h>
#endif

#include <csignal>
#include <cstdlib>
#include <functional>

#include "scratch.hpp"
#include "support/allocations.hpp"

namespace trainkern::test {
namespace {

using Save = WithScratch;
namespace fs = std::filesystem;

/// Calls `halfway` when half of its 4 MB have been written.
struct Interrupted : Module {
  std::function<void()> halfway = [] {};

  void save_state(StateWriter& writer) const override {
    constexpr Index rows = 1 << 20;
    writer.write_rows<float>("table", {rows}, [this](Index first, Index count, float* out) {
      if (first >= rows / 2) halfway();
      std::fill_n(out, count, 1.0F);
    });
  }
};

TEST_F(Save, ThatIsKilledLeavesTheEarlierFileWhole) {
  save(file, Affine(1));
  const std::string earlier = read_bytes(file);
  Interrupted model;
  model.halfway = [] { std::_Exit(9); };
  EXPECT_EXIT(save(file, model), testing::ExitedWithCode(9), "");
  EXPECT_EQ(read_bytes(file), earlier);
  save(file, Affine(2));
  EXPECT_NE(read_bytes(file), earlier);
}

TEST_F(Save, WhoseWriteFailsLeavesTheEarlierFileAndNoOther) {
  save(file, Affine(1));
  const std::string earlier = read_bytes(file);

#if !defined(_WIN32)
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small{1'000'000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const auto refused = refuses([&] { save(file, Interrupted()); }, "cannot write the file");
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(refused);
#endif

  Interrupted model;
  model.halfway = [] { throw Error("the table is gone"); };
  EXPECT_REFUSED("the table is gone", save(file, model));
  EXPECT_EQ(read_bytes(file), earlier);
  EXPECT_EQ(files_in(folder), 1);
}

TEST_F(Save, NamesThePathAndTheCauseWhenItCannotWrite) {
  const fs::path astray = folder / "absent" / "x";
  EXPECT_REFUSED(astray.string() + ": cannot create the file: No such file", save(astray, Affine()));
  EXPECT_REFUSED("not a regular file", save(folder, Affine()));
  EXPECT_REFUSED("does not name a file", save("", Affine()));
}

TEST_F(Save, RefusesWhatCouldNotBeLoaded) {
  Interrupted model;
  Affine other;
  const Adam foreign(other);
  EXPECT_REFUSED("not part of this model", save(file, model, &foreign));
  EXPECT_REFUSED("must be UTF-8", save(file, model, nullptr, {.metadata = {{"note", "caf\xE9"}}}));
  EXPECT_REFUSED("reserved", save(file, model, nullptr, {.metadata = {{"trainkern.version", "2"}}}));
  for (const char* name : {"__metadata__", "__optimizer__"}) {
    const Saved<int> reserved(model, name);
    EXPECT_REFUSED("reserved", save(file, model));
  }
  const Saved<int> table(model, "table");
  EXPECT_REFUSED("two tensors have the name table", save(file, model));
  EXPECT_EQ(files_in(folder), 0);
}

TEST_F(Save, KeepsTheUsersMetadata) {
  const Metadata metadata{{"epoch", "3"}, {"", ""}, {"quote\"", "line\nbreak, caf\xC3\xA9 {["}};
  save(file, Module(), nullptr, {.metadata = metadata});
  EXPECT_EQ(read_metadata(file), metadata);
}

TEST_F(Save, AndLoadMakeNoSecondCopyOfALargeTable) {
  Module model;
  Parameter<float> table(model, "table", 1 << 13, 257), long_vector(model, "long_vector", 1 << 21);
  Adam adam(model);
  table.edit_grad()(table.rows() - 1, 256) = 1;
  long_vector.edit_grad()(0, 12345) = 1;
  adam.step();
  const Snapshot expected = snapshot(model, &adam);

  const std::int64_t before = allocated_bytes();
  save(file, model, &adam);
  adam.step();
  load(file, model, &adam);
  EXPECT_LT(allocated_bytes() - before, static_cast<std::int64_t>(fs::file_size(file)) / 20);
  EXPECT_TRUE(snapshot(model, &adam) == expected);
}

}  // namespace
}  // namespace trainkern::test
