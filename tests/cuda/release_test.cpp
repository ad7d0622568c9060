// When the device's memory and cuBLAS's handles are given back. Only the test bed can tell.

#include <cstdlib>
#include <thread>

#include "cuda/device.hpp"

namespace trainkern::test {
namespace {

/// It takes scratch, the flag of faults and a handle.
void use_whole_workspace(const cuda::Context& context = {}, int id = 0) {
  const cuda::Matrix<float> a(2, 2), out(2, 2);
  const cuda::Vector<int> ids(2);
  cuda::upload(std::vector{0, id}, ids, context);
  cuda::matmul(a, a, out, {}, context);
  cuda::bias_dropout_add_backward(a, {}, out.row(0), {}, context);
  cuda::gather(a, ids, out, context);
}

class CudaRelease : public testing::Test {
 protected:
  void SetUp() override {
    cuda::release_workspace();
    bytes_before = bed::bytes_in_use();
    handles_before = bed::handles_in_use();
  }

  std::size_t bytes_before = 0;
  int handles_before = 0;
};

[[noreturn]] void end_with_memory_in_use() {
  static const cuda::Matrix<float> lasts_until_exit(2, 2);
  use_whole_workspace();
  bed::end_main();
  std::exit(0);
}

TEST(CudaReleaseDeathTest, NothingCallsCudaAfterMain) {
  EXPECT_EXIT(end_with_memory_in_use(), testing::ExitedWithCode(0), "^$");
}

TEST_F(CudaRelease, FreesTheThreadsOwnWorkspace) {
  use_whole_workspace();
  EXPECT_GT(bed::bytes_in_use(), bytes_before + (32 << 20));
  cuda::release_workspace();
  EXPECT_EQ(bed::bytes_in_use(), bytes_before);
  EXPECT_EQ(bed::handles_in_use(), handles_before);
}

TEST_F(CudaRelease, EmptiesAGivenWorkspaceWhichCanBeUsedAgain) {
  cuda::Workspace workspace;
  const cuda::Context context{.workspace = &workspace};
  for (int round = 0; round < 2; ++round) {
    use_whole_workspace(context);
    cuda::release_workspace(context);
    EXPECT_EQ(bed::bytes_in_use(), bytes_before);
    EXPECT_EQ(bed::handles_in_use(), handles_before);
  }
}

TEST_F(CudaRelease, LosesNoFault) {
  use_whole_workspace({}, /*id=*/7);
  EXPECT_REFUSED("cuda::gather: ids[1] is 7", cuda::release_workspace());
  cuda::release_workspace();
  EXPECT_EQ(bed::bytes_in_use(), bytes_before);
}

TEST_F(CudaRelease, ThreadsThatComeAndGoPileNothingUp) {
  const auto run_thread = [] { std::thread([] { use_whole_workspace(); }).join(); };
  run_thread();
  const std::size_t after_one = bed::bytes_in_use();
  run_thread();
  run_thread();
  EXPECT_EQ(bed::bytes_in_use(), after_one);
  EXPECT_EQ(bed::handles_in_use(), handles_before + 1);
  cuda::release_workspace();
  EXPECT_EQ(bed::bytes_in_use(), bytes_before);
}

}  // namespace
}  // namespace trainkern::test
