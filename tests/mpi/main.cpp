#include <gtest/gtest.h>

#include "team.hpp"

// Every rank runs every test. Tests use EXPECT, never ASSERT, since a rank that left early would hang the rest.
int main(int argc, char** argv) {
  const bool refused =
      trainkern::test::refuses([] { trainkern::ShardedEmbedding<float>(MPI_COMM_WORLD, 1); }, "MPI is not running");
  int thread_level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &thread_level);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  testing::GTEST_FLAG(brief) = rank != 0;
  testing::InitGoogleTest(&argc, argv);
  EXPECT_TRUE(refused) << "before MPI_Init";
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
