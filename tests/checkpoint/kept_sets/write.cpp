// Wrote the sets beside this file, under `mpirun -n 2`: `unmarked` with release 1.0.0, and `marked` with the first code
// whose shards say which they are. Later releases must open both.

#include <cstdint>
#include <numeric>
#include <trainkern/mpi.hpp>
#include <trainkern/trainkern.hpp>
#include <vector>

namespace {

using namespace trainkern;

void write_set() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  Module model;
  Parameter<float> gain(model, "gain", 1);
  Tracked<ShardedEmbedding<float>> users(model, "users", MPI_COMM_WORLD, 1, HashEmbeddingOptions{.initial_range = 0});
  Tracked<HashEmbeddingLayer<float>> own(model, "own", 1);
  for (int i = 0; i < 20; ++i) own->table().find_or_insert(1000 * (rank + 1) + i);

  std::vector<std::int64_t> keys(150);
  std::iota(keys.begin(), keys.end(), 150 * rank);
  Matrix<float> rows(150, 1);
  users->forward(keys, rows);
  for (Index i = 0; i < rows.rows(); ++i) rows(i) = i % 2 == 0 ? 1 : -1;
  users->backward(keys, rows);
  gain.edit_grad()(0, 0) = 1;
  Adam adam(model, {.learning_rate = 0.5});
  adam.step();
  save_sharded("set", model, &adam, MPI_COMM_WORLD, {.metadata = {{"epoch", "1"}}});
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  write_set();
  MPI_Finalize();
}
