// Chains whose saves fail, whose files are damaged, and whose path others write to.

#include <cstdlib>
#include <functional>
#include <thread>

#include "chain.hpp"
#include "support/all_or_nothing.hpp"
#include "support/disk_faults.hpp"

namespace trainkern::test {
namespace {

namespace fs = std::filesystem;

struct ChainFaults : WithScratch {
  enum class Start { nothing, ordinary_file, chain, foreign_chain };

  /// Calls attempt(0), attempt(1), ... for as long as its fault strikes an incremental save.
  template <class Attempt>
  void expect_last_state_or_new(Start start, int stride, const Attempt& attempt) {
    int failures = 0;
    for (Outcome outcome{.struck = true}; outcome.struck; ++failures) {
      fs::remove_all(folder);
      fs::create_directory(folder);
      StreamingRun run;
      if (start == Start::ordinary_file) save(file, run.model, &run.adam);
      if (start == Start::chain) run.train_and_save(file, 2);
      if (start == Start::foreign_chain) StreamingRun(2).train_and_save(file, 2);
      const Snapshot earlier = exists(file) ? stored_snapshot(file) : Snapshot();
      const auto earlier_files = files_in(folder);
      run.train();
      outcome = attempt(failures * stride, [&] { run.save_to(file); });
      ASSERT_TRUE(
          same_tensors(exists(file) ? stored_snapshot(file) : Snapshot(), outcome.threw ? earlier : run.state()))
          << failures;
      ASSERT_TRUE(!outcome.threw || files_in(folder) == earlier_files) << failures;
      run.train_and_save(file, 1);
      ASSERT_TRUE(same_tensors(stored_snapshot(file), run.state())) << failures;
      ASSERT_EQ(files_in(folder), std::ssize(links_of(file)) + 1) << failures;
    }
    EXPECT_GE(failures, 12);
  }

  void expect_refused(const std::string& words) const {
    StreamingRun run(5);
    const Snapshot before = run.state();
    EXPECT_REFUSED(words, load(file, run.model, &run.adam));
    EXPECT_TRUE(same_tensors(run.state(), before));
  }
};

TEST_F(ChainFaults, EachWriteSyncAndRenameFailsInTurn) {
#if defined(HAS_DISK_FAULTS)
  for (const Start start : {Start::nothing, Start::ordinary_file, Start::chain, Start::foreign_chain})
    expect_last_state_or_new(start, 1, [](int number, const auto& call) { return under(FailingDisk(number), call); });
#else
  GTEST_SKIP() << "this linker cannot wrap system calls";
#endif
}

TEST_F(ChainFaults, AllocationsFailInASave) {
  expect_last_state_or_new(Start::chain, 97,
                           [](int number, const auto& call) { return under(FailingAllocation(number), call); });
}

TEST_F(ChainFaults, EachAllocationOfALoadFailsInTurn) {
  struct Words : Embedding<float> {
    Words() : Embedding(512, 1, SeedGenerator(1)) {}
    [[nodiscard]] Snapshot state() const { return snapshot(*this); }
  } words;
  Sgd sgd(words);
  for (std::int64_t id = 0; id < 3; ++id) {
    clear_grads(words);
    words.backward(std::vector{id}, Matrix<float>::Ones(1, 1).eval());
    sgd.step();
    save(file, words, nullptr, incrementally);
  }
  ASSERT_EQ(links_of(file).size(), 3U);
  EXPECT_TRUE(all_or_nothing<Words>([&](Words& fresh) { load(file, fresh); }));
}

/// Runs a hook while its link is being written.
struct WhileSaving : Module {
  std::function<void()> hook = [] {};

  void save_state(StateWriter& writer) const override {
    writer.write_rows<float>("late", {1}, [this](Index /*first*/, Index /*count*/, float* out) {
      hook();
      *out = 0;
    });
  }
};

TEST_F(ChainFaults, AKilledSaveLeavesTheLastStateAndTheNextOneClearsUp) {
  StreamingRun run;
  Tracked<WhileSaving> late(run.model, "late", std::in_place);
  run.train_and_save(file, 2);
  const Snapshot earlier = run.state();
  run.train();
  const auto save_and_die = [&] {
    late->hook = [] { std::_Exit(9); };
    run.save_to(file);
  };
  EXPECT_EXIT(save_and_die(), testing::ExitedWithCode(9), "");
  // One that is killed later leaves a whole link.
  write_bytes(fs::path(file) += ".link-2-0123456789abcdef", "orphan");
  write_bytes(fs::path(file) += ".link-notes", "the user's");
  EXPECT_TRUE(same_tensors(stored_snapshot(file), earlier));
  run.save_to(file);
  EXPECT_TRUE(same_tensors(stored_snapshot(file), run.state()));
  EXPECT_EQ(links_of(file).size(), 3U);
  EXPECT_EQ(files_in(folder), 5);
}

TEST_F(ChainFaults, AnotherWriterDoesNotRemoveTheLinksThatASaveIsBuildingOn) {
  StreamingRun run;
  const StreamingRun other(2);
  Tracked<WhileSaving> late(run.model, "late", std::in_place);
  run.train_and_save(file, 2);
  late->hook = [&] { other.save_to(file); };
  run.train_and_save(file, 1);
  late->hook = [] {};
  EXPECT_EQ(links_of(file).size(), 3U);
  EXPECT_TRUE(same_tensors(stored_snapshot(file), run.state()));
  EXPECT_EQ(files_in(folder), 4);
}

TEST_F(ChainFaults, AReaderFindsAWholeStateWhileTwoWritersReplaceEachOthersChains) {
  StreamingRun(1).save_to(file);
  const auto write = [&](std::uint64_t seed) { StreamingRun(seed).train_and_save(file, 15); };
  std::thread first(write, 1), second(write, 2);
  for (int time = 0; time < 100; ++time) EXPECT_NO_THROW(stored_snapshot(file));
  first.join();
  second.join();
  StreamingRun loaded(3, 0);
  load(file, loaded.model, &loaded.adam);
  EXPECT_EQ(*loaded.model.step, 16);
}

TEST_F(ChainFaults, AMissingForeignOrDamagedLinkIsRefusedAndTheNextSaveIsWhole) {
  StreamingRun run, other(2);
  run.train_and_save(file, 3);
  other.train_and_save(folder / "other", 3);
  const std::vector<fs::path> links = links_of(file), foreign = links_of(folder / "other");
  ASSERT_EQ(links.size(), 3U);
  for (std::size_t i = 0; i < links.size(); ++i) {
    const std::string sound = read_bytes(links[i]);
    fs::remove(links[i]);
    expect_refused(links[i].filename().string() + " is missing");
    EXPECT_REFUSED("is missing", read_tensors(file));
    for (const fs::path& wrong : {foreign[i], links[(i + 1) % 3]}) {
      write_bytes(links[i], read_bytes(wrong));
      expect_refused("belongs to another chain");
    }
    write_bytes(links[i], sound.substr(0, sound.size() - 1));
    expect_refused("cut short");
    write_bytes(links[i], sound.substr(0, sound.size() - 1) + static_cast<char>(~sound.back()));
    expect_refused("damaged");
    write_bytes(links[i], sound);
  }
  EXPECT_REFUSED("only a part of an incremental checkpoint", load(links[1], run.model));
  fs::remove(links[1]);
  run.train_and_save(file, 1);
  EXPECT_EQ(links_of(file).size(), 1U);
  EXPECT_TRUE(same_tensors(stored_snapshot(file), run.state()));
}

TEST_F(ChainFaults, ItMovesWithItsLinksAndNotWithout) {
  StreamingRun run;
  run.train_and_save(folder / "first", 2);
  const std::vector<fs::path> links = links_of(folder / "first");
  fs::rename(folder / "first", file);
  expect_refused("model.safetensors.link-* along with it");
  for (const fs::path& link : links) fs::rename(link, fs::path(file) += link.extension());
  EXPECT_TRUE(same_tensors(stored_snapshot(file), run.state()));
  if (!makes_links) return;
  fs::create_directory(folder / "elsewhere");
  fs::create_symlink(file, folder / "elsewhere" / "latest");
  run.train_and_save(folder / "elsewhere" / "latest", 1);
  EXPECT_EQ(links_of(file).size(), 3U);
  EXPECT_TRUE(same_tensors(stored_snapshot(folder / "elsewhere" / "latest"), run.state()));
}

TEST_F(ChainFaults, OnlyWholeCheckpointsHaveTheVersionThatEarlierReleasesRead) {
  StreamingRun run;
  run.train_and_save(file, 2);
  const auto has_version_1 = [](const fs::path& path) {
    return read_bytes(path).find(R"("trainkern.version":"1")") != std::string::npos;
  };
  EXPECT_FALSE(has_version_1(file));
  EXPECT_TRUE(has_version_1(links_of(file).front()));
  EXPECT_FALSE(has_version_1(links_of(file).back()));
  save(file, run.model, &run.adam);
  EXPECT_TRUE(has_version_1(file));
}

TEST_F(ChainFaults, APatchThatDoesNotFitIsRefused) {
  using Places = std::vector<std::int64_t>;
  const auto write_chain = [&](const char* name, Index cols, const Places& written, const Places& removed) {
    const Matrix<float> whole = Matrix<float>::Zero(4, 2), rows = Matrix<float>::Ones(2, cols);
    detail::OutgoingTensors first, second;
    StateWriter(first).write("table", detail::read_matrix(whole));
    StateWriter(second).write(name, detail::read_matrix(rows));
    StateWriter(second).write("p.written", detail::read_vector(written));
    StateWriter(second).write("p.removed", detail::read_vector(removed));
    detail::ChainHead head{.links = {{.stamp = 1}, {.stamp = 2}}};
    head.links[0].id = detail::write_safetensors("", head.file(file, 0), first.list);
    head.links[1].id =
        detail::write_safetensors("", head.file(file, 1), second.list, {}, {},
                                  {{"trainkern.version", "chain-1"}, {std::string("trainkern.patch.") + name, "p"}});
    detail::AtomicFile head_file("", file);
    head.write(head_file, "", {});
  };
  write_chain("table", 2, {0, 4}, {3});
  Module model;
  const Parameter<float> table(model, "table", 5, 2);
  load(file, model);
  EXPECT_EQ(table.value().eigen().col(1), (Eigen::Vector<float, 5>{1, 0, 0, 0, 1}));

  write_chain("other", 2, {0, 4}, {3});
  expect_refused("which the link before it lacks");
  write_chain("table", 3, {0, 4}, {3});
  expect_refused("does not fit the link before it");
  write_chain("table", 2, {0}, {3});
  expect_refused("does not fit the link before it");
  write_chain("table", 2, {0, 1}, {0, 1, 2, 3, 4});
  expect_refused("does not fit the link before it");
  for (const auto& [written, removed] :
       {std::pair<Places, Places>{{1, 1}, {}}, {{0, 5}, {3}}, {{-1, 0}, {}}, {{0, 1}, {4}}}) {
    write_chain("table", 2, written, removed);
    expect_refused("must rise and lie below");
  }
}

}  // namespace
}  // namespace trainkern::test
