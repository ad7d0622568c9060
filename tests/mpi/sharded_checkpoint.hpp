#pragma once

// What the tests of save_sharded and load_sharded share.

#include <unistd.h>

#include <filesystem>
#include <iterator>

#include "support/all_or_nothing.hpp"
#include "team.hpp"

namespace trainkern::test {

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

}  // namespace trainkern::test
