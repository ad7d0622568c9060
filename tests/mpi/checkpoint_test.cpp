#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>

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
      trained.weights.grad().eigen() = random.matrix(2, 3);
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
  on_one_rank([&] { fs::create_directories(last_file(2) / "obstacle"); });
  EXPECT_REFUSED("not a regular file" + world.on_last(), save_sharded(path, model, &adam, world.comm));
  on_one_rank([&] { fs::remove_all(last_file(2)); });
  EXPECT_REFUSED("is reserved", save_sharded(path, model, &adam, world.comm, {.metadata = {{"trainkern.x", ""}}}));
  on_one_rank([&] { EXPECT_EQ(file_count(), world.size + 1); });

  // What a killed save leaves: new files, but the earlier manifest.
  on_one_rank([&] { std::ofstream(last_file(2)) << "half"; });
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

TEST_F(ShardedCheckpoint, ATableOfOtherRanksIsRefused) {
  if (world.size == 1) GTEST_SKIP() << "one rank has no other communicator";
  EXPECT_REFUSED("other ranks", save_sharded(path, model, nullptr, MPI_COMM_SELF));
}

}  // namespace
}  // namespace trainkern::test
