// Where ranks disagree, or one has a fault, all throw and none hangs.

#include <cmath>
#include <thread>

#include "team.hpp"

namespace {
bool as_after_plain_mpi_init = false;
}

// A process starts MPI only once, so the profiling interface stands in for the other way to start it.
int MPI_Query_thread(int* provided) {
  const int status = PMPI_Query_thread(provided);
  if (as_after_plain_mpi_init) *provided = MPI_THREAD_SINGLE;
  return status;
}

namespace trainkern::test {
namespace {

TEST(Disagreement, TwoLikeTablesThatAreCalledInOppositeOrderThrowOnAll) {
  const Team world;
  if (world.size == 1) GTEST_SKIP() << "one rank agrees with itself";
  ShardedEmbedding<float> users(world.comm, 1), items(world.comm, 1);
  ShardedEmbedding<float>& first = world.last() ? items : users;
  Matrix<float> rows = Matrix<float>::Ones(1, 1);
  EXPECT_REFUSED("ranks differ", first.forward(Keys{world.rank}, rows));
  EXPECT_REFUSED("ranks differ", first.backward(Keys{world.rank}, rows));
  EXPECT_REFUSED("ranks differ", first.total_size());
  EXPECT_EQ(users.total_size() + items.total_size(), 0);
}

TEST(Disagreement, AnIntercommunicatorIsRefused) {
  const Team world;
  if (world.size % 2 != 0) GTEST_SKIP() << "it needs two halves";
  const Team half(world.size / 2);
  MPI_Comm between = MPI_COMM_NULL;
  MPI_Intercomm_create(half.comm, 0, world.comm, world.rank < half.size ? half.size : 0, 0, &between);
  Module model;
  EXPECT_REFUSED("intercommunicator", ShardedEmbedding<float>(between, 1));
  EXPECT_REFUSED("intercommunicator", average_grads(model, between));
  MPI_Comm_free(&between);
}

TEST(Disagreement, ThreadsOnOneRankThrowOnAllAfterPlainMpiInit) {
  const Team world;
  MixedModel model(world.comm);
  ThreadPool pool(world.last() ? 2 : 1);
  model.set_context({.executor = &pool});
  Matrix<float> rows = Matrix<float>::Ones(1, 3);
  const std::string remedy = "MPI_THREAD_FUNNELED in place of MPI_Init" + world.on_last();

  as_after_plain_mpi_init = true;
  EXPECT_REFUSED(remedy, model.sharded->forward(Keys{7}, rows));
  EXPECT_REFUSED(remedy, model.sharded->backward(Keys{7}, rows));
  EXPECT_REFUSED(remedy, sum_grads(model, world.comm));
  EXPECT_REFUSED(remedy, clip_grad_norm(model, 1, world.comm));
  EXPECT_EQ(model.sharded->total_size(), 0);
  model.set_context({});
  EXPECT_NO_THROW(model.sharded->forward(Keys{7}, rows));

  as_after_plain_mpi_init = false;
  EXPECT_NO_THROW(model.sharded->forward(Keys{7}, rows, {.executor = &pool}));
}

TEST(Disagreement, ACallFromAnotherThreadThanMpisIsRefused) {
  const Team world;
  int thread_level = 0;
  MPI_Query_thread(&thread_level);
  if (thread_level > MPI_THREAD_FUNNELED) GTEST_SKIP() << "this MPI allows it";
  std::thread([&] { EXPECT_REFUSED("not the thread that started MPI", run_together(world.comm, [] {})); }).join();
}

TEST(Disagreement, ABadGradientInOneShardStopsTheStepOfEveryRank) {
  const Team world;
  MixedModel model(world.comm);
  Adam adam(model);
  const auto backward = [&](float of_last_rank) {
    zero_grads(model);
    Matrix<float> rows(1, 3);
    model.sharded->forward(Keys{7}, rows);
    model.sharded->backward(Keys{7}, rows.setConstant(world.last() ? of_last_rank : 1));
    model.weights.edit_grad()(0, 0) = 1;
  };
  for (const float bad : {NAN, -HUGE_VALF, 1e21F}) {
    backward(bad);
    EXPECT_THROW(adam.step(), NonFiniteGradient);
    EXPECT_THROW(Adam(*model.sharded).step(), NonFiniteGradient);
  }
  backward(NAN);
  EXPECT_THROW(clip_grad_norm(model, 1, world.comm), NonFiniteGradient);
  backward(1e15F);
  scale_grads(model, 1e6);
  EXPECT_THROW(adam.step(), NonFiniteGradient);
  EXPECT_EQ(adam.step_count(model.weights) + model.sharded->table().step_count(), 0);

  backward(1e21F);
  clip_grad_norm(model, 1, world.comm);
  adam.step();
  backward(HUGE_VALF);
  clip_grad_value(model, 1);
  adam.step();
  backward(NAN);
  zero_grads(model);
  adam.step();
  EXPECT_EQ(model.sharded->table().step_count(), 3);
}

}  // namespace
}  // namespace trainkern::test
