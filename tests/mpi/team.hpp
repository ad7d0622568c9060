#pragma once

#include <algorithm>
#include <climits>

#include "support/errors.hpp"
#include "support/hash_tables.hpp"
#include "trainkern/layers/embedding/embedding.hpp"
#include "trainkern/mpi.hpp"
#include "trainkern/trainkern.hpp"

namespace trainkern::test {

/// The world, cut into teams of at most `most` ranks. This is the calling rank's.
struct Team {
  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0, size = 1;

  explicit Team(int most = INT_MAX) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank / most, rank, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
  }
  ~Team() { MPI_Comm_free(&comm); }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  [[nodiscard]] bool last() const { return rank == size - 1; }
  /// How a message names the last rank.
  [[nodiscard]] std::string on_last() const { return " (on rank " + std::to_string(size - 1) + ")"; }
};

/// A global batch, and a rank's share of it. The shares are uneven, and often empty.
struct Share {
  Keys all_keys, keys;
  Matrix<float> all_grads, grads;

  Share(Random& random, const Team& team, Index cols) {
    all_keys = random_keys(random, random.between(0, 200), -150, 150);
    all_grads = random.matrix(std::ssize(all_keys), cols);
    Keys edges = random_keys(random, 4, -50, all_grads.rows());
    edges.resize(static_cast<std::size_t>(team.size), 0);
    edges.back() = all_grads.rows();
    edges.push_back(0);
    std::sort(edges.begin(), edges.end());
    const Index first = std::max<Index>(edges.begin()[team.rank], 0);
    const Index end = team.last() ? all_grads.rows() : std::max<Index>(edges.begin()[team.rank + 1], 0);
    keys.assign(all_keys.begin() + first, all_keys.begin() + end);
    grads = all_grads.middleRows(first, end - first);
  }
};

/// The keys of `whole` that a shard must have.
template <class T>
Keys keys_of_shard(const HashEmbedding<T>& whole, const ShardedEmbedding<T>& sharded, const Team& team) {
  Keys keys = sorted_keys(whole);
  std::erase_if(keys, [&](std::int64_t key) { return sharded.owner(key) != team.rank; });
  return keys;
}

/// A sharded table, a replicated one and dense parameters of three types.
struct MixedModel : Module {
  explicit MixedModel(MPI_Comm comm, std::uint64_t seed = 1)
      : sharded(*this, "sharded", comm, 3, HashEmbeddingOptions{.seed = seed}),
        replicated(*this, "replicated", 10, 2, SeedGenerator(seed)) {}

  Tracked<ShardedEmbedding<float>> sharded;
  Tracked<Embedding<float>> replicated;
  Parameter<float> weights{*this, "weights", 2, 3};
  Parameter<double> precise{*this, "precise", 5};
  Parameter<Eigen::bfloat16> narrow{*this, "narrow", 3};
};

}  // namespace trainkern::test
