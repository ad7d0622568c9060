// Whatever fails in a load, a step or a save, the model and the earlier file stay as they were.

#include <functional>
#include <numeric>

#include "scratch.hpp"
#include "support/all_or_nothing.hpp"
#include "support/disk_faults.hpp"
#include "support/plain_adam.hpp"

namespace trainkern::test {
namespace {

using Failure = WithScratch;

/// As little as has each kind of state that a load or a step allocates for.
struct SmallRun {
  explicit SmallRun(int steps) {
    output.tie(words->embeddings);
    for (int step = 0; step < steps; ++step) {
      backward(step);
      adam.step();
    }
    backward(steps);
  }

  void backward(int step) {
    zero_grads(model);
    Keys keys(static_cast<std::size_t>(1 + 20 * step));
    std::iota(keys.begin(), keys.end(), 100 * step);
    Matrix<float> rows(std::ssize(keys), 1);
    users->forward(keys, rows);
    users->backward(keys, rows);
    words->backward(Keys{step % 3}, rows.topRows(1));
    gain.edit_grad()(0, 1) = 1;
    losses->push_back(rows(0, 0));
  }

  [[nodiscard]] Snapshot state() const { return snapshot(model, &adam); }

  Module model;
  Parameter<float> gain{model, "gain", 2};
  Tracked<Embedding<float>> words{model, "words", 3, 1, SeedGenerator(1)};
  Parameter<float> output{model, "output", 3, 1};
  Tracked<HashEmbeddingLayer<float>> users{model, "users", 1};
  Saved<std::vector<float>> losses{model, "losses"};
  Adam adam{model};
};

TEST_F(Failure, OfAnyAllocationInALoadChangesNothing) {
  const SmallRun saved(3);
  save(file, saved.model, &saved.adam);
  EXPECT_TRUE(all_or_nothing<SmallRun>([&](SmallRun& run) { load(file, run.model, &run.adam); }, 1));
}

TEST_F(Failure, OfAnyAllocationInAStepChangesNothing) {
  for (const int earlier_steps : {0, 1})
    EXPECT_TRUE(all_or_nothing<SmallRun>([](SmallRun& run) { run.adam.step(); }, earlier_steps));
}

struct StatefulGru {
  explicit StatefulGru(Index batch) : gru(1, 1, SeedGenerator(static_cast<std::uint64_t>(batch)), {.stateful = true}) {
    const Matrix<float> x = Matrix<float>::Ones(batch, 1);
    gru.forward({.x = time_major(x, batch), .training = false});
  }
  [[nodiscard]] Snapshot state() const { return snapshot(gru); }
  Gru<float> gru;
};

TEST_F(Failure, OfAnyAllocationInALoadOfALayerChangesNothing) {
  const StatefulGru saved(5);
  save(file, saved.gru);
  EXPECT_TRUE(all_or_nothing<StatefulGru>([&](StatefulGru& run) { load(file, run.gru); }, 1));
  save_torch(file, saved.gru);
  write_bytes(folder / "index.json", R"({"weight_map": {"weight_ih_l0": "model.safetensors"}})");
  const LoadOptions partial{.strict = false};
  EXPECT_TRUE(
      all_or_nothing<StatefulGru>([&](StatefulGru& run) { load_torch(folder / "index.json", run.gru, partial); }, 1));
}

/// Calls attempt(0), attempt(1), ... for as long as its fault strikes a save over `file`.
template <class Attempt>
void expect_earlier_file_or_new(const std::filesystem::path& file, const Attempt& attempt) {
  const Affine earlier(1), later(2, 300, 300);
  save(file, later);
  const std::string later_bytes = read_bytes(file);
  save(file, earlier);
  const std::string earlier_bytes = read_bytes(file);
  int failures = 0;
  for (Outcome outcome{.struck = true}; outcome.struck;) {
    outcome = attempt(failures, [&] { save(file, later); });
    ASSERT_TRUE(read_bytes(file) == (outcome.threw ? earlier_bytes : later_bytes)) << failures;
    ASSERT_EQ(files_in(file.parent_path()), 1);
    if (!outcome.threw) break;
    ++failures;
  }
  EXPECT_GE(failures, 6);
  EXPECT_TRUE(read_bytes(file) == later_bytes);
}

TEST_F(Failure, OfAnyAllocationInASaveLeavesTheEarlierFile) {
  expect_earlier_file_or_new(file, [](int number, const auto& call) { return under(FailingAllocation(number), call); });
}

TEST_F(Failure, OfAnyWriteSyncOrRenameLeavesTheEarlierFile) {
#if defined(HAS_DISK_FAULTS)
  expect_earlier_file_or_new(file, [](int number, const auto& call) { return under(FailingDisk(number), call); });
#else
  GTEST_SKIP() << "this linker cannot wrap system calls";
#endif
}

/// Runs a hook between the two readings of the file, and another during the second.
struct Meddler : Module {
  std::function<void()> before_commit = [] {}, in_commit = [] {};
  std::vector<float> late = std::vector<float>(2);

  void save_state(StateWriter& writer) const override { writer.write("late", VectorView<const float>(late)); }
  void load_state(StateReader& reader) override {
    before_commit();
    reader.on_commit(in_commit);
    reader.read("late", VectorView<float>(late));
  }
};

void overwrite_last_byte(const std::filesystem::path& path) {
  const auto written = std::filesystem::last_write_time(path);
  std::fstream(path, std::ios::in | std::ios::out | std::ios::binary).seekp(-1, std::ios::end).put('\x42');
  std::filesystem::last_write_time(path, written);
}

TEST_F(Failure, AFileThatIsRewrittenInPlaceDuringALoadIsAnError) {
  for (const Index size : {1, 5 << 20}) {  // a small file and a large one are watched in different ways
    Meddler model;
    Parameter<float> weights(model, "weights", size);
    const auto save_then_change = [&] {
      weights.edit()(0, 0) = 1;
      save(file, model);
      weights.edit()(0, 0) = 2;
    };
    save_then_change();
    model.before_commit = [&] { overwrite_last_byte(file); };
    EXPECT_REFUSED("the file changed while it was being read", load(file, model));
    EXPECT_EQ(weights.value()(0, 0), 2);

    save_then_change();
    model.in_commit = std::exchange(model.before_commit, [] {});
    EXPECT_REFUSED("changed while it was being read; the model is half loaded", load(file, model));
  }
}

TEST_F(Failure, AnotherProgramsFileIsWatchedToo) {
  Meddler model;
  const Parameter<float> weights(model, "weights", 1);
  write_foreign(file, {RawTensor::of_floats("late", "2", {1, 2}), RawTensor::of_floats("weights", "1", {3})});
  model.before_commit = [&] { overwrite_last_byte(file); };
  EXPECT_REFUSED("the file changed", load(file, model));
  EXPECT_EQ(weights.value()(0, 0), 0);
  model.before_commit = [&] { std::filesystem::resize_file(file, 20); };
  EXPECT_REFUSED("it ends early", load(file, model));
  EXPECT_EQ(weights.value()(0, 0), 0);
}

TEST_F(Failure, ASaveOverAFileThatIsBeingLoadedIsNone) {
  Meddler model;
  model.late = {1, 2};
  save(file, model);
  model.late = {3, 4};
  model.before_commit = [&] { save(file, model); };
  load(file, model);
  EXPECT_EQ(model.late, (std::vector<float>{1, 2}));
}

}  // namespace
}  // namespace trainkern::test
