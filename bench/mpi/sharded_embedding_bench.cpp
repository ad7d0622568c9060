// mpirun -n N mpi_bench: a training step of a plain HashEmbedding, and of a ShardedEmbedding on 1, 2, 4, ... N ranks.
//
// The table has a fixed number of keys, and every rank brings a batch of its own. Rounds take turns, and the
// median counts, so that all see the same machine.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <deque>
#include <exception>
#include <numeric>
#include <optional>
#include <thread>
#include <vector>

#include "support/ids.hpp"
#include "trainkern/mpi.hpp"
#include "trainkern/optim.hpp"

namespace trainkern::bench {
namespace {

constexpr Index table_keys = 2'000'000, batch = 8192, steps = 20, rounds = 15;

/// Ranks that have no part in a round sleep, since a spinning one would take a core.
void wait_for_all() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

/// A table on the first `ranks` ranks; with 0, a plain one on rank 0.
class Contender {
 public:
  Contender(int ranks, int rank, Index cols)
      : ranks_(std::max(ranks, 1)),
        ids_(table_keys, batch, Draw::uniform, 1, static_cast<std::uint64_t>(rank)),
        out_(batch, cols),
        grads_(Matrix<float>::Constant(batch, cols, 0.01F)) {
    MPI_Comm_split(MPI_COMM_WORLD, rank < ranks_ ? 0 : MPI_UNDEFINED, rank, &comm_);
    if (comm_ == MPI_COMM_NULL) return;
    if (ranks == 0) {
      plain_.emplace(cols);
    } else {
      optimizer_.emplace(sharded_.emplace(comm_, cols));
    }
    std::vector<std::int64_t> keys(batch);
    for (Index first = 0; first < table_keys; first += ranks_ * batch) {
      std::iota(keys.begin(), keys.end(), std::min(first + rank * batch, table_keys - batch));
      step(keys);
    }
    sent_before_ = sharded_ ? sharded_->bytes_sent() : 0;
  }

  void run_round() {
    if (comm_ == MPI_COMM_NULL) return;
    MPI_Barrier(comm_);
    const double start = MPI_Wtime();
    for (Index i = 0; i < steps; ++i) step(ids_.next());
    seconds_.push_back((MPI_Wtime() - start) / steps);
  }

  /// On rank 0.
  void report() {
    std::sort(seconds_.begin(), seconds_.end());
    const double seconds = seconds_[rounds / 2];
    const std::int64_t sent = sharded_ ? (sharded_->bytes_sent() - sent_before_) / (steps * rounds) : 0;
    const Index bytes = sharded_ ? sharded_->bytes() : plain_->bytes();
    std::printf("%5td  %-7s %5d %9.0f %10.2f %11.0f %10.0f\n", out_.cols(), sharded_ ? "sharded" : "plain", ranks_,
                1e6 * seconds, 1e-6 * ranks_ * batch / seconds, 1e-3 * static_cast<double>(sent),
                1e-6 * static_cast<double>(bytes));
  }

 private:
  void step(VectorView<const std::int64_t> keys) {
    if (plain_) {
      plain_->lookup_or_insert(keys, out_);
      plain_->step(keys, grads_);
    } else if (sharded_) {
      clear_grads(*sharded_);
      sharded_->forward(keys, out_);
      sharded_->backward(keys, grads_);
      optimizer_->step();
    }
  }

  int ranks_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  FreshIds ids_;
  Matrix<float> out_, grads_;
  std::optional<HashEmbedding<float>> plain_;
  std::optional<ShardedEmbedding<float>> sharded_;
  std::optional<Adam> optimizer_;
  std::vector<double> seconds_;
  std::int64_t sent_before_ = 0;
};

void compare(Index cols, int rank, int size) {
  std::deque<Contender> contenders;
  for (int ranks = 0; ranks <= size; ranks = std::max(1, 2 * ranks)) {
    contenders.emplace_back(ranks, rank, cols);
    wait_for_all();
  }
  for (Index round = 0; round < rounds; ++round) {
    for (Contender& contender : contenders) {
      contender.run_round();
      wait_for_all();
    }
  }
  if (rank != 0) return;
  for (Contender& contender : contenders) contender.report();
}

}  // namespace
}  // namespace trainkern::bench

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0, size = 1;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (rank == 0) std::puts("width  table   ranks   us/step    M ids/s     kB sent  MB a rank");
  try {
    for (const trainkern::Index cols : {16, 64}) trainkern::bench::compare(cols, rank, size);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
